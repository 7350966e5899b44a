/* SPDX-License-Identifier: GPL-2.0-or-later */
/* `egwd cluster` asks what is in force, leaves its progress here, and reports trips. */
#include "core/additions.h"
#include "daemon/cluster.h"
#include "enforce/apply.h"
#include "judge/containment.h"
#include "judge/departures.h"

/* Each sandbox may have one other fact, and so has each departure. */
#define RECORDS (2 * CONFIG_SANDBOXES + CLUSTER_NODES + DEPARTURES_AT_MOST)
#define STATE_PAGE 256
#define SILENT_AFTER_MS (10 * SECOND_MS)
#define FINDING_EVERY_MS UINT64_C(100)
#define FINDING_BURST 50

void cluster_set_record(struct core *core, const char *name, json_t *record) {
	AUTO_FREE char *key = must_format(RECORD_PREFIX "%s", name);
	saver_set_fact(&core->saver, key, record);
}

void cluster_detached(struct core *core, const char *name) {
	if (!sandbox_named(&core->state, name))
		cluster_set_record(core, name, NULL);
	else if (!cluster_record(&core->saver, name))
		cluster_set_record(core, name, must(json_object()));
}

void cluster_confirm(struct core *core, struct call *call, const char *fault) {
	(void)core;
	call_finish(call, fault ? EXIT_FAILURE : EXIT_SUCCESS, "%s", fault ? fault : "done");
}

/* When it was contained, or 0. */
static uint64_t contained_since(const struct core *core, const char *name) {
	const struct sandbox *sandbox = sandbox_named(&core->state, name);
	return sandbox && sandbox->containment.active ? sandbox->containment.since : 0;
}

/*
 * Returns the next fact, if there are more than a page. A saved policy is large, and only the thread that
 * works on the job needs it.
 */
static void *put_records(json_t *state, const struct core *core, void *fact, const char *in_full) {
	json_t *records = put_object(state, "records");
	for (size_t count = 0; fact && count < STATE_PAGE;
	     count++, fact = json_object_iter_next(core->saver.facts, fact)) {
		const char *key = json_object_iter_key(fact);
		if (strncmp(key, RECORD_PREFIX, strlen(RECORD_PREFIX)) != 0)
			continue;
		const char *name = key + strlen(RECORD_PREFIX);
		json_t *copy = must(json_copy(json_object_iter_value(fact)));
		if (strcmp(name, in_full) != 0)
			json_object_del(copy, "policy");
		json_object_set_new(records, name, copy);
	}
	return fact;
}

/* The same for sandboxes. */
static const struct sandbox *put_governed(json_t *state, const struct core *core,
                                          const struct sandbox *sandbox) {
	json_t *nodes = put_object(state, "nodes"), *contained = put_object(state, "contained"),
	       *attached = put_object(state, "attached"), *unplaced = put_object(state, "unplaced"),
	       *unlabelled = put_object(state, "unlabelled");
	for (size_t count = 0; sandbox && count < STATE_PAGE; count++, sandbox = sandbox->hh.next) {
		json_t *stamp =
			json_object_get(json_object_get(core->saver.attachments, sandbox->name), "cluster");
		if (sandbox_is_node(sandbox))
			json_object_set_new(nodes, sandbox->name, json_true());
		if (sandbox_is_node(sandbox) && cluster_lacks_label(&core->saver, sandbox->name))
			json_object_set_new(unlabelled, sandbox->name, json_true());
		if (contained_since(core, sandbox->name))
			put_number(contained, sandbox->name, sandbox->containment.since);
		if (stamp)
			json_object_set(attached, sandbox->name, stamp);
		if (!sandbox->config && sandbox->requests)
			json_object_set_new(unplaced, sandbox->name, json_true());
	}
	return sandbox;
}

/* "next" says where the following page begins. It is "lost" if what this one was to begin with has gone. */
static void put_page(json_t *state, const struct core *core, const struct call *call) {
	const json_t *from = json_object_get(call->request, "from");
	const char *name = get_text(from, "sandbox"), *key = get_text(from, "fact");
	const struct sandbox *sandbox = from ? sandbox_named(&core->state, name) : core->state.sandboxes;
	void *fact = from ? json_object_iter_at(core->saver.facts, key) : json_object_iter(core->saver.facts);
	if ((*name && !sandbox) || (*key && !fact)) {
		json_object_set_new(state, "lost", json_true());
		return;
	}
	sandbox = put_governed(state, core, sandbox);
	fact = put_records(state, core, fact, call_subject(call));
	if (!sandbox && !fact)
		return;
	json_t *next = put_object(state, "next");
	put_text(next, "sandbox", sandbox ? sandbox->name : NULL);
	put_text(next, "fact", json_object_iter_key(fact));
}

