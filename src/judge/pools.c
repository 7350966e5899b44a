/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/pools.h"

#include "judge/containment.h"
#include "judge/groups.h"

#include <inttypes.h>

#define HELD_FOR_MS (3 * SECOND_MS)
#define WEIGHINGS_AT_ONCE 1024
#define BLAME_EFFORT 16

struct pool *pool_get(struct state *state, const char *name) {
	char record[NAME_SIZE];
	snprintf(record, sizeof record, "@%s", name);
	struct sandbox *owner = sandbox_get(state, record);
	struct group *group = group_of(owner);
	if (!group->pool) {
		group->pool = must_alloc(sizeof *group->pool);
		group->pool->owner = owner;
		TAILQ_INIT(&group->pool->members);
		TAILQ_INSERT_TAIL(&state->pools, group->pool, link);
	}
	return group->pool;
}

struct pool *pool_named(const struct state *state, const char *name) {
	struct pool *pool;
	TAILQ_FOREACH(pool, &state->pools, link)
		if (pool->config && strcmp(pool_name(pool), name) == 0)
			break;
	return pool;
}

void pools_configure(struct state *state) {
	struct pool *pool;
	TAILQ_FOREACH(pool, &state->pools, link) {
		if (pool->config)
			pool->owner->absent_since_ms = state->now_ms;
		if (!state->config->etcd)
			pool->others = (struct pool_part){ 0 };
		pool->config = NULL;
		pool->former = pool->lowest;
		if (pool->releasing && !pool->unordered) /* the last daemon died first */
			pool_obey(state, pool, &pool->order);
	}
	EACH(config, state->config->pools, state->config->pool_count) {
		pool = pool_get(state, config->name);
		pool->config = config;
		pool->lowest = config->budget;
		limits_lower(pool->lowest.limits, pool->others.limits);
	}
}

static void set_present(struct member *member, bool present) {
	member->pool->present_count += (size_t)present - member->present;
	member->present = present;
}

static void leave(struct member *member) {
	struct pool *pool = member->pool;
	set_present(member, false);
	if (pool->unordered == member) {
		pool->unordered = TAILQ_NEXT(member, link);
		pool->releasing &= pool->unordered != NULL;
	}
	if (pool->weighing.next == member) /* the next overrun or report begins again */
		pool->weighing = (struct weighing){ 0 };
	TAILQ_REMOVE(&pool->members, member, link);
	EACH(drawn, member->drawn, ACCOUNT_COUNT)
		history_clear(drawn);
	free(member);
}

void pool_join(struct state *state, struct sandbox *sandbox, struct pool *pool) {
	if (pool != pool_of(sandbox)) {
		if (sandbox->member)
			leave(sandbox->member);
		sandbox->member = pool ? must_alloc(sizeof *sandbox->member) : NULL;
		if (pool) {
			*sandbox->member = (struct member){ .sandbox = sandbox, .pool = pool };
			TAILQ_INSERT_TAIL(&pool->members, sandbox->member, link);
		}
		record_change(state, &sandbox->record);
	}
	if (pool)
		set_present(sandbox->member, sandbox->config);
}

bool pool_is_in_use(const struct sandbox *owner) {
	const struct pool *pool = owner->group ? owner->group->pool : NULL;
	return pool && (pool->config || !TAILQ_EMPTY(&pool->members));
}

void pool_free(struct state *state, struct pool *pool) {
	if (!pool)
		return;
	TAILQ_REMOVE(&state->pools, pool, link);
	free(pool->fault);
	free(pool);
}

static bool is_leaving(const struct member *member) {
	const struct sandbox_config *old = member->sandbox->config, *next = member->sandbox->next;
	return old && next && old->pool != member->pool->config &&
	       (!next->pool || strcmp(next->pool->name, pool_name(member->pool)) != 0);
}

const struct budget *member_terms(const struct member *member) {
	return is_leaving(member) ? &member->pool->former : &member->pool->lowest;
}

static enum measure measure_of_bytes(enum account account) {
	return account == ACCOUNT_OVERHEAD ? MEASURE_OVERHEAD : MEASURE_PAYLOAD;
}

