/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/usage.h"

#include "judge/grants.h"
#include "judge/groups.h"
#include "judge/meter_lists.h"
#include "judge/pools.h"
#include "judge/tallies.h"

#define OTHERS_SHARE 32 /* see pools.h */
#define FEW_METERS 3    /* a tally for so few would only take memory */
#define PACKET_MAX (64 * KIB)
#define LOSSES_MAX 1024 /* by then nothing is left, and the product cannot wrap */

/* A minute's loss soon passes, so its reserve is large and honest bursts do not wait. The others' last. */
static uint64_t busy_reserve(enum limit limit, uint64_t value) {
	uint64_t part =
		limit == LIMIT_BYTES_PER_MINUTE ? value / 2 : MAX(value / 16, MIN(value / 8, 256 * KIB));
	return MAX(part, MIN(value, PACKET_MAX));
}

/* Enough for the first lookups and handshakes, while the disk is told. */
static uint64_t idle_reserve(enum limit limit, uint64_t value) {
	uint64_t least = limit == LIMIT_BYTES_TOTAL ? KIB : 4 * KIB; /* a total has no handshakes in it */
	return MAX(value / (limit == LIMIT_BYTES_PER_MINUTE ? 32 : 1024), MIN(value / 16, least));
}

struct sum {
	struct usage is;
	const struct overrun *terms;
	enum limit limit;
	uint64_t now_ms, *by_age;
};

static uint64_t take(struct sum *sum, const struct history *history, uint64_t weight) {
	if (sum->by_age)
		history_spread(history, sum->limit, sum->now_ms, weight, sum->by_age);
	return MIN(history_sum(history, sum->limit, sum->now_ms), weight > 1 ? LOSSES_MAX : UINT64_MAX) *
	       weight;
}

static bool is_summed(const struct sum *sum, enum account account) {
	return account == sum->terms->account ||
	       (account == ACCOUNT_FLOW_CONTROL && sum->terms->account == ACCOUNT_PAYLOAD);
}

static void add_spent(struct sum *sum, const struct history *spent, enum account account, bool sure) {
	struct usage *is = &sum->is;
	*(!sure                             ? &is->other
	  : account == ACCOUNT_FLOW_CONTROL ? &is->flow_control
	                                    : &is->spent) += take(sum, spent, 1);
}

static void add_credit(struct sum *sum, const struct history *spent, const struct history *lost,
                       struct credit credit) {
	uint64_t in_doubt = take(sum, lost, 1);
	sum->is.other += in_doubt;
	if (!limit_counts_bytes(sum->limit))
		return;
	sum->is.open += credit.lent;
	if (credit.unsaved)
		sum->is.unsaved +=
			MIN(credit.unsaved, history_sum(spent, sum->limit, sum->now_ms) + in_doubt);
}

enum kinship { UNRELATED, PERHAPS, SURELY };

/* `bit` is 0 for a budget that came with a request, which is in no meter's list. */
static enum kinship kinship_of(const struct meter *meter, const struct meter *other,
                               const struct budget *budget, uint64_t bit) {
	enum kinship kinship = other->doubtful & bit ? PERHAPS : SURELY;
	if (other->of_requests != meter->of_requests || (bit && !(other->budgets & bit)))
		return UNRELATED;
	if ((bit && budget->scope == SCOPE_SANDBOX) || strcmp(other->name, meter->name) == 0)
		return kinship;
	if (!other->retired || *meter->host == '+')
		return UNRELATED;
	if (strcmp(meter_present_name(other), meter->name) == 0)
		return other->mixed && !strchr(meter->name, '*') ? PERHAPS : kinship;
	return strchr(other->name, '*') && names_overlap(other->name, meter->name) ? PERHAPS : UNRELATED;
}

static void add_group(struct sum *sum, const struct group *group) {
	sum->is.sharers = group->sharers;
	for (enum account account = 0; account < ACCOUNT_COUNT; account++)
		if (is_summed(sum, account)) {
			add_spent(sum, &group->spent[account], account, true);
			add_credit(sum, &group->spent[account], &group->lost[account],
			           group->credit[account]);
		}
}

static void add_meter(struct sum *sum, const struct state *state, const struct meter *meter,
                      const struct meter *other, uint64_t bit) {
	enum kinship kinship = kinship_of(meter, other, sum->terms->budget, bit);
	if (!kinship || grant_lifts(state, other, sum->terms->budget, sum->limit, sum->terms->account))
		return;
	sum->is.sharers += other->open_count != 0;
	for (enum account account = 0; account < ACCOUNT_COUNT; account++)
		if (is_summed(sum, account)) {
			const struct balance *balance = &other->accounts[account];
			add_spent(sum, &balance->spent, account, kinship == SURELY);
			add_credit(sum, &balance->spent, &balance->lost, balance_credit(balance));
		}
}