void serve_cluster_state(struct core *core, struct cluster_contact *contact, struct call *call) {
	const struct cluster_config *cluster = core->config->cluster;
	json_t *faults = json_object_get(call->request, "faults");
	if (json_is_object(faults)) {
		json_decref(contact->faults);
		contact->faults = json_incref(faults);
		contact->heard_ms = core->state.now_ms;
	}
	if (!cluster) {
		call_finish(call, EXIT_FAILURE, "the daemon's configuration has no `cluster`; reload it");
		return;
	}
	cluster_close_links(core);
	json_t *state = must(json_object());
	put_text(state, "bridge", cluster->bridge->interface.name);
	put_text(state, "audit", json_string_value(json_object_get(core->saver.facts, "cluster.audit")));
	json_object_set(state, "exempt", json_object_get(core->saver.facts, "cluster.exempt"));
	json_object_set(state, "lifelines", json_object_get(core->saver.facts, "cluster.lifelines"));
	put_page(state, core, call);
	call_return(call, state);
}

static void note_audit(struct core *core, struct call *call) {
	const char *read_to = get_text(call->request, "audit");
	if (*read_to)
		saver_set_fact(&core->saver, "cluster.audit", json_string(read_to));
}

/*
 * Merges `set` into a record. With `if_since`, it is refused unless the name is
 * still contained as of that time (0: not at all), so that no step begins after its cause has gone.
 */
void serve_cluster_note(struct core *core, struct call *call) {
	const char *name = get_text(call->request, "name");
	json_t *set = json_object_get(call->request, "set"), *record = cluster_record(&core->saver, name);
	json_t *evidence = json_object_get(call->request, "evidence");
	if (json_object_get(call->request, "if_since") &&
	    get_number(call->request, "if_since") != contained_since(core, name)) {
		call_finish(call, EXIT_FAILURE, "%.63s was contained or released meanwhile", name);
		return;
	}
	if (strlen(name) >= NAME_SIZE || (set && !record && json_object_size(core->saver.facts) > RECORDS)) {
		call_finish(call, EXIT_USAGE, "there is no room for a record of %.63s", name);
		return;
	}
	note_audit(core, call);
	if (json_is_object(set)) {
		record = record ? json_incref(record) : must(json_object());
		json_object_update(record, set);
		cluster_set_record(core, name, record);
	}
	if (json_is_object(evidence))
		store_put(core->saver.store, TABLE_EVIDENCE,
		          json_pack("[ns+O]", name, EVIDENCE_OF_LIVE_POLICY, evidence));
	core_after_saving(core, call, cluster_confirm);
}

/* The node that the credential names, or else the one that the request came from. */
static struct sandbox *culprit(const struct state *state, const json_t *trip) {
	struct sandbox *named = sandbox_named(state, get_text(trip, "name")), *sender = NULL;
	struct address source;
	if (named && sandbox_is_node(named))
		return named;
	if (address_parse(get_text(trip, "source"), &source))
		sender = sandbox_at(state, &source);
	return sender ? sender->node : NULL;
}

void serve_cluster_trip(struct core *core, struct cluster_contact *contact, struct call *call) {
	struct sandbox *node = culprit(&core->state, call->request);
	const char *reason = get_text(call->request, "reason");
	bool already = node && node->containment.active;
	bool cuts = trip_cuts(node);
	if (!already &&
	    (cuts || may_tell(&core->state, &contact->quiet_until_ms, FINDING_EVERY_MS, FINDING_BURST))) {
		struct event_line event = event_begin("tripwire", node, unix_time());
		line_text(&event.line, "decision", "deny");
		line_text(&event.line, "reason_code", reason_code(REASON_CREDENTIAL_PROBE));
		line_text(&event.line, "reason", *reason ? reason : reason_text(REASON_CREDENTIAL_PROBE));
		line_text(&event.line, "credential", get_text(call->request, "credential"));
		line_text(&event.line, "source", get_text(call->request, "source"));
		log_event(&core->log, &event, WEIGHT_GRAVE_ALERT);
	}
	if (cuts) {
		contain(&core->state, node, "tripwire", REASON_CREDENTIAL_PROBE, NULL, reason);
		apply_containment(&core->enforcer);
	}
	note_audit(core, call);
	/* A flood of probes must not make the next node's wait for the disk. */
	if (cuts && !already)
		core_after_changes(core, call, cluster_confirm);
	else
		cluster_confirm(core, call, NULL);
}

void cluster_put_status(const struct core *core, const struct cluster_contact *contact, json_t *status) {
	if (!core->config->cluster)
		return;
	json_t *cluster = put_object(status, "cluster");
	bool running = contact->faults && core->state.now_ms < contact->heard_ms + SILENT_AFTER_MS;
	put_text(cluster, "state", running ? "running" : "not running");
	json_object_set_new(cluster, "faults", running ? json_incref(contact->faults) : json_object());
	json_object_set(cluster, "exempt", json_object_get(core->saver.facts, "cluster.exempt"));
}
