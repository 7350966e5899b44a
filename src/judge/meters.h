/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Spending is recorded on meters: one for each metered name of a sandbox, and for each set of budgets that
 * covers hosts under that name. A budget's use is the sum over the meters that it covers, so changing a
 * budget keeps the history.
 *
 * An edit that moves hosts from one name to another retires the meters concerned. A retired meter takes no
 * new traffic, and its history counts against every host that it may have metered.
 */
#pragma once

#include "judge/state.h"
#include "policy/coverage.h"

#define METERS_PER_SANDBOX 4096

/* One account of one meter. */
struct balance {
	struct history spent, lost;
	uint64_t charged, saving, saved; /* bytes spent or lost: in all, on their way to disk, and on it */
	uint64_t paced_until_ms;
	uint64_t lent; /* to the kernel, and not yet seen spent */
};

/* What may have left without the disk knowing. */
struct credit {
	uint64_t lent, unsaved;
};

static inline struct credit balance_credit(const struct balance *balance) {
	return (struct credit){ balance->lent, balance->charged - balance->saved };
}

enum group_kind { GROUP_NODE, GROUP_POOL, GROUP_KINDS };

/* The groups that count a meter, and what it adds to their sums; see groups.h. */
struct in_groups {
	struct sandbox *owners[GROUP_KINDS];
	TAILQ_ENTRY(meter) of_lent[GROUP_KINDS];
	struct credit credit[ACCOUNT_COUNT];
	bool open, audit, lent;
};

struct meter {
	struct record record;
	UT_hash_handle hh;
	TAILQ_ENTRY(meter) link, of_namesakes, of_live;
	LIST_ENTRY(meter) of_special, with_slot;
	struct namesakes *namesakes;
	struct sandbox *sandbox;
	uint64_t id;
	char *name;       /* the host, or the wildcard that allowed it */
	uint64_t digest;  /* name_digest() when it was made */
	char *host;       /* the first that it metered */
	bool mixed;       /* it has metered others too */
	bool unnamed;     /* from state format 1, and to be named by its sandbox's policy */
	bool of_requests; /* counts request bodies, apart from the packets that carry them */
	bool granted;     /* counts what one host is sent under grants of bytes; see grants.h */
	uint64_t pools; /* at the request layer, a pool's own bit, or a bit for each pool that has counted the
	                   host */

	bool retired;
	bool special, live; /* see meter_lists.h */
	uint64_t budgets,
		doubtful; /* that cover it, and those among them that may cover only some of its hosts */
	struct balance accounts[ACCOUNT_COUNT];
	struct in_groups in_groups;
	uint64_t saving_busy_ms;    /* its sandbox's `busy_since_ms` in the running commit */
	uint64_t quiet_until_ms[3]; /* paces findings, throttle events and warnings */
	uint64_t held_ms;           /* when a limit last held it back, or 0; see throttles.h */
	enum limit held_by;

	size_t flow_count, open_count, half_closed_count;
	struct leases *leases;     /* its objects in the kernel; see leases.h */
	struct fleet_share *share; /* the fleet detector's counts; NULL until it has any */
};

static inline const struct budget *meter_budget(const struct state *state, const struct meter *meter,
                                                uint64_t index) {
	return budget_at(config_of(state, meter->sandbox), meter->sandbox->config, index);
}

struct meter *meter_find(const struct state *state, const struct sandbox *sandbox, const char *host);
/* The one that pays now, made if need be. Gives NULL if no budget covers the host. Fails if the sandbox has
 * too many meters. */
bool meter_for(struct state *state, struct sandbox *sandbox, const char *host, struct meter **out);
/* The same at the request layer, where every host has one. A host that starts with '+' names a pool. */
struct meter *meter_of_requests(struct state *state, struct sandbox *sandbox, const char *host);
/* For the bodies of requests that a grant pays for. NULL if the sandbox has too many meters. */
struct meter *meter_of_granted_requests(struct state *state, struct sandbox *sandbox, const char *host);
/* A meter that is always retired, for spending whose host is not known. */
struct meter *meter_of_unknown_host(struct state *state, struct sandbox *sandbox);
struct meter *meter_new(struct state *state, struct sandbox *sandbox, uint64_t id, const char *host,
                        bool of_requests);
void meter_rename(struct state *state, struct meter *meter, const char *name);
struct meter *meter_by_id(const struct state *state, uint64_t id);
bool meter_has_budget(const struct state *state, const struct meter *meter, const struct budget *budget);
/* The name that the present policy gives its first host. */
const char *meter_present_name(const struct meter *meter);
/* Payload of both kinds. */
uint64_t meter_sent(const struct meter *meter, enum limit limit, uint64_t now_ms);
/* After the sandbox's policy or budgets have changed. */
void meters_review(struct state *state, struct sandbox *sandbox);
void meters_reset(struct state *state, struct sandbox *sandbox);
/* Frees the request meters that hold nothing. */
void meters_expire(struct state *state, struct sandbox *sandbox);
void meters_clear(struct state *state, struct sandbox *sandbox);
