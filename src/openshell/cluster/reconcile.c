/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Compares the cluster with the daemon, and asks for the difference. It remembers neither. */
#include "openshell/cluster/cluster.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#define PASS_EVERY_MS 500
#define PASS_GAP_MS 20
#define JOIN_AGAIN_MS (5 * SECOND_MS)
#define JOINS_PER_PASS 16
#define POLICY_WITHIN_MS (10 * SECOND_MS)
#define EMPTY_POLICY_BASE64 "dmVyc2lvbjogMQo=" /* "version: 1\n" */

struct pass {
	struct cluster *cluster;
	json_t *state;
	char *fault; /* the first */
	/* Until when each new supervisor waits for its policy, by id: of the last pass, and the next. */
	json_t *waited, *waiting;
};

/* Takes the request. */
static bool ask(struct pass *pass, json_t *request) {
	char *fault = daemon_ask(pass->cluster, request, NULL);
	bool worked = !fault;
	if (pass->fault)
		free(fault);
	else
		pass->fault = fault;
	return worked;
}

static json_t *in_state(const struct pass *pass, const char *table, const char *name) {
	return json_object_get(json_object_get(pass->state, table), name);
}

static json_t *try_join(struct cluster *cluster, const json_t *node) {
	json_t *request = daemon_request("cluster_join", get_text(node, "name"));
	json_object_set(request, "addresses", json_object_get(node, "addresses"));
	json_object_set_new(request, "unlabelled", json_boolean(!json_object_get(node, "labelled")));
	AUTO_FREE char *fault = daemon_ask(cluster, request, NULL);
	if (!fault)
		return NULL;
	AUTO_FREE char *why = must_format("%s is not governed: %s", get_text(node, "name"), fault);
	return json_pack("{sosI}", "why", json_text(why), "again_ms",
	                 (json_int_t)boot_clock_ms() + (json_int_t)JOIN_AGAIN_MS);
}

/* A node need not ask for the label, so one without it joins too, and again once it has it. */
static bool should_join(const struct pass *pass, const json_t *node) {
	const char *name = get_text(node, "name");
	if (!json_array_size(json_object_get(node, "addresses")))
		return false;
	if (json_object_get(node, "labelled"))
		return !in_state(pass, "nodes", name) || in_state(pass, "unlabelled", name);
	return !in_state(pass, "nodes", name) && !json_object_get(node, "trusted");
}

/* Nodes only ever join. Returns those that were refused, which rest a while. */
static json_t *join_nodes(struct pass *pass, const json_t *refused_before) {
	struct cluster *cluster = pass->cluster;
	AUTO_JSON json_t *nodes = cluster_snapshot(cluster, &cluster->views[VIEW_NODES]);
	json_t *refused = must(json_object()), *node;
	const char *key;
	int tries = 0;
	json_object_foreach(nodes, key, node) {
		if (!should_join(pass, node))
			continue;
		json_t *refusal = json_object_get(refused_before, key);
		if (get_number(refusal, "again_ms") > boot_clock_ms() || tries++ >= JOINS_PER_PASS)
			json_object_set(refused, key, refusal);
		else
			json_object_set_new(refused, key, try_join(cluster, node));
	}
	AUTO_FREE char *fault = json_object_size(refused) > 1
	                                ? must_format("%zu are refused; ", json_object_size(refused))
	                                : must_copy("");
	AUTO_FREE char *whole = must_format(
		"%s%s", fault, get_text(json_object_iter_value(json_object_iter(refused)), "why"));
	cluster_fault(cluster, "nodes", whole);
	return refused;
}

/* Where two pods claim an address or an id. A supervisor is never displaced by an exemption. */
static bool outranks(const json_t *pod, const json_t *other) {
	if (!other)
		return true;
	if (!json_object_get(pod, "id") != !json_object_get(other, "id"))
		return json_object_get(pod, "id");
	if (!json_object_get(pod, "ending") != !json_object_get(other, "ending"))
		return json_object_get(other, "ending");
	return strcmp(get_text(pod, "born"), get_text(other, "born")) > 0;
}

