/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/meters.h"

#include "judge/fleet.h"
#include "judge/grants.h"
#include "judge/groups.h"
#include "judge/leases.h"
#include "judge/meter_lists.h"
#include "judge/slots.h"
#include "judge/tallies.h"

#define UNKNOWN_HOST "*"
#define UNLISTED "(unlisted)" /* what only audit mode lets through */
#define NO_DIGEST ((uint64_t)INT64_MAX)

/* The policy's own budgets come with each request. A group's and the defaults count packets. */
static uint64_t at_requests(const struct state *state, const struct sandbox *sandbox, uint64_t budgets) {
	size_t own = sandbox->config ? sandbox->config->policy->budget_count : 0;
	EACH_BIT(index, budgets) {
		const struct budget *budget = budget_at(config_of(state, sandbox), sandbox->config, index);
		if (index < own || budget_is_of_group(budget) || budget->is_default)
			budgets &= ~(UINT64_C(1) << index);
	}
	return budgets;
}

static uint64_t budgets_for(const struct state *state, const struct sandbox *sandbox, const char *host,
                            bool of_requests) {
	uint64_t budgets =
		*host == '+' ? 0 : budgets_covering(config_of(state, sandbox), sandbox->config, host);
	return of_requests ? at_requests(state, sandbox, budgets) : budgets;
}

static const char *name_for(const struct sandbox *sandbox, const char *host, bool of_requests) {
	const struct policy *policy = sandbox->config ? sandbox->config->policy : NULL;
	if (!policy || (of_requests && *host == '+') ||
	    ((of_requests || grants_list(sandbox, host)) && !policy_lists(policy, host)))
		return host;
	return sandbox->config->audit && !policy_lists(policy, host) ? UNLISTED
	                                                             : policy_meter_name(policy, host);
}

const char *meter_present_name(const struct meter *meter) {
	return name_for(meter->sandbox, meter->host, meter->of_requests);
}

void meter_rename(struct state *state, struct meter *meter, const char *name) {
	meter_unlist_name(state, meter);
	free(meter->name);
	meter->name = must_copy(name);
	meter_list_name(state, meter);
}

static void give_name(struct state *state, struct meter *meter) {
	meter_rename(state, meter, meter_present_name(meter));
	meter->digest = name_digest(config_of(state, meter->sandbox), meter->sandbox->config, meter->name);
	record_change(state, &meter->record);
}

static void find_budgets(struct state *state, struct meter *meter) {
	const struct sandbox *sandbox = meter->sandbox;
	if (meter->unnamed && sandbox->config && !sandbox_is_closed(sandbox->config)) {
		give_name(state, meter);
		meter->mixed = strchr(meter->name, '*');
		meter->unnamed = false;
		/* State format 1 kept a node's lost credit on its sandboxes' meters. */
		if (sandbox->node && sandbox->config->node->budget) {
			history_merge(group_of(sandbox->node)->lost, &meter->accounts->lost);
			record_change(state, &sandbox->node->record);
		}
	}
	meter->retired =
		strcmp(meter->name, meter_present_name(meter)) != 0 ||
		meter->digest != name_digest(config_of(state, sandbox), sandbox->config, meter->name);
	meter->budgets = budgets_for(state, sandbox, meter->host, meter->of_requests);
	meter->doubtful = 0;
	/* Or the policy that was learnt from that traffic would start with every budget spent. */
	if (meter->retired && strcmp(meter->name, UNLISTED) == 0)
		meter->budgets = 0;
	if (!meter->retired || !meter->mixed || strcmp(meter->name, UNLISTED) == 0)
		return;
	struct coverage coverage =
		coverage_of_pattern(config_of(state, sandbox), sandbox->config, meter->name);
	meter->budgets |= meter->of_requests ? at_requests(state, sandbox, coverage.some) : coverage.some;
	meter->doubtful = meter->digest == NO_DIGEST ? meter->budgets : meter->budgets & ~coverage.all;
}

static void review(struct state *state, struct meter *meter) {
	find_budgets(state, meter);
	meter_set_special(meter, meter->retired || meter->granted);
	groups_review(state, meter);
}

void meters_review(struct state *state, struct sandbox *sandbox) {
	struct meter *meter;
	tallies_clear(sandbox);
	TAILQ_FOREACH(meter, &sandbox->meters, link)
		review(state, meter);
}

struct meter *meter_new(struct state *state, struct sandbox *sandbox, uint64_t id, const char *host,
                        bool of_requests) {
	struct meter *meter = must_alloc(sizeof *meter);
	*meter = (struct meter){ .record.kind = RECORD_METER,
		                 .sandbox = sandbox,
		                 .id = id,
		                 .of_requests = of_requests,
		                 .host = must_copy(host),
		                 .leases = must_alloc(sizeof *meter->leases) };
	give_name(state, meter);
	review(state, meter);
	fleet_mark(state, meter);
	TAILQ_INSERT_TAIL(&sandbox->meters, meter, link);
	sandbox->meter_count++;
	HASH_ADD(hh, state->meters, id, sizeof id, meter);
	state->last_meter_id = MAX(state->last_meter_id, id);
	return meter;
}

struct meter *meter_by_id(const struct state *state, uint64_t id) {
	struct meter *meter;
	HASH_FIND(hh, state->meters, &id, sizeof id, meter);
	return meter;
}

