/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The accounts behind "never over budget". For every limit, in the payload account and again in the overhead
 * account,
 *
 *     spent + lost + open leases <= limit
 *
 * holds whenever a lease is lent or a packet is let go. Spending is dated when it is read, which is never
 * before it happened.
 *
 * "Lost" is credit whose fate is unknown because the kernel's counters vanished unread. It delays traffic,
 * but never counts towards a quarantine, and neither does flow control. If the daemon died too, even the open
 * leases are unknown, so a second rule bounds them: what the disk has not seen, open leases included, stays
 * within a fixed part of each limit. That reserve is, in effect, always spent on disk, and each such loss
 * costs exactly it. While the disk has a sandbox as idle, its reserve is next to nothing.
 *
 * The bytes of a grant are one more limit, a total, under the same two rules. See grants.h.
 */
#pragma once

#include "judge/meters.h"

/* From best to worst. */
enum spend {
	SPEND_OK,
	SPEND_AWAIT_DISK, /* fits the budget, but not what the disk has reserved */
	SPEND_DELAY,      /* would fit but for the pace, lost credit or flow control */
	SPEND_RECLAIM,    /* take the open leases back, then ask again */
	SPEND_THROTTLE,
	SPEND_REFUSE,
	SPEND_DENY,
};

struct assessment {
	enum spend spend;
	uint64_t room;          /* bytes that could be leased, if SPEND_OK */
	size_t sharers;         /* meters in use that draw on that room */
	bool short_of_disk;     /* there will be more room after a commit */
	bool short_of_grant;    /* the meter's grant has too few bytes left */
	uint64_t unsaved;       /* the most bytes that any of its limits has yet to save */
	uint64_t wait_ms;       /* if it is paced, the least time until it fits; otherwise 0 */
	uint64_t packet_max;    /* a larger one should be split, or it would wait too long; 0 for no limit */
	struct overrun overrun; /* of the worst outcome */
	struct overrun finding; /* of a budget that only reports, if any */
	struct overrun warning; /* of a limit that is 80% used, if any */
};

struct cost {
	uint64_t bytes, connections, requests, writes;
	enum account account;
	bool urgent; /* a lookup or a handshake, for which other traffic leaves a little room */
	unsigned
		unlisted; /* a bit for each limit whose history leaves it out, so that its meter can expire */
};

struct assessment ledger_assess(const struct state *state, const struct meter *meter, struct cost cost);
/* Adds a budget that came with a request, and covers just this meter. `paid` if it is charged already. */
void ledger_assess_alone(const struct state *state, const struct meter *meter, const struct budget *budget,
                         struct cost cost, bool paid, struct assessment *out);
/* How a limit applies to a meter's payload, and how much is used. Its value is 0 if it does not apply. */
struct overrun ledger_usage(const struct state *state, const struct meter *meter, const struct budget *budget,
                            enum limit limit);

/* `at_ms` is now, or for a packet that has yet to come, the latest that it can leave. */
void ledger_charge(struct state *state, struct meter *meter, struct cost cost, uint64_t at_ms);

/* What an account's lease would cost if it were lost. Where nothing is enforced it is huge, and costs
 * nothing. */
uint64_t ledger_at_stake(const struct state *state, const struct meter *meter, enum account account);
void ledger_lose(struct state *state, struct meter *meter, enum account account, uint64_t bytes,
                 uint64_t at_ms);
/* For bytes whose meter was never saved. Any budget or grant of the sandbox may have paid for them. */
void ledger_lose_unmetered(struct state *state, struct sandbox *sandbox, enum account account,
                           uint64_t bytes);
void ledger_lose_reserve(struct state *state, struct sandbox *sandbox, uint64_t at_ms);

/* Has the disk learn that the meter's sandbox is in use. */
void ledger_wake(struct state *state, struct meter *meter);
/* Whether it has a lease, or spending that is not saved. Its sandbox must not go idle then. */
bool ledger_has_credit_out(const struct meter *meter);
/* Has the disk learn of some sandboxes that have gone idle, and returns whether there are more. Every meter
 * with credit out must have been woken since that time. */
bool ledger_rest(struct state *state, uint64_t woken_since_ms);
/* After a recovery, so that the next loss is counted from here. */
void ledger_start_again(struct state *state);
/* Call before a sandbox is freed. */
void ledger_unlist(struct state *state, struct sandbox *sandbox);
/* Call as a meter's row goes into a commit, and once that commit is on the disk. */
void ledger_saving(struct meter *meter);
void ledger_saved(struct meter *meter);