static void sort_pods(json_t *pods, json_t *supervisors, json_t *exempt) {
	AUTO_JSON json_t *holders = must(json_object());
	const char *key;
	json_t *pod;
	json_object_foreach(pods, key, pod)
		JSON_EACH(address, json_object_get(pod, "addresses"))
			if (outranks(pod, json_object_get(holders, json_string_value(address))))
				json_object_set(holders, json_string_value(address), pod);
	json_object_foreach(pods, key, pod) {
		const char *id = get_text(pod, "id");
		bool holds = true;
		JSON_EACH(address, json_object_get(pod, "addresses"))
			holds &= json_object_get(holders, json_string_value(address)) == pod;
		if (holds && !*id)
			json_array_extend(exempt, json_object_get(pod, "addresses"));
		else if (holds && outranks(pod, json_object_get(supervisors, id)))
			json_object_set(supervisors, id, pod);
	}
}

/* For "SERVICE.NAMESPACE.svc...:PORT", adds the service's addresses too: a supervisor may dial those. */
static void add_lifeline(json_t *lifelines, const json_t *services, const char *lifeline) {
	const char *space = strchr(lifeline, '.'), *rest = space ? strchr(space + 1, '.') : NULL;
	json_array_append_new(lifelines, json_text(lifeline));
	if (!rest || !is_service_name(lifeline))
		return;
	AUTO_FREE char *key = must_format("%.*s/%.*s", (int)(rest - space - 1), space + 1,
	                                  (int)(space - lifeline), lifeline);
	JSON_EACH(address, json_object_get(json_object_get(services, key), "addresses")) {
		const char *text = json_string_value(address);
		json_array_append_new(lifelines, json_sprintf(strchr(text, ':') ? "[%s]%s" : "%s%s", text,
		                                              strrchr(lifeline, ':')));
	}
}

/* The daemon keeps the stamp with the attachment, and so can say what it has. */
static json_t *attach_request(const struct pass *pass, const json_t *pod, json_t *stamp, const char *base64) {
	json_t *request = daemon_request("attach", get_text(pod, "id"));
	json_t *policy = append_object(put_array(request, "policies"));
	put_text(policy, "path", "the effective policy");
	put_text(policy, "base64", base64);
	put_text(request, "interface", get_text(pass->state, "bridge"));
	put_text(request, "alias", get_text(pod, "alias"));
	json_object_update_new(request,
	                       json_pack("{sbsbsOsOsO}", "supervised", true, "replace", true, "cluster",
	                                 stamp, "addresses", json_object_get(stamp, "addresses"), "lifelines",
	                                 json_object_get(stamp, "lifelines")));
	return request;
}

static json_t *with_own_endpoints(json_t *request, const json_t *policy) {
	if (json_object_get(policy, "own_base64"))
		json_array_append_new(json_object_get(request, "policies"),
		                      json_pack("{sssO}", "path", "cluster.supervisor_endpoints", "base64",
		                                json_object_get(policy, "own_base64")));
	return request;
}

static bool agree(const json_t *a, const json_t *b, const char *key) {
	return json_equal(json_object_get(a, key), json_object_get(b, key));
}

/* Its first lookups wait while it is unknown, whereas an empty policy would refuse them. */
static bool waits_for_policy(struct pass *pass, const char *id) {
	uint64_t until_ms = get_number(pass->waited, id);
	put_number(pass->waiting, id, until_ms ? until_ms : boot_clock_ms() + POLICY_WITHIN_MS);
	return !in_state(pass, "contained", id) && boot_clock_ms() < get_number(pass->waiting, id);
}

static void attach(struct pass *pass, const json_t *pod, const json_t *services, const json_t *policy) {
	const char *id = get_text(pod, "id");
	const json_t *has = in_state(pass, "attached", id);
	if (!has && !policy && waits_for_policy(pass, id))
		return;
	AUTO_JSON json_t *stamp = must(json_pack("{sO}", "addresses", json_object_get(pod, "addresses")));
	json_t *lifelines = put_array(stamp, "lifelines");
	for (char **lifeline = pass->cluster->config->lifelines; *lifeline; lifeline++)
		add_lifeline(lifelines, services, *lifeline);
	add_lifeline(lifelines, services, get_text(pod, "channel"));
	put_text(stamp, "policy", get_text(policy, "digest"));
	if (agree(has, stamp, "addresses") && agree(has, stamp, "lifelines") &&
	    (!policy || agree(has, stamp, "policy"))) {
		if (!pass->fault && json_object_get(has, "refused"))
			pass->fault = must_format("%s has an empty policy: %s", id, get_text(has, "refused"));
		return;
	}
	if (policy) {
		json_t *request = attach_request(pass, pod, stamp, get_text(policy, "base64"));
		AUTO_FREE char *fault = daemon_ask(pass->cluster, with_own_endpoints(request, policy), NULL);
		if (!fault || !strstr(fault, "the effective policy")) {
			if (fault && !pass->fault)
				pass->fault = must_copy(fault);
			return;
		}
		/* The policy before it may have allowed more. */
		fault[strcspn(fault, "\n")] = '\0';
		put_text(stamp, "refused", fault);
	}
	ask(pass, attach_request(pass, pod, stamp, EMPTY_POLICY_BASE64));
}

