/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "core/status.h"

#include "core/additions.h"
#include "core/grant_status.h"
#include "core/pools.h"
#include "enforce/tracking.h"
#include "judge/aliases.h"
#include "judge/grants.h"
#include "judge/host_stats.h"
#include "policy/bound.h"
#include "policy/deny.h"

/* Beyond this many on a page, the counts of open flows are as of their last routine look. */
#define FLOWS_READ_AFRESH 512

static void put_containment(json_t *out, const struct containment *containment) {
	put_text(out, "host", containment->host);
	put_text(out, "reason_code", reason_code(containment->code));
	put_text(out, "reason", containment->reason);
	put_text(out, "by", containment->by);
	if (containment->since)
		put_number(out, "since", containment->since);
}

static void put_budgets(json_t *host, const struct state *state, const struct meter *meter) {
	json_t *budgets = put_array(host, "budgets");
	EACH_BIT(index, meter->budgets) {
		const struct budget *budget = meter_budget(state, meter, index);
		for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
			struct overrun usage = ledger_usage(state, meter, budget, limit);
			if (!usage.value)
				continue;
			json_t *out = append_object(budgets);
			put_text(out, "name", budget->name);
			put_text(out, "limit", limit_key(limit));
			put_number(out, "limit_value", usage.value);
			put_number(out, "used", usage.used);
			put_text(out, "on_exceed", on_exceed_key(usage.on_exceed));
		}
	}
}

static json_t *host_entry(json_t *hosts, const struct state *state, const struct sandbox *sandbox,
                          const char *name) {
	json_t *host = json_object_get(hosts, name);
	if (host)
		return host;
	const struct meter *meter = meter_find(state, sandbox, name);
	host = put_object(hosts, name);
	put_text(host, "host", name);
	put_number(host, "bytes_out", 0);
	put_number(host, "bytes_in", 0);
	put_number(host, "window_bytes",
	           meter ? meter_sent(meter, LIMIT_BYTES_PER_MINUTE, state->now_ms) : 0);
	if (meter) {
		put_text(host, "meter", meter->name);
		put_number(host, "overhead_window_bytes",
		           history_sum(&meter->accounts[ACCOUNT_OVERHEAD].spent, LIMIT_BYTES_PER_MINUTE,
		                       state->now_ms));
		put_budgets(host, state, meter);
	}
	return host;
}

static void add_bytes(json_t *host, const struct host_stats *stats) {
	put_number(host, "bytes_out", get_number(host, "bytes_out") + stats->bytes_out + stats->open_out);
	put_number(host, "bytes_in", get_number(host, "bytes_in") + stats->bytes_in + stats->open_in);
}

static bool is_wanted(const json_t *hosts, struct page_place place, size_t most, const char *name) {
	return page_has_host(place, name) && (json_object_size(hosts) < most || json_object_get(hosts, name));
}

static void put_hosts(json_t *list, const struct state *state, struct page_place place, size_t most) {
	AUTO_JSON json_t *hosts = must(json_object());
	const struct sandbox *sandbox = place.sandbox;
	const struct meter *meter;
	HASH_EACH(stats, sandbox->stats_by_host)
		if (is_wanted(hosts, place, most, stats->host))
			add_bytes(host_entry(hosts, state, sandbox, stats->host), stats);
	TAILQ_FOREACH(meter, &sandbox->meters, link) {
		if (*meter->host == '+' || meter->retired || meter->granted ||
		    !is_wanted(hosts, place, most, meter->host))
			continue;
		json_t *host = host_entry(hosts, state, sandbox, meter->host);
		uint64_t window = meter_sent(meter, LIMIT_BYTES_PER_MINUTE, state->now_ms);
		if (meter->of_requests)
			put_number(host, "request_window_bytes", window);
		if (meter->of_requests && !json_object_get(host, "meter"))
			put_number(host, "window_bytes", window);
	}
	const char *name;
	json_t *host;
	json_object_foreach(hosts, name, host)
		json_array_append(list, host);
}

static void put_refusals(json_t *out, const uint64_t *counts) {
	json_t *refusals = put_object(out, "refusals");
	for (enum reason reason = 0; reason < REASON_COUNT; reason++)
		if (counts[reason])
			put_number(refusals, reason_code(reason), counts[reason]);
}

