/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the daemon tells `egwd share` about a pool, and what it does with the answer. */
#pragma once

#include "judge/pools.h"

struct pool_part sharing_report(struct state *state, struct pool *pool);

struct sharing_news {
	struct pool_part others;
	uint64_t granted[MEASURE_COUNT];
	uint64_t reported_ms; /* when the report that it answers was made */
};

/* Returns an order that is now to be obeyed, or NULL. */
const struct pool_order *sharing_take(struct state *state, struct pool *pool,
                                      const struct sharing_news *news);
/* Gives credit up, and whatever has lapsed. Begins to take back the leases that the rest does not cover. */
void sharing_give_back(struct state *state, struct pool *pool, const uint64_t excess[MEASURE_COUNT]);
/* Call every second. */
void sharing_tick(struct state *state);
/* Whether some pool has yet to take back leases for which it has no credit. */
bool sharing_is_reclaiming(const struct state *state);
/* Does a step of that, or of a pool's weighing. Returns whether there was any to do. */
bool sharing_proceed(struct state *state);
