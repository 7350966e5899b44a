/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What the metrics say. Every label comes from the configuration, a policy or this program. In particular
 * `host` is the policy's entry, such as a wildcard, and never the name that a sandbox asked for.
 */
#include "daemon/exposition.h"

#include "control/event_ring.h"
#include "core/pools.h"
#include "core/status.h"
#include "judge/flows.h"
#include "judge/host_stats.h"

enum family {
	BUILD,
	QUARANTINED,
	CUT,
	CLOSED,
	CONNECTIONS,
	SENT,
	RECEIVED,
	BUDGET_USED,
	BUDGET_LIMIT,
	POOL_USED,
	POOL_LIMIT,
	POOL_QUARANTINED,
	POOL_CUT_OFF,
	POOL_PART,
	POOL_SILENT,
	SANDBOX_REFUSALS,
	REFUSALS,
	EVENTS,
	ANOMALIES,
	CONNTRACK,
	CONNTRACK_LIMIT,
	STORE_FAILING,
	FAMILY_COUNT
};

static const struct {
	const char *name, *help;
} families[FAMILY_COUNT] = {
	[BUILD] = { "egwd_build_info", "The running version." },
	[QUARANTINED] = { "egwd_sandbox_quarantined", "1 while the sandbox is quarantined." },
	[CUT] = { "egwd_node_cut", "1 while the node is cut off." },
	[CLOSED] = { "egwd_policy_faulty", "1 while a fault in its policy closes the sandbox or node." },
	[CONNECTIONS] = { "egwd_open_connections", "Connections that are open now." },
	[SENT] = { "egwd_sent_bytes_total", "Bytes sent, with headers." },
	[RECEIVED] = { "egwd_received_bytes_total", "Bytes received, with headers." },
	[BUDGET_USED] = { "egwd_budget_used", "How much of a limit is used, in that limit's unit." },
	[BUDGET_LIMIT] = { "egwd_budget_limit", "The limit as it applies." },
	[POOL_USED] = { "egwd_pool_used", "How much of a pool's limit is used, on all control nodes." },
	[POOL_LIMIT] = { "egwd_pool_limit", "The lowest limit that a control node gives the pool." },
	[POOL_QUARANTINED] = { "egwd_pool_quarantined", "1 while the pool is quarantined." },
	[POOL_CUT_OFF] = { "egwd_pool_cut_off",
	                   "1 while this control node gets no more of the pool's credit." },
	[POOL_PART] = { "egwd_pool_part_used", "How much of a pool's limit one control node has used." },
	[POOL_SILENT] = { "egwd_pool_part_silent", "1 while a control node of the pool is not heard from." },
	[SANDBOX_REFUSALS] = { "egwd_sandbox_refusals_total", "Refusals for one sandbox or node." },
	[REFUSALS] = { "egwd_refusals_total", "All refusals, those of unknown sources included." },
	[EVENTS] = { "egwd_events_total", "Events that call for attention." },
	[ANOMALIES] = { "egwd_anomalies_total", "Packets dropped unjudged, events lost, and other faults." },
	[CONNTRACK] = { "egwd_conntrack_entries", "Entries in the kernel's connection table." },
	[CONNTRACK_LIMIT] = { "egwd_conntrack_entries_limit", "The size of the kernel's connection table." },
	[STORE_FAILING] = { "egwd_store_failing", "1 while state cannot be saved." },
};

/* For each family, a map from the text of its labels to a value. */
struct samples {
	json_t *of[FAMILY_COUNT];
};

#define LABELS(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* `labels` has names and values by turns. */
static char *labels_text(const char *const *labels) {
	size_t size = 1;
	for (const char *const *label = labels; label && *label; label++)
		size += 2 * strlen(*label) + 3;
	char *text = must_alloc(size), *to = text;
	for (const char *const *label = labels; label && *label; label += 2) {
		to = stpcpy(stpcpy(stpcpy(to, label == labels ? "{" : ","), label[0]), "=\"");
		for (const char *at = label[1]; *at; at++) {
			if (*at == '\\' || *at == '"' || *at == '\n')
				*to++ = '\\';
			*to++ = (char)(*at == '\n' ? 'n' : *at);
		}
		to = stpcpy(to, label[2] ? "\"" : "\"}");
	}
	return text;
}

