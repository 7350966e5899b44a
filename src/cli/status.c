/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/client.h"
#include "cli/docker.h"
#include "cli/events.h"
#include "cli/grant.h"
#include "cli/pools.h"
#include "policy/bound.h"
#include "policy/report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void show_budget(const json_t *budget) {
	show(PLAIN, "    %s: ", get_text(budget, "limit"));
	show(usage_style(budget), "%s", usage_text(budget).text);
	show(PLAIN, " (%s, then %s)", get_text(budget, "name"), get_text(budget, "on_exceed"));
	putchar('\n');
}

static void show_counts(const char *label, json_t *counts) {
	const char *name, *separator = ": ";
	json_t *count;
	json_object_foreach(counts, name, count) {
		if (!json_integer_value(count))
			continue;
		if (*separator == ':')
			show(BOLD, "  %s", label);
		show(PLAIN, "%s%" JSON_INTEGER_FORMAT " %s", separator, json_integer_value(count), name);
		separator = ", ";
	}
	if (*separator == ',')
		putchar('\n');
}

static void show_heading(const json_t *entry, const char *kind) {
	const char *separator = " (";
	show(BOLD, "%s: %s", kind, get_text(entry, "name"));
	JSON_EACH(address, json_object_get(entry, "addresses")) {
		show(PLAIN, "%s%s", separator, json_string_value(address));
		separator = ", ";
	}
	puts(*separator == ',' ? ")" : "");
}

static void show_step(const json_t *step) {
	const char *state = get_text(step, "state"), *target = get_text(step, "target");
	show(BOLD, "  step");
	show(PLAIN, ": %s%s%s: ", get_text(step, "step"), *target ? " " : "", target);
	show(strcmp(state, "pending") == 0 ? WARY : PLAIN, "%s", state);
	if (*get_text(step, "note"))
		show(PLAIN, " (%s)", get_text(step, "note"));
	putchar('\n');
	show_field("cannot be undone", "%s", get_text(step, "lasting"));
}

static void show_cluster(const json_t *cluster) {
	const char *part;
	json_t *fault;
	if (!cluster)
		return;
	show(BOLD, "cluster");
	putchar('\n');
	show_field("state", "%s", get_text(cluster, "state"));
	show_field("exempted addresses", "%zu", json_array_size(json_object_get(cluster, "exempt")));
	json_object_foreach(json_object_get(cluster, "faults"), part, fault)
		show_field("fault", "%s: %s", part, json_is_string(fault) ? json_string_value(fault) : "");
	putchar('\n');
}

static void show_bound(const json_t *bound, bool node) {
	if (*get_text(bound, "reason"))
		show_field("bound", "none, since %s", get_text(bound, "reason"));
	else if (bound)
		show_field("bound", "at most %s a day%s", bound_text(get_number(bound, "bytes_per_day")).text,
		           node ? ", besides its sandboxes'" : "");
}

static void show_list(const char *label, json_t *texts) {
	AUTO_FREE char *list = NULL;
	JSON_EACH(text, texts)
		list_word(&list, json_string_value(text) ?: "");
	show_field(label, "%s", list ?: "");
}