/* Those that are Services, which a pod may reach before it is known. */
static json_t *service_lifelines(const struct cluster_config *config, const json_t *services) {
	json_t *lifelines = must(json_array());
	for (char **lifeline = config->lifelines; *lifeline; lifeline++) {
		size_t before = json_array_size(lifelines);
		add_lifeline(lifelines, services, *lifeline);
		if (json_array_size(lifelines) == before + 1)
			json_array_remove(lifelines, before);
	}
	return lifelines;
}

/* In this order, since an address passes from one pod to the next. */
static void place_pods(struct pass *pass) {
	struct cluster *cluster = pass->cluster;
	AUTO_JSON json_t *pods = cluster_snapshot(cluster, &cluster->views[VIEW_LOCAL_PODS]);
	AUTO_JSON json_t *services = cluster_snapshot(cluster, &cluster->views[VIEW_SERVICES]);
	AUTO_JSON json_t *policies = cluster_snapshot(cluster, &cluster->policies);
	AUTO_JSON json_t *supervisors = must(json_object());
	AUTO_JSON json_t *exempt = must(json_array());
	const char *id;
	json_t *value;
	if (!pods || !services)
		return;
	sort_pods(pods, supervisors, exempt);
	json_object_foreach(json_object_get(pass->state, "attached"), id, value)
		if (!agree(value, json_object_get(supervisors, id), "addresses"))
			ask(pass, daemon_request("detach", id));
	AUTO_JSON json_t *lifelines = service_lifelines(cluster->config, services);
	if (!json_equal(exempt, json_object_get(pass->state, "exempt")) ||
	    !json_equal(lifelines, json_object_get(pass->state, "lifelines"))) {
		json_t *request = daemon_request("cluster_exempt", NULL);
		json_object_set(request, "lifelines", lifelines);
		json_object_set(request, "addresses", exempt);
		ask(pass, request);
	}
	json_object_foreach(supervisors, id, value)
		attach(pass, value, services, json_object_get(policies, id));
}

/* The daemon remembers where each workload ran, since a node can delete its own pods. */
static void note_hosts(struct pass *pass) {
	AUTO_JSON json_t *workloads =
		cluster_snapshot(pass->cluster, &pass->cluster->views[VIEW_REMOTE_PODS]);
	const char *key;
	json_t *workload;
	json_object_foreach(workloads, key, workload) {
		if (agree(workload, in_state(pass, "records", get_text(workload, "id")), "host"))
			continue;
		json_t *request = daemon_request("cluster_note", get_text(workload, "id"));
		put_text(put_object(request, "set"), "host", get_text(workload, "host"));
		ask(pass, request);
	}
}

void reconcile_forever(struct cluster *cluster) {
	json_t *refused = NULL, *waiting = NULL;
	for (;;) {
		eventfd_read(cluster->changed_fd, &(eventfd_t){ 0 });
		AUTO_JSON json_t *state = daemon_state(cluster, NULL);
		if (state) {
			AUTO_JSON json_t *waited = waiting;
			waiting = must(json_object());
			struct pass pass = {
				.cluster = cluster, .state = state, .waited = waited, .waiting = waiting
			};
			AUTO_JSON json_t *refused_before = refused;
			steps_dispatch(cluster, state);
			refused = join_nodes(&pass, refused_before);
			place_pods(&pass);
			note_hosts(&pass);
			cluster_fault(cluster, "pods", pass.fault);
			free(pass.fault);
		}
		sleep_ms(PASS_GAP_MS);
		poll(&(struct pollfd){ .fd = cluster->changed_fd, .events = POLLIN }, 1, PASS_EVERY_MS);
	}
}