static void add(struct samples *samples, enum family family, const char *const *labels, uint64_t value) {
	AUTO_FREE char *key = labels_text(labels);
	put_number(samples->of[family], key, get_number(samples->of[family], key) + value);
}

/* Several meters can stand under one label; the fullest speaks for them. */
static void raise_to(struct samples *samples, enum family family, const char *const *labels, uint64_t value) {
	AUTO_FREE char *key = labels_text(labels);
	put_number(samples->of[family], key, MAX(get_number(samples->of[family], key), value));
}

static void add_traffic(struct samples *samples, struct page_place place, const struct host_stats *stats) {
	const char *host = policy_meter_name(place.sandbox->config->policy, stats->host);
	const char *const *labels = LABELS("sandbox", place.sandbox->name, "host", host);
	if (!page_has_host(place, host))
		return;
	add(samples, SENT, labels, stats->bytes_out + stats->open_out);
	add(samples, RECEIVED, labels, stats->bytes_in + stats->open_in);
}

/* `told` has a bit for each budget that is the same for all its hosts, once a meter has spoken for that. */
static void add_budgets(struct samples *samples, const struct state *state, struct page_place place,
                        const struct meter *meter, uint64_t *told) {
	const struct sandbox *sandbox = meter->sandbox;
	EACH_BIT(index, meter->retired ? 0 : meter->budgets & ~*told) {
		const struct budget *budget = meter_budget(state, meter, index);
		const char *host = budget->scope == SCOPE_SANDBOX || budget_is_of_group(budget)
		                           ? ""
		                           : policy_meter_name(sandbox->config->policy, meter->host);
		*told |= (uint64_t)(!*host && !meter->granted) << index;
		if (!page_has_host(place, host))
			continue;
		for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
			struct overrun usage = ledger_usage(state, meter, budget, limit);
			if (!usage.value)
				continue;
			const char *const *labels = LABELS("sandbox", sandbox->name, "host", host, "budget",
			                                   budget->name, "limit", limit_key(limit), "layer",
			                                   meter->of_requests ? "requests" : "packets");
			raise_to(samples, BUDGET_USED, labels, usage.used);
			raise_to(samples, BUDGET_LIMIT, labels, usage.value);
		}
	}
}

static void add_hosts(struct samples *samples, const struct state *state, struct page_place place) {
	const struct meter *meter;
	uint64_t told[2] = { 0 };
	HASH_EACH(stats, place.sandbox->stats_by_host)
		add_traffic(samples, place, stats);
	TAILQ_FOREACH(meter, &place.sandbox->meters, link)
		add_budgets(samples, state, place, meter, &told[meter->of_requests]);
}

static void add_sandbox(struct samples *samples, const struct sandbox *sandbox) {
	bool node = sandbox_is_node(sandbox);
	if (sandbox->config || sandbox->containment.active)
		add(samples, node ? CUT : QUARANTINED, LABELS(node ? "node" : "sandbox", sandbox->name),
		    sandbox->containment.active);
	if (!sandbox->config)
		return;
	add(samples, CONNECTIONS, LABELS("sandbox", sandbox->name), sandbox->open_count);
	if (sandbox_is_closed(sandbox->config))
		add(samples, CLOSED, LABELS("sandbox", sandbox->name), 1);
	for (enum reason reason = REASON_NONE + 1; reason < REASON_COUNT; reason++)
		if (sandbox->refusals[reason])
			add(samples, SANDBOX_REFUSALS,
			    LABELS("sandbox", sandbox->name, "reason", reason_code(reason)),
			    sandbox->refusals[reason]);
}

