/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/sharing.h"

#include "judge/backlog.h"
#include "judge/groups.h"
#include "judge/leases.h"
#include "judge/usage.h"

#define HEARD_FOR_MS (15 * SECOND_MS) /* an idle control node asks every ten seconds */

struct pool_part sharing_report(struct state *state, struct pool *pool) {
	struct pool_part part = { .order = pool->order };
	pool_weigh(state, pool);
	for (enum limit limit = 0; limit <= LIMIT_CONNECTIONS_PER_MINUTE; limit++) {
		const struct usage payload = usage_in_pool_here(state, pool, ACCOUNT_PAYLOAD, limit);
		const struct usage overhead = usage_in_pool_here(state, pool, ACCOUNT_OVERHEAD, limit);
		part.limits[limit] = pool->config->budget.limits[limit];
		part.used[limit_counts_bytes(limit) ? MEASURE_PAYLOAD : MEASURE_CONNECTIONS][limit] =
			usage_in_all(&payload);
		part.used[MEASURE_OVERHEAD][limit] = usage_in_all(&overhead);
		part.spent[limit] = payload.spent;
		part.heaviest[limit] = pool->heaviest[limit];
		part.exceeded[limit] = state->now_ms < pool->exceeded_until_ms[limit];
	}
	memcpy(part.credit, pool->credit, sizeof part.credit);
	return part;
}

/* A quarantine that was given while this control node was cut off outranks a release that it never saw. */
static const struct pool_order *newer_order(struct state *state, struct pool *pool,
                                            const struct pool_order *order) {
	bool newer = order_is_newer(order, &pool->order);
	if (!newer && !pool->order_unshared)
		return NULL;
	record_change(state, &pool->owner->record);
	if (newer && pool->order_unshared && pool->order.quarantine && !order->quarantine) {
		pool->order.number = order->number + 1;
		return NULL;
	}
	pool->order_unshared &= order->number < pool->order.number;
	return newer ? order : NULL;
}

const struct pool_order *sharing_take(struct state *state, struct pool *pool,
                                      const struct sharing_news *news) {
	pool->others = news->others;
	pool->heard_until_ms = news->reported_ms + HEARD_FOR_MS;
	pool->lowest = pool->config->budget;
	limits_lower(pool->lowest.limits, pool->others.limits);
	for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
		pool->credit[measure] = MIN(pool->credit[measure] + news->granted[measure], LIMIT_MAX);
	pool->credit_until_ms = news->reported_ms + credit_lifetime_ms(pool->config->budget.limits);
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		if (pool->others.exceeded[limit])
			pool_blame(state, pool, limit);
	backlog_hurry(state);
	return newer_order(state, pool, &news->others.order);
}

static bool is_overlent(const struct state *state, const struct pool *pool, enum measure measure,
                        uint64_t lent) {
	bool limited = false;
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		limited |= measure_limit(pool->lowest.limits, measure, limit) != 0;
	return limited && lent > pool_credit(state, pool, measure);
}

/* Returns whether more may be left. */
static bool reclaim_some(struct state *state, struct pool *pool) {
	struct group *group = pool->owner->group;
	const struct credit *credit = group->credit;
	if (is_overlent(state, pool, MEASURE_PAYLOAD,
	                credit[ACCOUNT_PAYLOAD].lent + credit[ACCOUNT_FLOW_CONTROL].lent))
		return leases_reclaim_some(state, group, ACCOUNT_PAYLOAD);
	return is_overlent(state, pool, MEASURE_OVERHEAD, credit[ACCOUNT_OVERHEAD].lent) &&
	       leases_reclaim_some(state, group, ACCOUNT_OVERHEAD);
}

void sharing_give_back(struct state *state, struct pool *pool, const uint64_t excess[MEASURE_COUNT]) {
	for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
		pool->credit[measure] = state->now_ms < pool->credit_until_ms
		                                ? less_or_zero(pool->credit[measure], excess[measure])
		                                : 0;
	pool->reclaiming = reclaim_some(state, pool);
	state->pools_busy |= pool->reclaiming;
}

bool sharing_is_reclaiming(const struct state *state) {
	const struct pool *pool = TAILQ_FIRST(&state->pools);
	while (pool && !pool->reclaiming)
		pool = TAILQ_NEXT(pool, link);
	return pool;
}

bool sharing_proceed(struct state *state) {
	struct pool *pool = state->pools_busy ? TAILQ_FIRST(&state->pools) : NULL;
	while (pool && !pool->reclaiming && !pool->weighing.next)
		pool = TAILQ_NEXT(pool, link);
	if (!pool)
		state->pools_busy = pools_have_orders(state);
	else if (pool->reclaiming)
		pool->reclaiming = reclaim_some(state, pool);
	else
		pool_proceed(state, pool);
	return pool;
}

void sharing_tick(struct state *state) {
	struct pool *pool;
	TAILQ_FOREACH(pool, &state->pools, link)
		if (pool->config && state->config->etcd)
			sharing_give_back(state, pool, (const uint64_t[MEASURE_COUNT]){ 0 });
}