static void show_entry(const json_t *entry, bool node) {
	uint64_t since = get_number(entry, "since");
	const char *fault = get_text(entry, "policy_fault");
	show_heading(entry, node ? "node" : "sandbox");
	show(BOLD, "  state");
	show(PLAIN, ": ");
	show(since || *fault ? BAD : GOOD, "%s", get_text(entry, "state"));
	if (since)
		show(PLAIN, " %s, by %s", age_text(since).text, get_text(entry, "by"));
	if (!since && json_object_get(entry, "throttled"))
		show(WARY, ", throttled");
	puts(json_object_get(entry, "absent") ? " (no longer configured)" : "");
	show_field("alias", "%s", get_text(entry, "alias"));
	show_field("mode", "%s", *get_text(entry, "mode") ? "audit, so refusals are only reported" : "");
	show_field("reason", "%s", get_text(entry, "reason"));
	if (strcmp(get_text(entry, "reason_code"), "pool_quarantined") == 0 && *get_text(entry, "pool"))
		show_field("to lift", "egwd release --pool %s", get_text(entry, "pool"));
	else if (since)
		show_field("to lift", "egwd %s %s", node ? "restore" : "release", get_text(entry, "name"));
	show_list("policy", json_object_get(entry, "policy"));
	show_field("pool", "%s", get_text(entry, "pool"));
	show_list("deny", json_object_get(entry, "deny"));
	show_field("policy not reloaded", "%s", get_text(entry, "policy_stale"));
	show_field("policy fault", "%s", fault);
	show_field("container", "%.12s", get_text(entry, "container"));
	if (*fault && json_object_get(entry, "container"))
		show_field("to open",
		           "make or mend that policy, or run it again with --label egwd.policy=NAME");
	else if (*fault)
		show_field("to open", "mend the policy, then egwd reload%s",
		           json_object_get(entry, "attached") ? " or egwd attach --replace" : "");
	JSON_EACH(step, json_object_get(entry, "steps"))
		show_step(step);
	if (*get_text(entry, "node"))
		show_field("node", "%s%s", get_text(entry, "node"),
		           json_object_get(entry, "node_cut") ? ", which is cut off" : "");
	else
		show_field("interface", "%s", get_text(entry, "interface"));
	if (json_object_get(entry, "shared"))
		show_field("link", "shared, so root on the node can go round egwd by taking another address");
	if (*get_text(entry, "missing_label"))
		show_field("unlabelled",
		           "it may reach only its control ports until: kubectl label node %s %s",
		           get_text(entry, "name"), get_text(entry, "missing_label"));
	show_bound(json_object_get(entry, "bound"), node);
	show_grants(json_object_get(entry, "grants"));
	if (get_number(entry, "flows"))
		show_field("open connections", "%" PRIu64, get_number(entry, "flows"));
	JSON_EACH(host, json_object_get(entry, "hosts")) {
		show_field(get_text(host, "host"), "%s sent, %s received",
		           size_text(get_number(host, "bytes_out")).text,
		           size_text(get_number(host, "bytes_in")).text);
		JSON_EACH(budget, json_object_get(host, "budgets"))
			show_budget(budget);
	}
	show_counts("refused", json_object_get(entry, "refusals"));
}

static void show_daemon(json_t *status) {
	json_t *counters = json_object_get(status, "counters");
	show(BOLD, "daemon");
	putchar('\n');
	show_field("cannot save", "%s", get_text(status, "store_fault"));
	show_field("conntrack", "%" PRIu64 " of %" PRIu64 " entries", get_number(counters, "conntrack_count"),
	           get_number(counters, "conntrack_max"));
	json_object_del(counters, "conntrack_count");
	json_object_del(counters, "conntrack_max");
	show_counts("counted", counters);
}

int command_status(const struct arguments *arguments) {
	AUTO_JSON json_t *request = request_new(arguments);
	AUTO_JSON json_t *result = NULL;
	int status = client_ask(arguments, request, &result);
	if (status)
		return status;
	if (arguments->json) {
		show_json(result);
		return EXIT_SUCCESS;
	}
	for (int node = 1; node >= 0; node--)
		JSON_EACH(entry, json_object_get(result, node ? "nodes" : "sandboxes")) {
			show_entry(entry, node);
			if (!arguments->operand_count)
				putchar('\n');
		}
	if (!arguments->operand_count) {
		JSON_EACH(pool, json_object_get(result, "pools")) {
			show_pool(pool);
			putchar('\n');
		}
		show_cluster(json_object_get(result, "cluster"));
		show_docker(json_object_get(result, "docker"));
		show_daemon(result);
	}
	return EXIT_SUCCESS;
}