static void put_policy(json_t *out, const struct core *core, const struct sandbox_config *config) {
	json_t *names = put_array(out, "policy");
	EACH(name, config->policy_names, config->policy_name_count)
		json_array_append_new(names, json_text(*name));
	if (!config->policy_name_count)
		EACH(file, config->policy->files, config->policy->file_count)
			json_array_append_new(names, json_text(file->path));
	if (config->attached)
		put_text(out, "policy_stale",
		         get_text(json_object_get(core->saver.attachments, config->name), "stale"));
	if (config->container)
		put_text(out, "container",
		         get_text(json_object_get(json_object_get(core->saver.attachments, config->name),
		                                  "container"),
		                  "id"));
	json_t *deny = config->deny ? put_array(out, "deny") : NULL;
	for (size_t i = 0; deny_item(config->deny, i); i++)
		json_array_append_new(deny, json_text(deny_item(config->deny, i)));
}

json_t *status_of_sandbox(const struct core *core, struct page_place place, size_t most_hosts) {
	static const char *const states[2][2] = { { "active", "quarantined" }, { "connected", "cut" } };
	const struct sandbox *sandbox = place.sandbox;
	const struct sandbox_config *config = sandbox->config;
	json_t *out = must(json_object());
	put_text(out, "name", sandbox->name);
	put_text(out, "alias", sandbox_alias(sandbox));
	put_text(out, "pool", config && config->pool ? config->pool->name : NULL);
	put_text(out, "mode", config && config->audit ? "audit" : NULL);
	bool closed = sandbox_is_closed(config), contained = sandbox->containment.active;
	put_text(out, "state", closed && !contained ? "closed" : states[sandbox_is_node(sandbox)][contained]);
	put_text(out, "policy_fault", closed ? config->policy->fault : NULL);
	put_containment(out, &sandbox->containment);
	if (core->state.now_ms < sandbox->throttled_until_ms)
		json_object_set_new(out, "throttled", json_true());
	if (sandbox->node && !sandbox_is_node(sandbox))
		put_text(out, "node", sandbox->node->name);
	if (!sandbox_is_node(sandbox) && sandbox->node && sandbox->node->containment.active)
		json_object_set_new(out, "node_cut", json_true());
	json_t *addresses = put_array(out, "addresses");
	if (config) {
		put_policy(out, core, config);
		put_text(out, "interface", config->interface.name);
		EACH(address, config->addresses, config->address_count)
			json_array_append_new(addresses, json_string(address_text(address).text));
		EACH(subnet, config->subnets, config->subnet_count)
			json_array_append_new(addresses, json_string(range_text(subnet).text));
	}
	if (config ? config->attached : !sandbox->requests)
		json_object_set_new(out, config ? "attached" : "absent", json_true());
	if (sandbox_is_node(sandbox) && is_on_shared_link(config))
		json_object_set_new(out, "shared", json_true());
	if (sandbox_is_node(sandbox) && cluster_lacks_label(&core->saver, sandbox->name))
		put_text(out, "missing_label", core->config->cluster->node_label);
	grants_append(put_array(out, "grants"), &core->state, sandbox);
	put_number(out, "flows", sandbox->open_count);
	put_hosts(put_array(out, "hosts"), &core->state, place, most_hosts);
	put_refusals(out, sandbox->refusals);
	json_object_set_new(out, "steps", json_deep_copy(cluster_steps(&core->saver, sandbox->name)));
	return out;
}