static void add_pool(struct samples *samples, const json_t *pool) {
	const char *name = get_text(pool, "name");
	json_t *control_nodes = json_object_get(pool, "control_nodes");
	add(samples, POOL_QUARANTINED, LABELS("pool", name), *get_text(pool, "by") != '\0');
	add(samples, POOL_CUT_OFF, LABELS("pool", name), *get_text(pool, "fault") != '\0');
	JSON_EACH(part, control_nodes)
		raise_to(samples, POOL_SILENT, LABELS("pool", name, "control_node", get_text(part, "name")),
		         json_object_get(part, "silent_seconds") != NULL);
	JSON_EACH(budget, json_object_get(pool, "budgets")) {
		const char *limit = get_text(budget, "limit");
		add(samples, POOL_USED, LABELS("pool", name, "limit", limit), get_number(budget, "used"));
		add(samples, POOL_LIMIT, LABELS("pool", name, "limit", limit),
		    get_number(budget, "limit_value"));
		JSON_EACH(part, control_nodes)
			add(samples, POOL_PART,
			    LABELS("pool", name, "control_node", get_text(part, "name"), "limit", limit),
			    get_number(json_object_get(part, "used"), limit));
	}
}

static void add_daemon(struct samples *samples, struct core *core) {
	static const char *const events[] = { "budget_warning", "throttle", "finding",    "quarantine",
		                              "tripwire",       "cut",      "hook_failed" };
	add(samples, BUILD, LABELS("version", EGWD_VERSION), 1);
	add(samples, STORE_FAILING, NULL, core->saver.fault != NULL);
	for (enum reason reason = REASON_NONE + 1; reason < REASON_COUNT; reason++)
		add(samples, REFUSALS, LABELS("reason", reason_code(reason)), core->state.refusals[reason]);
	EACH(event, events, COUNT(events))
		add(samples, EVENTS, LABELS("event", *event), event_ring_count(core->log.ring, *event));

	AUTO_JSON json_t *status = must(json_object());
	status_put_counters(status, core);
	json_t *counters = json_object_get(status, "counters"), *count;
	const char *name;
	json_object_foreach(counters, name, count) {
		uint64_t value = (uint64_t)json_integer_value(count);
		if (strcmp(name, "conntrack_count") == 0)
			add(samples, CONNTRACK, NULL, value);
		else if (strcmp(name, "conntrack_max") == 0)
			add(samples, CONNTRACK_LIMIT, NULL, value);
		else
			add(samples, ANOMALIES, LABELS("kind", name), value);
	}
}

static json_t *family_text(enum family family, json_t *samples, bool with_heading) {
	const char *name = families[family].name, *labels;
	AUTO_FREE char *text = NULL;
	size_t size;
	FILE *to = must(open_memstream(&text, &size));
	json_t *value;
	if (with_heading)
		fprintf(to, "# HELP %s %s\n# TYPE %s %s\n", name, families[family].help, name,
		        strstr(name, "_total") ? "counter" : "gauge");
	json_object_foreach(samples, labels, value)
		fprintf(to, "%s%s %" JSON_INTEGER_FORMAT "\n", name, labels, json_integer_value(value));
	fclose(to);
	return json_text(text);
}

json_t *exposition_part(struct core *core, char from[static PAGE_PLACE_SIZE]) {
	struct samples samples;
	bool first = !*from;
	for (enum family family = 0; family < FAMILY_COUNT; family++)
		samples.of[family] = must(json_object());
	AUTO_JSON json_t *pools = first ? pools_status(core) : NULL;
	if (first)
		add_daemon(&samples, core);
	JSON_EACH(pool, pools)
		add_pool(&samples, pool);
	struct page_place place =
		first ? page_place_of(core->state.sandboxes) : page_place_read(&core->state, from);
	size_t effort = 0;
	for (bool fits = place.sandbox; fits; fits = page_advance(&place, &effort)) {
		if (!place.part)
			add_sandbox(&samples, place.sandbox);
		if (place.sandbox->config)
			add_hosts(&samples, &core->state, place);
	}
	page_place_write(place, from);
	json_t *texts = must(json_array());
	for (enum family family = 0; family < FAMILY_COUNT; family++) {
		json_array_append_new(texts, family_text(family, samples.of[family], first));
		json_decref(samples.of[family]);
	}
	return texts;
}
