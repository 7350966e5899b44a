/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A sandbox's hosts are divided into parts, each with the least limit of the budgets that cover all of it.
 * Parts that share a pooled budget are then merged, wherever that gives a lower figure. Each step can only
 * overstate what the ledger would allow.
 */
#include "policy/bound.h"

#include "policy/deny.h"
#include "policy/pool.h"

#include <stdlib.h>
#include <string.h>

#define FIGURE_MAX ((uint64_t)INT64_MAX) /* what JSON can carry */

struct question {
	const struct config *config;
	const struct sandbox_config *sandbox;
	uint64_t span_ms;
	bool overhead;
	const char *reason;
	bool ceilings_only;
};

struct part {
	uint64_t budgets, bytes;
};

struct parts {
	struct part *items;
	size_t count;
};

static uint64_t plus(uint64_t a, uint64_t b) {
	return a == UNLIMITED || b == UNLIMITED ? UNLIMITED : MIN(a + b, FIGURE_MAX);
}

static uint64_t budget_allows(const struct question *asked, const struct budget *budget) {
	uint64_t least = UNLIMITED;
	if (budget->on_exceed == ON_EXCEED_FINDING || budget->scope == SCOPE_FLEET ||
	    (asked->ceilings_only && !is_ceiling(asked->config, budget)))
		return UNLIMITED;
	for (enum limit limit = 0; limit_counts_bytes(limit); limit++) {
		uint64_t value = (asked->overhead ? overhead_limit : packet_limit)(
			asked->config, asked->sandbox, budget, limit);
		uint64_t windows = (asked->span_ms - 1) / limit_period_ms(limit) + 1;
		if (value)
			least = MIN(least, value > FIGURE_MAX / windows ? FIGURE_MAX : value * windows);
	}
	return least;
}

static uint64_t all_allow(const struct question *asked, uint64_t budgets) {
	uint64_t least = UNLIMITED;
	EACH_BIT(index, budgets)
		least = MIN(least, budget_allows(asked, budget_at(asked->config, asked->sandbox, index)));
	return least;
}

static void add_part(struct question *asked, struct parts *parts, uint64_t budgets, const char *otherwise) {
	uint64_t bytes = all_allow(asked, budgets);
	*APPEND(parts->items, parts->count) = (struct part){ budgets, bytes };
	if (bytes == UNLIMITED && !asked->reason)
		asked->reason = otherwise;
}

static void add_name(struct question *asked, struct parts *parts, const char *name) {
	static const char only_reports[] = "a budget has on_exceed: finding, which only reports";
	struct coverage coverage = coverage_of_name(asked->config, asked->sandbox, name);
	bool whole = false;
	EACH_BIT(index, coverage.all) {
		const struct budget *budget = budget_at(asked->config, asked->sandbox, index);
		whole |= budget_displaces_default(budget);
	}
	if (whole) {
		add_part(asked, parts, coverage.all, only_reports);
		return;
	}
	if (coverage.gap)
		add_part(asked, parts, coverage.all, "a host has no byte budget, and default_budget is none");
	/* Each of its hosts is under one of these. A read-only one is under the default too. */
	EACH_BIT(index, coverage.some & ~coverage.all) {
		const struct budget *budget = budget_at(asked->config, asked->sandbox, index);
		if (budget_displaces_default(budget) && budget != &asked->config->read_only_budget)
			add_part(asked, parts, coverage.all | UINT64_C(1) << index, only_reports);
	}
}

static void merge_pool(const struct question *asked, struct parts *parts, uint64_t bit) {
	struct part merged = { UINT64_MAX, 0 };
	EACH(part, parts->items, parts->count)
		if (part->budgets & bit)
			merged = (struct part){ merged.budgets & part->budgets,
				                plus(merged.bytes, part->bytes) };
	uint64_t bytes = all_allow(asked, bit);
	if (bytes >= merged.bytes)
		return;
	size_t kept = 0;
	EACH(part, parts->items, parts->count)
		if (!(part->budgets & bit))
			parts->items[kept++] = *part;
	parts->items[kept] = (struct part){ merged.budgets, bytes };
	parts->count = kept + 1;
}

/* The smallest pool goes first, since it tends to lie inside the larger ones. */
static void merge_pools(const struct question *asked, struct parts *parts) {
	const struct budget *budget;
	uint64_t pools = 0;
	for (size_t i = 0; (budget = budget_at(asked->config, asked->sandbox, i)); i++)
		pools |= (uint64_t)(budget->scope != SCOPE_HOST) << i;
	while (pools) {
		uint64_t smallest = pools & -pools;
		EACH_BIT(index, pools)
			if (all_allow(asked, UINT64_C(1) << index) < all_allow(asked, smallest))
				smallest = UINT64_C(1) << index;
		merge_pool(asked, parts, smallest);
		pools &= ~smallest;
	}
}

static uint64_t answer(struct question *asked, const char *const *names, size_t count) {
	struct parts parts = { 0 };
	uint64_t sum = 0;
	EACH(name, names, count)
		if (!deny_covers(asked->config, asked->sandbox, *name))
			add_name(asked, &parts, *name);
	merge_pools(asked, &parts);
	EACH(part, parts.items, parts.count)
		sum = plus(sum, part->bytes);
	free(parts.items);
	return sum;
}

static struct bound unlimited(const char *reason) {
	return (struct bound){ UNLIMITED, UNLIMITED, reason };
}