static void draw(struct pool *pool, enum measure measure, uint64_t amount) {
	pool->credit[measure] = less_or_zero(pool->credit[measure], amount);
	pool->charged[measure] += amount;
}

void pool_draw(struct pool *pool, struct cost cost) {
	draw(pool, measure_of_bytes(cost.account), cost.bytes);
	draw(pool, MEASURE_CONNECTIONS, cost.connections);
}

uint64_t pool_credit(const struct state *state, const struct pool *pool, enum measure measure) {
	if (!state->config->etcd || pool->lowest.on_exceed == ON_EXCEED_FINDING)
		return UINT64_MAX;
	return state->now_ms < pool->credit_until_ms ? pool->credit[measure] : 0;
}

const char *pool_fault(const struct state *state, const struct pool *pool) {
	if (!state->config->etcd)
		return NULL;
	return pool->fault ?: state->now_ms < pool->heard_until_ms ? NULL : "`egwd share` is not running";
}

static uint64_t drawn_by(const struct state *state, const struct member *member, enum limit limit) {
	return history_sum(&member->drawn[ACCOUNT_PAYLOAD], limit, state->now_ms);
}

static void blame_member(struct state *state, const struct member *member, enum limit limit) {
	const struct pool *pool = member->pool;
	struct sandbox *sandbox = member->sandbox;
	uint64_t drawn = drawn_by(state, member, limit);
	if (!sandbox->config || sandbox->config->audit || sandbox->containment.active || is_leaving(member) ||
	    !drawn || 2 * drawn < MAX(pool->heaviest[limit], pool->others.heaviest[limit]))
		return;
	AUTO_FREE char *why = must_format(
		"the pool %s has used up its %s (%s), and %s is among those that used the most: %s",
		pool_name(pool), limit_amount_text(limit, pool->lowest.limits[limit]).text, limit_key(limit),
		sandbox->name, limit_amount_text(limit, drawn).text);
	contain(state, sandbox, "budget", REASON_BUDGET_EXCEEDED, NULL, why);
}

/* Returns the effort. */
static size_t weigh_or_blame(struct state *state, struct pool *pool, const struct member *member) {
	struct weighing *weighing = &pool->weighing;
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		if (weighing->blaming && weighing->exceeded[limit])
			blame_member(state, member, limit);
		else if (!weighing->blaming && pool->lowest.limits[limit])
			weighing->heaviest[limit] =
				MAX(weighing->heaviest[limit], drawn_by(state, member, limit));
	return weighing->blaming ? BLAME_EFFORT : 1;
}

static void end_pass(struct pool *pool) {
	struct weighing *weighing = &pool->weighing;
	bool exceeded = false;
	EACH(each, weighing->exceeded, LIMIT_COUNT)
		exceeded |= *each;
	memcpy(pool->heaviest, weighing->heaviest, sizeof pool->heaviest);
	weighing->blaming = exceeded && !weighing->blaming;
	weighing->next = weighing->blaming ? TAILQ_FIRST(&pool->members) : NULL;
}

bool pool_proceed(struct state *state, struct pool *pool) {
	struct weighing *weighing = &pool->weighing;
	if (pool->lowest.on_exceed != ON_EXCEED_DENY) /* a reload may have changed that */
		weighing->next = NULL;
	for (size_t effort = 0; weighing->next && effort < WEIGHINGS_AT_ONCE;) {
		effort += weigh_or_blame(state, pool, weighing->next);
		weighing->next = TAILQ_NEXT(weighing->next, link);
		if (!weighing->next)
			end_pass(pool);
	}
	state->pools_busy |= weighing->next != NULL;
	return weighing->next;
}

static void begin_weighing(const struct state *state, struct pool *pool) {
	if (pool->weighing.next)
		return;
	pool->weighed_ms = state->now_ms;
	pool->weighing = (struct weighing){ .next = TAILQ_FIRST(&pool->members) };
}

