/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "policy/overlap.h"

#include "policy/report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct host {
	const struct endpoint *endpoint;
	uint64_t budgets; /* a bit for each that covers it */
};

static bool counts_bytes(enum limit limit) {
	return limit <= LIMIT_BYTES_TOTAL;
}

/* The byte limit that a burst meets first. */
static enum limit least_byte_limit(const struct budget *budget) {
	enum limit least = LIMIT_BYTES_PER_MINUTE;
	for (enum limit limit = least; counts_bytes(limit); limit++)
		if (budget->limits[limit] &&
		    (!budget->limits[least] || budget->limits[limit] < budget->limits[least]))
			least = limit;
	return least;
}

/*
 * The limit of `deny` that comes no later than the throttle, or LIMIT_COUNT. One over a shorter time does
 * not: a slow sender still reaches the throttle.
 */
static enum limit met_first(const struct budget *deny, const struct budget *throttle, size_t hosts) {
	uint64_t meters = deny->scope != SCOPE_HOST && throttle->scope == SCOPE_HOST ? hosts : 1;
	enum limit burst = least_byte_limit(throttle);
	for (enum limit limit = burst; limit < LIMIT_COUNT; limit++) {
		uint64_t allowed = throttle->limits[counts_bytes(limit) ? burst : limit];
		if (deny->limits[limit] && (deny->limits[limit] + meters - 1) / meters <= allowed)
			return limit;
	}
	return LIMIT_COUNT;
}

static void review_pair(const struct budget *deny, const struct budget *throttle, uint64_t both,
                        const struct host *hosts, size_t count, struct report *report) {
	const struct endpoint *first = NULL;
	size_t shared = 0;
	EACH(host, hosts, count)
		if ((host->budgets & both) == both && !shared++)
			first = host->endpoint;
	enum limit limit = first ? met_first(deny, throttle, shared) : LIMIT_COUNT;
	if (limit == LIMIT_COUNT)
		return;
	struct words amount = size_text(deny->limits[limit]);
	if (!counts_bytes(limit))
		snprintf(amount.text, sizeof amount.text, "%" PRIu64, deny->limits[limit]);
	report_warning(&(struct place){ .report = report, .path = first->file->path },
	               "exclude the throttled hosts from the budget that denies, or raise its limit",
	               "\"%s\" denies at %s %s, before \"%s\" throttles %s%s", deny->name, limit_key(limit),
	               amount.text, throttle->name, *first->host ? first->host : "*",
	               shared > 1 ? " and its other hosts" : "");
}

static int by_name(const void *a, const void *b) {
	return strcmp(((const struct host *)a)->endpoint->host, ((const struct host *)b)->endpoint->host);
}

void overlap_review(const struct policy *policy, const struct config *config, const struct node_config *node,
                    struct report *report) {
	const struct budget *budgets[POLICY_BUDGETS + CONFIG_BUDGETS + 1];
	size_t budget_count = 0, count = 0;
	EACH(budget, policy->budgets, policy->budget_count)
		budgets[budget_count++] = budget;
	if (config)
		EACH(budget, config->budgets, config->budget_count)
			budgets[budget_count++] = budget;
	if (node && node->budget)
		budgets[budget_count++] = node->budget;

	AUTO_FREE struct host *hosts = must_alloc(policy->endpoint_count * sizeof *hosts);
	EACH(endpoint, policy->endpoints, policy->endpoint_count)
		hosts[count++].endpoint = endpoint;
	qsort(hosts, count, sizeof *hosts, by_name);
	EACH(host, hosts, count) {
		/* A host that is listed twice has one meter. */
		if (host > hosts && by_name(host, host - 1) == 0)
			continue;
		for (size_t i = 0; i < budget_count; i++)
			host->budgets |= (uint64_t)budget_covers(budgets[i], host->endpoint->host) << i;
	}
	for (size_t d = 0; d < budget_count; d++)
		for (size_t t = 0; t < budget_count; t++)
			if (budgets[d]->on_exceed == ON_EXCEED_DENY &&
			    budgets[t]->on_exceed == ON_EXCEED_THROTTLE)
				review_pair(budgets[d], budgets[t], UINT64_C(1) << d | UINT64_C(1) << t,
				            hosts, count, report);
}