static struct bound bound_of(const struct config *config, const struct sandbox_config *sandbox,
                             const char *const *names, size_t count, uint64_t span_ms) {
	if (sandbox->audit)
		return unlimited("it is in audit mode, which only reports");
	if (is_on_shared_link(sandbox))
		return unlimited("its node's link is shared, so root on the node can send from an address "
		                 "that egwd does not govern");
	struct question asked = { config, sandbox, span_ms, .overhead = false };
	uint64_t payload = answer(&asked, names, count);
	if (payload == UNLIMITED)
		return unlimited(asked.reason);
	asked.overhead = true;
	return (struct bound){ payload, answer(&asked, names, count), NULL };
}

struct bound bound_of_name(const struct config *config, const struct sandbox_config *sandbox,
                           const char *name, uint64_t span_ms) {
	return bound_of(config, sandbox, &name, 1, span_ms);
}

struct bound bound_of_sandbox(const struct config *config, const struct sandbox_config *sandbox,
                              uint64_t span_ms) {
	size_t count;
	AUTO_FREE const char **names = bound_names(sandbox->policy, &count);
	return bound_of(config, sandbox, names, count, span_ms);
}

static const char *name_of_granted(const struct policy *policy, const char *host) {
	return policy_lists(policy, host) ? policy_meter_name(policy, host) : host;
}

/* All the granted bytes may leave in any one span, as far as the ceilings have room. */
struct bound bound_with_grants(const struct config *config, const struct sandbox_config *sandbox,
                               struct granted granted, const char *name, uint64_t span_ms) {
	size_t count = 1;
	AUTO_FREE const char **all = name ? NULL : bound_names_with_grants(sandbox->policy, granted, &count);
	const char *const *names = name ? &name : all;
	struct bound bound = bound_of(config, sandbox, names, count, span_ms);
	uint64_t more = 0;
	EACH(grant, granted.items, granted.count)
		if (!name || strcmp(name, grant->host) == 0 ||
		    strcmp(name, name_of_granted(sandbox->policy, grant->host)) == 0)
			more = plus(more, granted_packet_limit(config, sandbox, grant->bytes));
	if (more && !bound.reason) {
		struct question asked = { config, sandbox, span_ms, .ceilings_only = true };
		uint64_t ceiling = answer(&asked, names, count);
		bound.payload = MIN(plus(bound.payload, more), ceiling);
	}
	return bound;
}

struct bound bound_of_node(const struct config *config, const struct node_config *node, struct bound members,
                           uint64_t span_ms) {
	if (members.reason || !node->budget)
		return members;
	struct question asked = { config, &node->self, span_ms, .overhead = false };
	members.payload = MIN(members.payload, budget_allows(&asked, node->budget));
	asked.overhead = true;
	members.overhead = MIN(members.overhead, budget_allows(&asked, node->budget));
	return members;
}

struct bound bound_of_pool(const struct config *config, const struct pool_config *pool, uint64_t span_ms) {
	const struct budget *budget = &pool->budget;
	bool audit = config->audit;
	EACH(sandbox, config->sandboxes, config->sandbox_count)
		audit |= (*sandbox)->pool == pool && (*sandbox)->audit;
	if (audit)
		return unlimited("a member is in audit mode, which only reports");
	uint64_t payload =
		budget_allows(&(struct question){ config, NULL, span_ms, .overhead = false }, budget);
	if (payload == UNLIMITED)
		return unlimited(budget_limits_bytes(budget) ? "it has on_exceed: finding, which only reports"
		                                             : "it limits only connections");
	return (struct bound){
		payload, budget_allows(&(struct question){ config, NULL, span_ms, .overhead = true }, budget),
		NULL
	};
}

bool budgets_limit_name(const struct config *config, const struct sandbox_config *sandbox, const char *name) {
	return answer(&(struct question){ config, sandbox, DAY_MS, .overhead = false }, &name, 1) !=
	       UNLIMITED;
}

bool bounds_are_alike(const struct sandbox_config *a, const struct sandbox_config *b) {
	return a->policy == b->policy && a->node == b->node && a->pool == b->pool && a->audit == b->audit &&
	       a->deny == b->deny && !a->lifelines == !b->lifelines;
}

struct bound bound_sum(struct bound a, struct bound b) {
	return (struct bound){ plus(a.payload, b.payload), plus(a.overhead, b.overhead),
		               a.reason ? a.reason : b.reason };
}

uint64_t bound_bytes(struct bound bound) {
	return plus(bound.payload, bound.overhead);
}

struct words bound_text(uint64_t bytes) {
	uint64_t unit = 1;
	while (bytes / unit >= KIB)
		unit *= KIB;
	/* The largest size within this tenth of the unit, which size_text() rounds to the tenth's end. */
	uint64_t rest = bytes % unit, tenths = (10 * rest + unit - 1) / unit;
	return size_text(bytes - rest + tenths * unit / 10);
}

static int by_text(const void *a, const void *b) {
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

const char **bound_names_with_grants(const struct policy *policy, struct granted granted, size_t *count) {
	size_t all = policy->endpoint_count + granted.count;
	const char **names = must_alloc((all + 1) * sizeof *names);
	for (size_t i = 0; i < policy->endpoint_count; i++)
		names[i] = *policy->endpoints[i].host ? policy->endpoints[i].host : "*";
	for (size_t i = 0; i < granted.count; i++)
		names[policy->endpoint_count + i] = name_of_granted(policy, granted.items[i].host);
	qsort(names, all, sizeof *names, by_text);
	*count = 0;
	EACH(name, names, all)
		if (!*count || strcmp(names[*count - 1], *name) != 0)
			names[(*count)++] = *name;
	return names;
}

const char **bound_names(const struct policy *policy, size_t *count) {
	return bound_names_with_grants(policy, (struct granted){ 0 }, count);
}
