/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Reads the evidence from the store, so that it works whether or not the daemon does. */
#include "cli/client.h"
#include "cli/show.h"
#include "store/store.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define LINES_SHOWN 10

static struct words time_text(double unix_seconds, bool with_date) {
	struct words out = { "" };
	struct tm parts;
	time_t when = (time_t)unix_seconds;
	if (gmtime_r(&when, &parts))
		strftime(out.text, sizeof out.text, with_date ? "%Y-%m-%d %H:%M:%S UTC" : "%H:%M:%S", &parts);
	return out;
}

static void show_title(const char *title) {
	putchar('\n');
	show(BOLD, "%s", title);
	putchar('\n');
}

static void show_transfers(const json_t *evidence, bool node) {
	const json_t *transfers = json_object_get(evidence, "transfers");
	uint64_t more = get_number(evidence, "transfers_left_out") +
	                less_or_zero(json_array_size(transfers), LINES_SHOWN);
	show_title(json_array_size(transfers) ? "what left, at most (with headers and dropped packets)"
	                                      : "no connection had been let through");
	for (size_t i = 0; i < MIN(json_array_size(transfers), LINES_SHOWN); i++) {
		const json_t *transfer = json_array_get(transfers, i);
		uint64_t connections = get_number(transfer, "connections");
		show(PLAIN, "  %10s to %s (%s) in %" PRIu64 " connection%s; %s came back",
		     size_text(get_number(transfer, "bytes_out")).text, get_text(transfer, "host"),
		     get_text(transfer, "address"), connections, connections == 1 ? "" : "s",
		     size_text(get_number(transfer, "bytes_in")).text);
		if (node && *get_text(transfer, "sandbox"))
			show(PLAIN, "; as %s", get_text(transfer, "sandbox"));
		putchar('\n');
	}
	if (more)
		printf("  and %" PRIu64 " more, which sent less\n", more);
	JSON_EACH(host, json_object_get(json_object_get(evidence, "status"), "hosts"))
		if (strcmp(get_text(host, "host"), get_text(json_object_get(evidence, "cause"), "host")) ==
		            0 &&
		    get_number(host, "window_bytes")) {
			show(PLAIN, "  In the last minute, the budget let %s through to %s.",
			     size_text(get_number(host, "window_bytes")).text, get_text(host, "host"));
			putchar('\n');
		}
}

static void show_recent(const char *title, const json_t *events, bool node) {
	if (json_array_size(events))
		show_title(title);
	for (size_t i = 0; i < MIN(json_array_size(events), LINES_SHOWN); i++) {
		const json_t *event = json_array_get(events, i);
		const char *host = get_text(event, "host");
		show(PLAIN, "  %s  ", time_text(json_number_value(json_object_get(event, "ts")), false).text);
		if (strcmp(get_text(event, "event"), "dns") == 0)
			show(PLAIN, "lookup of %s", host);
		else
			show(PLAIN, "%s to %s%s%s port %" PRIu64, get_text(event, "protocol"), host,
			     *host ? " at " : "", get_text(event, "address"), get_number(event, "port"));
		if (node && *get_text(event, "sandbox"))
			show(PLAIN, " as %s", get_text(event, "sandbox"));
		if (*get_text(event, "reason"))
			show(WARY, ": %s", get_text(event, "reason"));
		putchar('\n');
	}
}

static void show_advice(const json_t *cause, const char *name, bool node) {
	const char *host = get_text(cause, "host");
	show_title("what to do next");
	if (strcmp(get_text(cause, "reason_code"), "credential_probe") == 0)
		puts("  Something on the node used its Kubernetes credential as no kubelet does. Treat the "
		     "node "
		     "as\n  compromised: keep it cut, save its disk, and replace its credentials and the "
		     "join "
		     "token.");
	else if (strcmp(get_text(cause, "by"), "tripwire") == 0)
		puts("  Something on the node itself, outside any sandbox, made that attempt. Unless you "
		     "know what,\n"
		     "  treat the node as compromised: keep it cut, save its disk, and replace its "
		     "credentials.\n"
		     "  If it was the node's own honest work, allow it under `policy`, `udp` or "
		     "`control_ports`.");
	else if (strcmp(get_text(cause, "reason_code"), "egress_budget_exceeded") == 0)
		puts("  If the work was honest, raise the budget and run `egwd reload`.\n"
		     "  If not, assume that the bytes above held whatever the sandbox could read, and "
		     "replace its secrets.");
	if (strcmp(get_text(cause, "by"), "tripwire") != 0 && *host) {
		show(PLAIN, "  egwd does not see inside TLS: only %s can tell what it received.", host);
		putchar('\n');
	}
	if (!node && *get_text(cause, "node")) {
		show(PLAIN, "  If it may have escaped to its node: egwd cut %s", get_text(cause, "node"));
		putchar('\n');
	}
	show(PLAIN, "  To lift it: egwd %s %s --reason TEXT", node ? "restore" : "release", name);
	putchar('\n');
}

