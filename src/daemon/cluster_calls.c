/* SPDX-License-Identifier: GPL-2.0-or-later */
/* `egwd cluster` asks what is in force, leaves its progress here, and reports trips. */
#include "daemon/cluster.h"
#include "daemon/enact.h"
#include "daemon/output.h"
#include "judge/containment.h"
#include "policy/cluster.h"

#define RECORD_PREFIX "cluster/"
#define RECORDS (CONFIG_SANDBOXES + CLUSTER_NODES)
#define SILENT_AFTER_MS (10 * SECOND_MS)
#define FINDING_EVERY_MS UINT64_C(100)
#define FINDING_BURST 50

static json_t *record_of(const struct daemon *daemon, const char *name) {
	AUTO_FREE char *key = must_format(RECORD_PREFIX "%s", name);
	return cluster_fact(daemon, key);
}

void cluster_set_record(struct daemon *daemon, const char *name, json_t *record) {
	AUTO_FREE char *key = must_format(RECORD_PREFIX "%s", name);
	cluster_set_fact(daemon, key, record);
}

void cluster_detached(struct daemon *daemon, const char *name) {
	if (!sandbox_named(&daemon->world, name))
		cluster_set_record(daemon, name, NULL);
	else if (!record_of(daemon, name))
		cluster_set_record(daemon, name, must(json_object()));
}

void cluster_confirm(struct call *call, const char *fault) {
	call_finish(call, fault ? EXIT_FAILURE : EXIT_SUCCESS, "%s", fault ? fault : "done");
}

/* When it was contained, or 0. */
static uint64_t contained_since(const struct daemon *daemon, const char *name) {
	const struct sandbox *sandbox = sandbox_named(&daemon->world, name);
	return sandbox && sandbox->containment.active ? sandbox->containment.since : 0;
}

/* A saved policy is large, and only the thread that works on the job needs it. */
static void put_records(json_t *state, const struct daemon *daemon, const char *in_full) {
	json_t *records = put_object(state, "records"), *record;
	const char *key;
	json_object_foreach(daemon->cluster.facts, key, record) {
		if (strncmp(key, RECORD_PREFIX, strlen(RECORD_PREFIX)) != 0)
			continue;
		const char *name = key + strlen(RECORD_PREFIX);
		json_t *copy = must(json_copy(record));
		if (strcmp(name, in_full) != 0)
			json_object_del(copy, "policy");
		json_object_set_new(records, name, copy);
	}
}

static void put_governed(json_t *state, const struct daemon *daemon) {
	json_t *nodes = put_object(state, "nodes"), *contained = put_object(state, "contained"),
	       *attached = put_object(state, "attached"), *unplaced = put_object(state, "unplaced"),
	       *unlabelled = put_object(state, "unlabelled");
	HASH_EACH(sandbox, daemon->world.sandboxes) {
		json_t *stamp =
			json_object_get(json_object_get(daemon->state.attachments, sandbox->name), "cluster");
		if (sandbox_is_node(sandbox))
			json_object_set_new(nodes, sandbox->name, json_true());
		if (sandbox_is_node(sandbox) && cluster_lacks_label(daemon, sandbox->name))
			json_object_set_new(unlabelled, sandbox->name, json_true());
		if (contained_since(daemon, sandbox->name))
			put_number(contained, sandbox->name, sandbox->containment.since);
		if (stamp)
			json_object_set(attached, sandbox->name, stamp);
		if (!sandbox->config && sandbox->requests)
			json_object_set_new(unplaced, sandbox->name, json_true());
	}
}

void serve_cluster_state(struct call *call) {
	struct daemon *daemon = call->daemon;
	const struct cluster_config *cluster = daemon->config->cluster;
	json_t *faults = json_object_get(call->request, "faults");
	if (json_is_object(faults)) {
		json_decref(daemon->cluster.faults);
		daemon->cluster.faults = json_incref(faults);
		daemon->cluster.heard_ms = daemon->world.now_ms;
	}
	if (!cluster) {
		call_finish(call, EXIT_FAILURE, "the daemon's configuration has no `cluster`; reload it");
		return;
	}
	cluster_close_links(daemon);
	json_t *state = must(json_object());
	put_text(state, "bridge", cluster->bridge->interface.name);
	put_text(state, "audit", json_string_value(cluster_fact(daemon, "cluster.audit")));
	json_object_set(state, "exempt", cluster_fact(daemon, "cluster.exempt"));
	json_object_set(state, "lifelines", cluster_fact(daemon, "cluster.lifelines"));
	put_governed(state, daemon);
	put_records(state, daemon, get_text(call->request, "name"));
	call->answer(call, json_pack("{siso}", "status", EXIT_SUCCESS, "result", state));
}

static void note_audit(struct call *call) {
	const char *read_to = get_text(call->request, "audit");
	if (*read_to)
		cluster_set_fact(call->daemon, "cluster.audit", json_string(read_to));
}