void pool_weigh(struct state *state, struct pool *pool) {
	if (pool->weighed_ms && state->now_ms < pool->weighed_ms + SECOND_MS)
		return;
	begin_weighing(state, pool);
	pool_proceed(state, pool);
}

void pool_blame(struct state *state, struct pool *pool, enum limit limit) {
	if (!pool->lowest.limits[limit])
		return;
	begin_weighing(state, pool);
	pool->weighing.exceeded[limit] = true;
	pool_proceed(state, pool);
}

void pool_note(struct state *state, const struct meter *meter, struct cost cost,
               struct assessment *assessment) {
	struct overrun *overrun = &assessment->overrun;
	struct pool *pool = pool_of(meter->sandbox);
	if (assessment->spend < SPEND_DELAY || !overrun->budget || overrun->budget->scope != SCOPE_POOL)
		return;
	pool->held_until_ms = state->now_ms + HELD_FOR_MS;
	if (assessment->spend == SPEND_DENY) {
		/* A look at every member, so only now and then. */
		if (state->now_ms >= pool->exceeded_until_ms[overrun->limit]) {
			pool->exceeded_until_ms[overrun->limit] = state->now_ms + HELD_FOR_MS;
			pool_blame(state, pool, overrun->limit);
		}
		if (!pool->weighing.next || pool->weighing.blaming)
			blame_member(state, meter->sandbox->member, overrun->limit);
		assessment->spend = meter->sandbox->containment.active ? SPEND_DENY : SPEND_THROTTLE;
	} else if (overrun->lacks_credit) {
		bool bytes = limit_counts_bytes(overrun->limit);
		uint64_t *lacked =
			&pool->lacked[bytes ? measure_of_bytes(cost.account) : MEASURE_CONNECTIONS];
		*lacked = MAX(*lacked, bytes ? cost.bytes : cost.connections);
		overrun->cause = pool_fault(state, pool);
		/* More is on its way, so this is no news. */
		if (!overrun->cause)
			*overrun = (struct overrun){ 0 };
	}
}

void member_obey(struct state *state, const struct member *member) {
	const struct pool_order *order = &member->pool->order;
	if (!order->quarantine || !member->sandbox->config)
		return;
	AUTO_FREE char *why =
		must_format("its pool %s is quarantined: %s", pool_name(member->pool), order->reason);
	contain(state, member->sandbox, order->by, REASON_POOL_QUARANTINED, NULL, why);
}

void pool_obey(struct state *state, struct pool *pool, const struct pool_order *order) {
	pool->order = *order;
	pool->unordered = TAILQ_FIRST(&pool->members);
	pool->releasing = pool->unordered && !order->quarantine;
	state->pools_busy = true;
	record_change(state, &pool->owner->record);
}

bool pools_have_orders(const struct state *state) {
	const struct pool *pool = state->pools_busy ? TAILQ_FIRST(&state->pools) : NULL;
	while (pool && !pool->unordered)
		pool = TAILQ_NEXT(pool, link);
	return pool;
}

static void release(struct state *state, struct sandbox *sandbox) {
	if (sandbox->containment.code != REASON_POOL_QUARANTINED)
		return;
	containment_clear(state, sandbox);
	record_change(state, &sandbox->record);
	sandbox->release_untold = true;
}

bool pools_enact(struct state *state, size_t most) {
	struct pool *pool = state->pools_busy ? TAILQ_FIRST(&state->pools) : NULL, *chosen = NULL;
	for (; pool; pool = TAILQ_NEXT(pool, link))
		if (pool->unordered && (pool->order.quarantine || (!chosen && TAILQ_EMPTY(&state->ending))))
			chosen = pool;
	for (; chosen && chosen->unordered && most; most--) {
		const struct member *member = chosen->unordered;
		chosen->unordered = TAILQ_NEXT(member, link);
		if (chosen->order.quarantine)
			member_obey(state, member);
		else
			release(state, member->sandbox);
	}
	if (chosen && chosen->releasing && !chosen->unordered) {
		chosen->releasing = false;
		record_change(state, &chosen->owner->record);
	}
	return chosen;
}