static void show_evidence(const json_t *all, const char *name, bool in_force) {
	const json_t *evidence = json_array_get(all, 0), *cause = json_object_get(evidence, "cause");
	const json_t *policy = json_object_get(evidence, "policy");
	bool node = strcmp(get_text(cause, "event"), "cut") == 0;
	uint64_t since = get_number(cause, "since");
	show(BAD, "%s %s was %s", node ? "node" : "sandbox", name, node ? "cut off" : "quarantined");
	if (!node && *get_text(cause, "node"))
		show(PLAIN, " on %s", get_text(cause, "node"));
	show(PLAIN, " at %s (%s)", time_text((double)since, true).text, age_text(since).text);
	putchar('\n');
	show_field("now", "%s", in_force ? "still in force" : "lifted");
	show_field("by", "%s", get_text(cause, "by"));
	show_field("why", "%s", get_text(cause, "reason"));
	JSON_EACH(file, json_object_get(policy, "files"))
		show_field("policy", "%s", get_text(file, "path"));
	if (json_array_size(json_object_get(policy, "files")))
		show_field("policy sha256", "%s", get_text(policy, "sha256"));
	show_field("live policy", "%s", json_object_get(evidence, "live_policy") ? "saved, in --json" : "");
	if (json_array_size(all) > 1)
		show_field("earlier", "%zu more, in --json", json_array_size(all) - 1);
	show_transfers(evidence, node);
	if (in_force)
		show_advice(cause, name, node);
	show_recent("last refusals", json_object_get(evidence, "refusals"), node);
	show_recent("last connections", json_object_get(evidence, "flows"), node);
	show_recent("last lookups", json_object_get(evidence, "lookups"), node);
}

struct dossier {
	const char *name;
	json_t *evidence;
	bool in_force;
};

static bool take_evidence(json_t *row, void *context) {
	return json_array_append(((struct dossier *)context)->evidence, json_array_get(row, 2)) == 0;
}

/* Rows come newest first, so that a retried step's last word is the one that stays. */
static bool take_live_policy(json_t *row, void *context) {
	const json_t *saved = json_array_get(row, 2);
	JSON_EACH(evidence, ((struct dossier *)context)->evidence)
		if (get_number(json_object_get(evidence, "cause"), "since") == get_number(saved, "since") &&
		    !json_object_get(evidence, "live_policy"))
			json_object_set(evidence, "live_policy", json_object_get(saved, "policy"));
	return true;
}

static bool take_sandbox(json_t *row, void *context) {
	struct dossier *dossier = context;
	const char *name = json_string_value(json_array_get(row, 1));
	dossier->in_force |=
		name && strcmp(name, dossier->name) == 0 && json_is_object(json_array_get(row, 3));
	return true;
}

int command_report(const struct arguments *arguments) {
	struct config *paths = load_paths(arguments);
	if (!paths)
		return EXIT_USAGE;
	AUTO_JSON json_t *evidence = must(json_array());
	struct dossier dossier = { .name = arguments->operands[0], .evidence = evidence };
	AUTO_FREE char *fault = NULL;
	struct store *store = store_open_reader(paths->state_dir, &fault);
	if (store)
		fault = store_read_evidence(store, dossier.name, take_evidence, &dossier);
	AUTO_FREE char *live_policy = must_format("%s" EVIDENCE_OF_LIVE_POLICY, dossier.name);
	if (store && !fault)
		fault = store_read_evidence(store, live_policy, take_live_policy, &dossier);
	if (store && !fault)
		fault = store_read(store, TABLE_SANDBOXES, take_sandbox, &dossier);
	store_close(store);
	config_free(paths);
	if (fault)
		return fail("%s", fault);
	if (!json_array_size(evidence))
		return fail("there is no evidence about \"%s\": it has not been quarantined or cut\n"
		            "  fix: if its node was cut, ask about the node; `egwd status` lists the names",
		            dossier.name);
	if (arguments->json) {
		AUTO_JSON json_t *out = json_pack("{sosbsO}", "name", json_text(dossier.name), "in_force",
		                                  dossier.in_force, "evidence", evidence);
		show_json(out);
	} else {
		show_evidence(evidence, dossier.name, dossier.in_force);
	}
	return EXIT_SUCCESS;
}