static void add_sandbox(struct sum *sum, const struct state *state, const struct meter *meter) {
	struct sandbox *sandbox = meter->sandbox;
	const struct meter *other;
	uint64_t bit = 0;
	EACH_BIT(index, meter->budgets)
		bit |= (uint64_t)(meter_budget(state, meter, index) == sum->terms->budget) << index;
	if (sandbox->meter_count <= FEW_METERS) {
		TAILQ_FOREACH(other, &sandbox->meters, link)
			add_meter(sum, state, meter, other, bit);
		return;
	}
	if (bit && sum->terms->budget->scope == SCOPE_SANDBOX)
		add_group(sum, tally_of(sandbox, bit, meter->of_requests));
	else
		TAILQ_FOREACH(other, &meter->namesakes->meters, of_namesakes)
			if (!other->special)
				add_meter(sum, state, meter, other, bit);
	LIST_FOREACH(other, &sandbox->special_meters, of_special)
		add_meter(sum, state, meter, other, bit);
}

/* What the other control nodes have used, and what this member must leave for the rest. */
static void add_rest_of_pool(struct sum *sum, const struct state *state, const struct member *member) {
	const struct pool *pool = member->pool;
	enum account account = sum->terms->account;
	enum limit limit = sum->limit;
	enum measure measure = account == ACCOUNT_OVERHEAD ? MEASURE_OVERHEAD
	                       : limit_counts_bytes(limit) ? MEASURE_PAYLOAD
	                                                   : MEASURE_CONNECTIONS;
	struct usage *is = &sum->is;
	if (account == ACCOUNT_FLOW_CONTROL) /* it is assessed as payload too */
		return;
	bool sure = account == ACCOUNT_PAYLOAD && !pool_fault(state, pool);
	is->elsewhere = pool->others.used[measure][limit];
	uint64_t spent = sure ? MIN(pool->others.spent[limit], is->elsewhere) : 0;
	is->spent += spent;
	is->other += is->elsewhere - spent;
	/* A longer limit also thins ACKs by the minute, and that needs no credit. */
	if (measure_limit(pool->lowest.limits, measure, limit))
		is->credit = pool_credit(state, pool, measure);
	for (enum account each = 0; each < ACCOUNT_COUNT && sum->terms->on_exceed != ON_EXCEED_FINDING;
	     each++)
		is->for_others +=
			is_summed(sum, each) ? history_sum(&member->drawn[each], limit, sum->now_ms) : 0;
	is->for_others /= OTHERS_SHARE;
}

static struct usage with_losses(struct sum *sum, const struct sandbox *owner, bool of_requests) {
	const struct overrun *terms = sum->terms;
	if (!limit_counts_bytes(terms->limit))
		return sum->is;
	uint64_t busy = busy_reserve(terms->limit, terms->value),
		 idle = idle_reserve(terms->limit, terms->value);
	sum->is.other += take(sum, &owner->losses, busy);
	/* Under a total, an idle sandbox can only look names up. That waits for a day, not for good. */
	sum->limit = MIN(sum->limit, LIMIT_BYTES_PER_DAY);
	sum->is.other += take(sum, &owner->idle_losses, idle);
	sum->is.reserve = owner->busy_on_disk || of_requests ? busy : idle;
	return sum->is;
}

struct sandbox *usage_owner(const struct meter *meter, const struct budget *budget) {
	if (budget->scope == SCOPE_POOL)
		return pool_of(meter->sandbox)->owner;
	return budget->scope == SCOPE_NODE ? meter->sandbox->node : meter->sandbox;
}

struct usage usage_of(const struct state *state, const struct meter *meter, const struct overrun *terms,
                      uint64_t *by_age) {
	struct sandbox *owner = usage_owner(meter, terms->budget);
	struct sum sum = { { .credit = UINT64_MAX }, terms, terms->limit, state->now_ms, by_age };
	if (budget_is_of_group(terms->budget))
		add_group(&sum, group_of(owner));
	else
		add_sandbox(&sum, state, meter);
	if (terms->budget->scope == SCOPE_POOL)
		add_rest_of_pool(&sum, state, meter->sandbox->member);
	return with_losses(&sum, owner, meter->of_requests);
}

struct usage usage_in_pool_here(const struct state *state, const struct pool *pool, enum account account,
                                enum limit limit) {
	const uint64_t *limits = pool->lowest.limits;
	const struct overrun terms = { .limit = limit,
		                       .account = account,
		                       .value = account == ACCOUNT_OVERHEAD
		                                        ? overhead_of_limits(limits, limit)
		                                        : limits[limit] };
	struct sum sum = { .terms = &terms, .limit = limit, .now_ms = state->now_ms };
	add_group(&sum, pool->owner->group);
	return with_losses(&sum, pool->owner, false);
}

uint64_t usage_reserve_of_grant(const struct state *state, const struct grant *grant, bool busy) {
	return (busy ? busy_reserve : idle_reserve)(LIMIT_BYTES_TOTAL, grant_limit(state, grant));
}

struct usage usage_of_grant(const struct state *state, const struct grant *grant) {
	struct usage is = { .spent = grant->used,
		            .reserve = usage_reserve_of_grant(state, grant, grant->sandbox->busy_on_disk) };
	const struct meter *meter;
	LIST_FOREACH(meter, &grant->sandbox->special_meters, of_special) {
		if (!meter->granted || meter->of_requests || strcmp(meter->host, grant->host) != 0)
			continue;
		EACH(balance, meter->accounts, ACCOUNT_OVERHEAD) {
			is.open += balance->lent;
			is.unsaved += balance->charged - balance->saved;
		}
	}
	return is;
}
