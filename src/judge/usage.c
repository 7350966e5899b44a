/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/usage.h"

#include "judge/grants.h"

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

static void add_credit(struct sum *sum, const struct balance *balance) {
	uint64_t lost = take(sum, &balance->lost, 1);
	sum->is.other += lost;
	if (!limit_counts_bytes(sum->limit))
		return;
	sum->is.open += balance->lent;
	if (balance->charged != balance->saved)
		sum->is.unsaved += MIN(balance->charged - balance->saved,
		                       history_sum(&balance->spent, sum->limit, sum->now_ms) + lost);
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

static void add_sandbox(struct sum *sum, const struct state *state, const struct meter *meter) {
	const struct meter *other;
	uint64_t bit = 0;
	EACH_BIT(index, meter->budgets)
		bit |= (uint64_t)(meter_budget(state, meter, index) == sum->terms->budget) << index;
	TAILQ_FOREACH(other, &meter->sandbox->meters, link) {
		enum kinship kinship = kinship_of(meter, other, sum->terms->budget, bit);
		if (grant_lifts(state, other, sum->terms->budget, sum->limit, sum->terms->account))
			continue;
		sum->is.sharers += kinship && other->open_count;
		for (enum account account = 0; kinship && account < ACCOUNT_COUNT; account++)
			if (is_summed(sum, account)) {
				add_spent(sum, &other->accounts[account].spent, account, kinship == SURELY);
				add_credit(sum, &other->accounts[account]);
			}
	}
}

static void add_node(struct sum *sum, const struct sandbox *node) {
	const struct sandbox *member;
	const struct meter *other;
	for (enum account account = 0; account < ACCOUNT_COUNT; account++) {
		if (!is_summed(sum, account))
			continue;
		/* Not the members' sum, which falls when one is released or leaves. */
		add_spent(sum, &node->pooled[account], account, true);
		TAILQ_FOREACH(member, &node->members, membership)
			TAILQ_FOREACH(other, &member->meters, link)
				if (!other->of_requests) {
					add_credit(sum, &other->accounts[account]);
					sum->is.sharers +=
						account == sum->terms->account && other->open_count;
				}
	}
}

struct sandbox *usage_owner(const struct meter *meter, const struct budget *budget) {
	return budget->scope == SCOPE_NODE ? meter->sandbox->node : meter->sandbox;
}

struct usage usage_of(const struct state *state, const struct meter *meter, const struct overrun *terms,
                      uint64_t *by_age) {
	const struct sandbox *owner = usage_owner(meter, terms->budget);
	struct sum sum = { .terms = terms, .limit = terms->limit, .now_ms = state->now_ms, .by_age = by_age };
	if (terms->budget->scope == SCOPE_NODE)
		add_node(&sum, owner);
	else
		add_sandbox(&sum, state, meter);
	if (!limit_counts_bytes(terms->limit))
		return sum.is;
	uint64_t busy = busy_reserve(terms->limit, terms->value),
		 idle = idle_reserve(terms->limit, terms->value);
	sum.is.other += take(&sum, &owner->losses, busy);
	/* Under a total, an idle sandbox can only look names up. That is held back for a day, not for good.
	 */
	sum.limit = MIN(sum.limit, LIMIT_BYTES_PER_DAY);
	sum.is.other += take(&sum, &owner->idle_losses, idle);
	sum.is.reserve = owner->busy_on_disk || meter->of_requests ? busy : idle;
	return sum.is;
}

uint64_t usage_reserve_of_grant(const struct state *state, const struct grant *grant, bool busy) {
	return (busy ? busy_reserve : idle_reserve)(LIMIT_BYTES_TOTAL, grant_limit(state, grant));
}

struct usage usage_of_grant(const struct state *state, const struct grant *grant) {
	struct usage is = { .spent = grant->used,
		            .reserve = usage_reserve_of_grant(state, grant, grant->sandbox->busy_on_disk) };
	const struct meter *meter;
	TAILQ_FOREACH(meter, &grant->sandbox->meters, link) {
		if (!meter->granted || meter->of_requests || strcmp(meter->host, grant->host) != 0)
			continue;
		EACH(balance, meter->accounts, ACCOUNT_OVERHEAD) {
			is.open += balance->lent;
			is.unsaved += balance->charged - balance->saved;
		}
	}
	return is;
}