static struct meter *find(const struct state *state, const struct sandbox *sandbox, const char *host,
                          uint64_t budgets, bool of_requests, bool granted) {
	const struct namesakes *namesakes =
		namesakes_of(state, sandbox, name_for(sandbox, host, of_requests));
	struct meter *meter;
	if (!namesakes)
		return NULL;
	TAILQ_FOREACH(meter, &namesakes->meters, of_namesakes)
		if (meter->of_requests == of_requests && !meter->retired && meter->budgets == budgets &&
		    meter->granted == granted && (!granted || strcmp(meter->host, host) == 0))
			break;
	return meter;
}

struct meter *meter_find(const struct state *state, const struct sandbox *sandbox, const char *host) {
	uint64_t budgets = budgets_for(state, sandbox, host, false);
	return budgets && sandbox->config ? find(state, sandbox, host, budgets, false, false) : NULL;
}

static struct meter *find_or_make(struct state *state, struct sandbox *sandbox, const char *host,
                                  uint64_t budgets, bool of_requests, bool granted) {
	/* Half, so that requests cannot take the meters that packets need. */
	size_t most = of_requests ? METERS_PER_SANDBOX / 2 : METERS_PER_SANDBOX;
	struct meter *meter = find(state, sandbox, host, budgets, of_requests, granted);
	if (!meter && sandbox->meter_count < most) {
		meter = meter_new(state, sandbox, state->last_meter_id + 1, host, of_requests);
		meter->granted = granted;
		meter_set_special(meter, meter->retired || granted);
	}
	if (meter && !meter->mixed && strcmp(meter->host, host) != 0) {
		meter->mixed = true;
		record_change(state, &meter->record);
	}
	return meter;
}

bool meter_for(struct state *state, struct sandbox *sandbox, const char *host, struct meter **out) {
	uint64_t budgets = budgets_for(state, sandbox, host, false);
	*out = budgets ? find_or_make(state, sandbox, host, budgets, false, grant_paying(sandbox, host))
	               : NULL;
	return *out || !budgets;
}

struct meter *meter_of_requests(struct state *state, struct sandbox *sandbox, const char *host) {
	return find_or_make(state, sandbox, host, budgets_for(state, sandbox, host, true), true, false);
}

struct meter *meter_of_granted_requests(struct state *state, struct sandbox *sandbox, const char *host) {
	return find_or_make(state, sandbox, host, budgets_for(state, sandbox, host, true), true, true);
}

struct meter *meter_of_unknown_host(struct state *state, struct sandbox *sandbox) {
	struct meter *meter;
	TAILQ_FOREACH(meter, &sandbox->meters, link)
		if (meter->digest == NO_DIGEST)
			return meter;
	meter = meter_new(state, sandbox, state->last_meter_id + 1, UNKNOWN_HOST, false);
	meter->digest = NO_DIGEST;
	meter->mixed = true;
	review(state, meter);
	return meter;
}

bool meter_has_budget(const struct state *state, const struct meter *meter, const struct budget *budget) {
	EACH_BIT(index, meter->budgets)
		if (meter_budget(state, meter, index) == budget)
			return true;
	return false;
}

uint64_t meter_sent(const struct meter *meter, enum limit limit, uint64_t now_ms) {
	return history_sum(&meter->accounts[ACCOUNT_PAYLOAD].spent, limit, now_ms) +
	       history_sum(&meter->accounts[ACCOUNT_FLOW_CONTROL].spent, limit, now_ms);
}

void meters_reset(struct state *state, struct sandbox *sandbox) {
	struct meter *meter;
	tallies_clear(sandbox);
	TAILQ_FOREACH(meter, &sandbox->meters, link) {
		EACH(balance, meter->accounts, ACCOUNT_COUNT) {
			history_clear(&balance->spent);
			history_clear(&balance->lost);
			balance->paced_until_ms = 0;
		}
		fleet_forget(meter);
		memset(meter->quiet_until_ms, 0, sizeof meter->quiet_until_ms);
		record_change(state, &meter->record);
	}
	history_clear(&sandbox->losses);
	history_clear(&sandbox->idle_losses);
	group_reset(sandbox->group);
	sandbox->throttled_until_ms = 0;
	sandbox_retry(state, sandbox);
	record_change(state, &sandbox->record);
}

static void meter_free(struct state *state, struct meter *meter) {
	record_drop(state, &meter->record);
	tallies_clear(meter->sandbox);
	groups_leave(meter);
	meter_drop_slot(meter);
	meter_set_special(meter, false);
	meter_set_live(state, meter, false);
	meter_unlist_name(state, meter);
	HASH_DEL(state->meters, meter);
	TAILQ_REMOVE(&meter->sandbox->meters, meter, link);
	meter->sandbox->meter_count--;
	EACH(balance, meter->accounts, ACCOUNT_COUNT) {
		history_clear(&balance->spent);
		history_clear(&balance->lost);
	}
	fleet_forget(meter);
	free(meter->leases);
	free(meter->name);
	free(meter->host);
	free(meter);
}

void meters_expire(struct state *state, struct sandbox *sandbox) {
	TAILQ_EACH_SAFE(meter, &sandbox->meters, link) {
		uint64_t held = 0;
		for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
			held |= meter_sent(meter, limit, state->now_ms);
		if (meter->of_requests && !held)
			meter_free(state, meter);
	}
}

void meters_clear(struct state *state, struct sandbox *sandbox) {
	meters_reset(state, sandbox);
	TAILQ_EACH_SAFE(meter, &sandbox->meters, link)
		meter_free(state, meter);
}