/*
 * Merges `set` into a record. With `if_since`, it is refused unless the name is
 * still contained as of that time (0: not at all), so that no step begins after its cause has gone.
 */
void serve_cluster_note(struct call *call) {
	struct daemon *daemon = call->daemon;
	const char *name = get_text(call->request, "name");
	json_t *set = json_object_get(call->request, "set"), *record = record_of(daemon, name);
	json_t *evidence = json_object_get(call->request, "evidence");
	if (json_object_get(call->request, "if_since") &&
	    get_number(call->request, "if_since") != contained_since(daemon, name)) {
		call_finish(call, EXIT_FAILURE, "%.63s was contained or released meanwhile", name);
		return;
	}
	if (strlen(name) >= NAME_SIZE ||
	    (set && !record && json_object_size(daemon->cluster.facts) > RECORDS)) {
		call_finish(call, EXIT_USAGE, "there is no room for a record of %.63s", name);
		return;
	}
	note_audit(call);
	if (json_is_object(set)) {
		record = record ? json_incref(record) : must(json_object());
		json_object_update(record, set);
		cluster_set_record(daemon, name, record);
	}
	if (json_is_object(evidence))
		store_put(daemon->state.store, TABLE_EVIDENCE,
		          json_pack("[ns+o]", name, EVIDENCE_OF_LIVE_POLICY, json_deep_copy(evidence)));
	call_after_saving(call, cluster_confirm);
}

/* The node that the credential names, or else the one that the request came from. */
static struct sandbox *culprit(const struct world *world, const json_t *trip) {
	struct sandbox *named = sandbox_named(world, get_text(trip, "name")), *sender = NULL;
	struct address source;
	if (named && sandbox_is_node(named))
		return named;
	if (address_parse(get_text(trip, "source"), &source))
		sender = sandbox_at(world, &source);
	return sender ? sender->node : NULL;
}

static bool may_report(struct daemon *daemon) {
	uint64_t now_ms = daemon->world.now_ms, *quiet_until_ms = &daemon->cluster.quiet_until_ms;
	if (*quiet_until_ms >= now_ms + FINDING_BURST * FINDING_EVERY_MS) {
		daemon->world.events_suppressed++;
		return false;
	}
	*quiet_until_ms = MAX(*quiet_until_ms, now_ms) + FINDING_EVERY_MS;
	return true;
}

void serve_cluster_trip(struct call *call) {
	struct daemon *daemon = call->daemon;
	struct sandbox *node = culprit(&daemon->world, call->request);
	const char *reason = get_text(call->request, "reason");
	bool already = node && node->containment.active;
	bool cuts = trip_cuts(node);
	if (!already && (cuts || may_report(daemon))) {
		const struct event trip = { EVENT_TRIPWIRE, node, .refusal = REASON_CREDENTIAL_PROBE };
		json_t *event = event_describe(&trip, unix_time());
		put_text(event, "credential", get_text(call->request, "credential"));
		put_text(event, "source", get_text(call->request, "source"));
		put_text(event, "reason", reason);
		output_alert(daemon, event);
	}
	if (cuts) {
		contain(&daemon->world, node, "tripwire", REASON_CREDENTIAL_PROBE, NULL, reason);
		enact_pending(daemon);
	}
	note_audit(call);
	/* A flood of probes must not make the next node's wait for the disk. */
	if (cuts && !already)
		call_after_saving(call, cluster_confirm);
	else
		cluster_confirm(call, NULL);
}

void cluster_put_status(const struct daemon *daemon, json_t *status) {
	if (!daemon->config->cluster)
		return;
	json_t *cluster = put_object(status, "cluster");
	bool running =
		daemon->cluster.faults && daemon->world.now_ms < daemon->cluster.heard_ms + SILENT_AFTER_MS;
	put_text(cluster, "state", running ? "running" : "not running");
	json_object_set_new(cluster, "faults", running ? json_incref(daemon->cluster.faults) : json_object());
	json_object_set(cluster, "exempt", cluster_fact(daemon, "cluster.exempt"));
}

static json_t *steps_of(const struct daemon *daemon, const char *name) {
	return json_object_get(json_object_get(record_of(daemon, name), "job"), "steps");
}

void cluster_put_steps(const struct daemon *daemon, const char *name, json_t *entry) {
	json_t *steps = steps_of(daemon, name);
	if (steps)
		json_object_set_new(entry, "steps", json_deep_copy(steps));
}

char *cluster_lasting_text(const struct daemon *daemon, const char *name) {
	char *text = NULL;
	size_t size;
	FILE *lines = must(open_memstream(&text, &size));
	JSON_EACH(step, steps_of(daemon, name))
		if (*get_text(step, "lasting"))
			fprintf(lines, "\n  cannot be undone: %s", get_text(step, "lasting"));
	fclose(lines);
	return text;
}
