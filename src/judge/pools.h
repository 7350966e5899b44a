/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A pool is one budget for its members. Its record is a `struct sandbox` named @NAME, which sends nothing.
 *
 * Each member must leave a 32nd of what it has drawn for the others. So the greediest stops first, one that
 * has sent little always finds room, and steady senders come to equal shares.
 *
 * With etcd, what the other control nodes have used counts too, but that figure is always a little old. The
 * hard limit is credit: nothing leaves here that `egwd share` has not set aside for this control node.
 */
#pragma once

#include "judge/ledger.h"
#include "policy/pool.h"
#include "policy/pool_part.h"

struct member {
	TAILQ_ENTRY(member) link;
	struct sandbox *sandbox; /* it stays a member while it is absent */
	struct pool *pool;
	struct history drawn[ACCOUNT_COUNT];
	bool present;
};

struct pool {
	TAILQ_ENTRY(pool) link;
	struct sandbox *owner;
	const struct pool_config *config; /* NULL while the configuration lacks it */
	struct budget lowest;             /* the same, with the lowest limits that any control node has */
	struct budget former; /* what that was before the last reload; only its terms may be read */
	TAILQ_HEAD(, member) members;
	size_t present_count;
	struct pool_order order;
	struct member *unordered; /* the next that has yet to follow it, or NULL */
	bool releasing;           /* it is a release, and some may have yet to follow it. This is saved */
	bool order_unshared;      /* it was given here, and etcd has yet to have it */
	uint64_t heaviest[LIMIT_COUNT], weighed_ms;
	struct weighing {
		struct member *next; /* NULL unless one is under way */
		uint64_t heaviest[LIMIT_COUNT];
		bool exceeded[LIMIT_COUNT];
		bool blaming; /* all are weighed, and this is the second pass */
	} weighing;
	uint64_t exceeded_until_ms[LIMIT_COUNT], held_until_ms;

	struct pool_part others;
	uint64_t heard_until_ms; /* after that, `others` is too old to blame anyone for */
	uint64_t credit[MEASURE_COUNT], credit_until_ms;
	uint64_t charged[MEASURE_COUNT]; /* a running sum */
	uint64_t lacked[MEASURE_COUNT];  /* the largest cost that found too little credit, since the last
	                                    report */
	bool reclaiming;                 /* its leases may add up to more than its credit */
	char *fault;                     /* as `egwd share` gave it */
};

static inline struct pool *pool_of(const struct sandbox *sandbox) {
	return sandbox->member ? sandbox->member->pool : NULL;
}

static inline const char *pool_name(const struct pool *pool) {
	return pool->owner->name + 1;
}

static inline bool is_pool_record(const char *name) {
	return *name == '@';
}

struct pool *pool_get(struct state *state, const char *name);
/* NULL unless the configuration has it. */
struct pool *pool_named(const struct state *state, const char *name);
/* Call when the configuration changes, before any member is put in place. */
void pools_configure(struct state *state);
/* Moves a sandbox to a pool, or with NULL to none. Its meters then need a review. Call it too when
 * a member comes or goes. */
void pool_join(struct state *state, struct sandbox *sandbox, struct pool *pool);
/* Whether the record is that of a pool that is configured or has members. */
bool pool_is_in_use(const struct sandbox *owner);
void pool_free(struct state *state, struct pool *pool);

/* A reload changes them for all members at once, except for those that it is about to take out. */
const struct budget *member_terms(const struct member *member);
/* Takes a cost that a member spent or lost out of the credit. */
void pool_draw(struct pool *pool, struct cost cost);
/* How much may yet leave here, open leases included. UINT64_MAX unless credit is needed. */
uint64_t pool_credit(const struct state *state, const struct pool *pool, enum measure measure);
/* Why it gets no more credit, or NULL. */
const char *pool_fault(const struct state *state, const struct pool *pool);
/* Acts on a member's assessment. Under `deny` it quarantines those that sent most, and throttles the rest. */
void pool_note(struct state *state, const struct meter *meter, struct cost cost,
               struct assessment *assessment);
/* Begins to quarantine those that sent at least half as much as the heaviest, within that limit's window. */
void pool_blame(struct state *state, struct pool *pool, enum limit limit);
/* Begins to bring `heaviest` up to date, unless that was done within the last second. */
void pool_weigh(struct state *state, struct pool *pool);
/* Does a step of those two, and returns whether more is left. They do the first step themselves. */
bool pool_proceed(struct state *state, struct pool *pool);

/* Takes an order. Its members follow it in pools_enact(). */
void pool_obey(struct state *state, struct pool *pool, const struct pool_order *order);
bool pools_have_orders(const struct state *state);
/*
 * Quarantines or releases a few members, and returns whether it did. A release waits for the list `ending`.
 * It lifts only what the pool's quarantine stopped, and gives no spending back.
 */
bool pools_enact(struct state *state, size_t most);
/* For one that has just joined. */
void member_obey(struct state *state, const struct member *member);
