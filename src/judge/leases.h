/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Lends the ledger's credit to the kernel as quotas, and reads back what was spent. Each account of a meter
 * has a counter there, which every packet that leaves passes: on a lease, or by its tag. The counters
 * outlive the daemon, so a crash forgets nothing.
 */
#pragma once

#include "judge/flows.h"

/*
 * A packet that takes the kernel's fast path overtakes those of its flow that are still queued, and their
 * sender then sends them again, at its budget's cost. So the fast path opens when the queue is empty, or
 * after this long.
 */
#define DRAIN_WITHIN_MS 50

/* One account of one meter, as the kernel has it. */
struct lease {
	uint32_t tag;               /* the priority that sends a packet to its counter; 0 while it has none */
	uint64_t counted, packets;  /* what the counter says once the tagged packets have passed */
	uint64_t size;              /* the quota's limit; 0 while it has none */
	uint64_t draining_since_ms; /* 0 unless its packets are being let go one by one */
	bool unread;                /* a packet has been let go since the last reading */
};

struct leases {
	struct lease of[ACCOUNT_COUNT];
	uint8_t slot; /* in the conntrack mark; 0 while the meter has no flows and no lease */
	uint64_t read_ms, used_ms;
	bool draining, short_of_disk; /* the meter is in that list of the state's */
};

enum passage {
	PASSAGE_DROP,
	PASSAGE_RETRY,
	PASSAGE_CHARGED,
	PASSAGE_SPLIT, /* its segments are queued again, one by one */
};

/* All that leases need of the kernel. The daemon gives nftables and the queue; tests give a model. */
struct kernel {
	/* These two take effect at the next commit. The first sets the accounts' `tag` and `packets`. */
	void (*add_counter)(void *context, struct meter *meter, enum account account);
	/* Raises or makes the quota, or with 0 removes it. The accounts still have the old size. */
	void (*set_quota)(void *context, const struct meter *meter, enum account account, uint64_t bytes);
	/* False from then on, until recovery_settle(), if the kernel's tables are in doubt. */
	bool (*commit)(void *context);
	/* Verdicts take effect first. Each gives false if the tables are in doubt. */
	bool (*read_counter)(void *context, struct meter *meter, enum account account);
	bool (*read_quota)(void *context, const struct meter *meter, enum account account, uint64_t *used);
	/* False while a connection's mark may mean another meter. */
	bool (*may_lend)(void *context);
	void (*verdict)(void *context, uint32_t id, enum passage passage, uint32_t tag);
	/* Resets both ends, and frees the flow. */
	void (*end_flow)(void *context, struct flow *flow);
};

struct group;

struct reading {
	uint64_t bytes, packets;
};

/* Takes in a reading of an account's counter. Returns false, and changes nothing, if it has been reset. */
bool leases_count(struct state *state, struct meter *meter, enum account account, struct reading counter);

/* Assesses a cost, after taking back the leases that stand in its way. Charges nothing. */
struct assessment leases_assess(struct state *state, struct meter *meter, struct cost cost);
/* Charges a packet that is about to be accepted, and returns the tag that its verdict must carry. */
uint32_t leases_charge(struct state *state, struct meter *meter, struct cost cost);
/* For a packet that found no quota with room. It has had its verdict if the result is SPEND_OK. */
struct assessment leases_pass(struct state *state, const struct flow *flow, uint32_t id, struct cost cost);
/* Call after a run of those. Gives new leases to the meters that have caught up. */
void leases_reopen(struct state *state, bool queue_is_empty);

/* Tops a meter's leases up ahead of need, where that is easy. */
void leases_offer(struct state *state, struct meter *meter);
/* Call after a commit to the disk. */
void leases_saved(struct state *state);
/* Lends more to a few of the meters that waited for one, and returns whether any are left. */
bool leases_top_up_saved(struct state *state);
/* Call every second, saying whether any lease may have been drawn on. A round that is running goes on. */
void leases_begin_round(struct state *state, bool may_have_moved);
/* Reads a few meters' counters, tops up their leases or ends them, and returns whether the round goes on. */
bool leases_tick(struct state *state);
/* Reads a sandbox's counters now, or with NULL all. */
void leases_read(struct state *state, const struct sandbox *sandbox);
/*
 * Takes the slot of a meter whose connections have all closed, and forgets those. False if there is none, or
 * if it has too many to forget at once; it then has fewer.
 */
bool leases_free_slot(struct state *state, struct sandbox *sandbox);

/* Takes back a few of its leases that draw on that account's limits. False if the tables are in doubt. */
bool leases_reclaim_some(struct state *state, struct group *group, enum account account);
/* Call before a sandbox's addresses change. */
void leases_withdraw(struct state *state, struct sandbox *const *sandboxes, size_t count);
/* Call after their budgets have changed. Takes back the leases that may no longer fit. */
void leases_review(struct state *state, struct sandbox *const *sandboxes, size_t count);