void status_put_counters(json_t *out, struct core *core) {
	static const char *const in_kernel[] = { "invalid_packets", "odd_tcp_options", "rate_limited",
		                                 "chatter" };
	const struct state *state = &core->state;
	const struct conntrack_usage usage = conntrack_usage(&core->enforcer.conntrack);
	json_t *counters = put_object(out, "counters");
	put_number(counters, "packet_malformed", state->refusals[REASON_PACKET_MALFORMED]);
	put_number(counters, "source_unknown", state->refusals[REASON_SOURCE_UNKNOWN]);
	EACH(name, in_kernel, COUNT(in_kernel))
		put_number(counters, *name, nft_counted_packets(&core->enforcer.nft, *name));
	put_number(counters, "queue_overflows",
	           core->enforcer.judge_queue.overflows + core->enforcer.lease_queue.overflows);
	put_number(counters, "queue_drops",
	           core->enforcer.judge_queue.drops + core->enforcer.lease_queue.drops);
	put_number(counters, "events_dropped", event_log_dropped(&core->log));
	put_number(counters, "events_suppressed", state->events_suppressed);
	put_number(counters, "rules_restored", core->enforcer.rules.restored);
	put_number(counters, "store_errors", core->saver.errors);
	put_number(counters, "conntrack_count", usage.count);
	put_number(counters, "conntrack_max", usage.max);
	put_number(counters, "conntrack_drops", usage.drops);
	put_number(counters, "conntrack_overflows", core->enforcer.conntrack.overflows);
	put_refusals(out, state->refusals);
}

/* Sandboxes tend to come in runs with one policy, and a large one takes a while to add up. */
struct last_bound {
	const struct sandbox_config *of;
	struct bound bound;
};

static void put_bound(json_t *out, const struct config *config, const struct sandbox *sandbox,
                      struct last_bound *last) {
	const struct granted granted = grants_for_bound(sandbox);
	if (granted.count || !last->of || !bounds_are_alike(last->of, sandbox->config))
		*last = (struct last_bound){ granted.count ? NULL : sandbox->config,
			                     bound_with_grants(config, sandbox->config, granted, NULL,
			                                       DAY_MS) };
	free(granted.items);
	json_t *bound = put_object(out, "bound");
	json_object_set_new(bound, "bytes_per_day",
	                    last->bound.reason ? json_null()
	                                       : json_integer((json_int_t)bound_bytes(last->bound)));
	put_text(bound, "reason", last->bound.reason);
}

static void read_afresh(struct core *core, struct sandbox *sandbox, size_t *reads) {
	for (struct flow *flow = TAILQ_FIRST(&sandbox->open); flow && *reads < FLOWS_READ_AFRESH;
	     flow = TAILQ_NEXT(flow, of_sandbox), ++*reads)
		if (flow->stats)
			tracking_count(&core->enforcer, flow);
	leases_read(&core->state, sandbox);
}

static json_t *entry_at(struct core *core, struct page_place place, struct last_bound *last) {
	json_t *entry = place.part ? must(json_object()) : status_of_sandbox(core, place, SIZE_MAX);
	if (place.part)
		put_hosts(put_array(entry, "more_hosts"), &core->state, place, SIZE_MAX);
	else if (place.sandbox->config)
		put_bound(entry, config_of(&core->state, place.sandbox), place.sandbox, last);
	return entry;
}

json_t *status_of(struct core *core, struct page_place place, unsigned extent) {
	json_t *out = must(json_object()), *sandboxes = put_array(out, "sandboxes"),
	       *nodes = put_array(out, "nodes");
	bool first_page = !place.part && (place.sandbox == core->state.sandboxes || extent & STATUS_ALONE);
	bool afresh = first_page || HASH_COUNT(core->state.flows) <= MANY_FLOWS;
	size_t reads = 0, effort = 0;
	struct last_bound last = { 0 };
	char next[PAGE_PLACE_SIZE];
	for (bool fits = true; place.sandbox && (fits || !(extent & STATUS_PAGE));) {
		struct sandbox *sandbox = place.sandbox;
		place.parts = extent & STATUS_PAGE ? place.parts : 1;
		if (afresh && !place.part)
			read_afresh(core, sandbox, &reads);
		if (extent & STATUS_ALONE || sandbox_is_known(sandbox))
			json_array_append_new(sandbox_is_node(sandbox) ? nodes : sandboxes,
			                      entry_at(core, place, &last));
		fits = page_advance(&place, &effort);
		if (extent & STATUS_ALONE && place.sandbox != sandbox)
			place.sandbox = NULL;
	}
	page_place_write(place, next);
	put_text(out, "next", next);
	if (first_page && core->config->pool_count)
		json_object_set_new(out, "pools", pools_status(core));
	status_put_counters(out, core);
	put_text(out, "store_fault", core->saver.fault);
	return out;
}
