/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Keeps each supervisor's effective policy at hand, and lets go of sandboxes that have been deleted. */
#include "base/hash.h"
#include "base/thread.h"
#include "openshell/cluster/cluster.h"
#include "openshell/cluster/gateway.h"
#include "openshell/cluster/output.h"
#include "openshell/cluster/plan.h"
#include "policy/file.h"
#include "policy/pattern.h"

#include <sodium.h>
#include <sys/eventfd.h>

/* A global policy, or a provider's profile, changes what is in effect without changing the sandbox. */
#define REREAD_EVERY_ROUNDS 30
#define LOOK_EVERY_MS 100

static json_t *ids_in(struct cluster *cluster, enum view view) {
	AUTO_JSON json_t *pods = cluster_snapshot(cluster, &cluster->views[view]);
	json_t *ids = pods ? must(json_object()) : NULL, *pod;
	const char *key;
	json_object_foreach(pods, key, pod)
		if (*get_text(pod, "id"))
			json_object_set_new(ids, get_text(pod, "id"), json_true());
	return ids;
}

/* What the supervisor itself calls, as a second file of its policy, so that budgets cover it. NULL if
 * nothing. */
static char *own_endpoints(const struct cluster_config *config) {
	AUTO_JSON json_t *endpoints = must(json_array());
	char host[HOST_SIZE];
	uint16_t port;
	for (char **each = config->supervisor_endpoints; *each; each++)
		if (!pattern_parse_with_port(*each, PATTERN_ENDPOINT, host, &port))
			json_array_append_new(endpoints, json_pack("{sssiss}", "host", host, "port", port,
			                                           "protocol", "tcp"));
	AUTO_JSON json_t *policy =
		json_pack("{sis{s{sOs[{ss}]}}}", "version", 1, "network_policies", "supervisor_endpoints",
	                  "endpoints", endpoints, "binaries", "path", "/**");
	return json_array_size(endpoints) ? must(json_dumps(policy, JSON_INDENT(2))) : NULL;
}

static void put_base64(json_t *object, const char *key, const char *text) {
	size_t room = sodium_base64_ENCODED_LEN(strlen(text), sodium_base64_VARIANT_ORIGINAL);
	AUTO_FREE char *base64 = must_alloc(room);
	sodium_bin2base64(base64, room, (const uint8_t *)text, strlen(text), sodium_base64_VARIANT_ORIGINAL);
	put_text(object, key, base64);
}

static char *fetch(struct cluster *cluster, const char *id, const json_t *sandbox) {
	AUTO_FREE char *text = NULL;
	const struct gateway_call call = { WORDS("sandbox", "get", get_text(sandbox, "name"),
		                                 "--policy-only"),
		                           .workspace = get_text(sandbox, "workspace") };
	char *fault = gateway_run(cluster->config, call, &text);
	if (fault)
		return fault;
	AUTO_JSON json_t *sections = output_sections(text);
	AUTO_FREE char *unknown = policy_check_form(sections);
	if (unknown) {
		free(text);
		text = must_copy("version: 1\n");
	}
	if (strlen(text) > POLICY_FILE_SIZE)
		return must_format("the policy of %s is too large", id);
	AUTO_FREE char *own = unknown ? NULL : own_endpoints(cluster->config);
	AUTO_FREE char *both = must_format("%s%s", text, own ? own : "");
	uint8_t hash[crypto_hash_sha256_BYTES];
	char digest[2 * sizeof hash + 1];
	crypto_hash_sha256(hash, (const uint8_t *)both, strlen(both));
	sodium_bin2hex(digest, sizeof digest, hash, sizeof hash);
	json_t *policy =
		json_pack("{sOss}", "version", json_object_get(sandbox, "version"), "digest", digest);
	put_base64(policy, "base64", text);
	put_base64(policy, "own_base64", own ? own : "");
	put_text(policy, "unknown", unknown);
	pthread_mutex_lock(&cluster->lock);
	json_object_set_new(cluster->policies, id, policy);
	pthread_mutex_unlock(&cluster->lock);
	eventfd_write(cluster->changed_fd, 1);
	return NULL;
}

/* The deny-all policy is not followed: it has no budgets, and those must outlast a quarantine. */
static bool is_held(const json_t *state, const char *id) {
	const json_t *job = json_object_get(json_object_get(json_object_get(state, "records"), id), "job");
	return json_object_get(json_object_get(state, "contained"), id) || job_awaits_undoing(job);
}

static void fetch_policies(struct cluster *cluster, const json_t *state, const json_t *listing,
                           json_t *supervisors, unsigned round) {
	AUTO_JSON json_t *known = cluster_snapshot(cluster, &cluster->policies);
	AUTO_FREE char *first_fault = NULL;
	const char *id;
	json_t *value;
	pthread_mutex_lock(&cluster->lock);
	json_object_foreach(known, id, value)
		if (!json_object_get(supervisors, id))
			json_object_del(cluster->policies, id);
	pthread_mutex_unlock(&cluster->lock);
	json_object_foreach(supervisors, id, value) {
		const json_t *sandbox = json_object_get(listing, id);
		bool changed = !json_equal(json_object_get(sandbox, "version"),
		                           json_object_get(json_object_get(known, id), "version"));
		bool due = (round + hash_bytes(id, strlen(id))) % REREAD_EVERY_ROUNDS == 0;
		if (!sandbox || is_held(state, id) || !(changed || due))
			continue;
		char *fault = fetch(cluster, id, sandbox);
		if (first_fault)
			free(fault);
		else
			first_fault = fault;
	}
	json_object_foreach(known, id, value)
		if (!first_fault && json_object_get(value, "unknown"))
			first_fault =
				must_format("%s has an empty policy: %s", id, get_text(value, "unknown"));
	cluster_fault(cluster, "reading policies", first_fault);
}

/*
 * Returns the names that nothing accounts for. One is forgotten when that happens twice running, since a
 * paged list can miss a sandbox while others are deleted.
 */
static json_t *forget_deleted(struct cluster *cluster, const json_t *state, json_t *listing,
                              json_t *supervisors, const json_t *missed_before) {
	AUTO_JSON json_t *workloads = ids_in(cluster, VIEW_REMOTE_PODS);
	if (!supervisors || !workloads)
		return NULL;
	json_t *missed = must(json_copy(json_object_get(state, "records"))), *value;
	json_t *accounted[] = { listing, supervisors, workloads, json_object_get(state, "nodes"),
		                json_object_get(state, "contained") };
	const char *name;
	json_object_update(missed, json_object_get(state, "unplaced"));
	EACH(names, accounted, COUNT(accounted))
		json_object_foreach(*names, name, value)
			json_object_del(missed, name);
	json_object_foreach(missed, name, value) {
		if (!json_object_get(missed_before, name))
			continue;
		json_t *request = daemon_request("detach", name);
		json_object_set_new(request, "forget", json_true());
		free(daemon_ask(cluster, request, NULL));
	}
	return missed;
}

/* Until the next look is due, or a new supervisor is waiting for its policy. */
static void rest(struct cluster *cluster, const json_t *supervisors) {
	for (uint64_t waited_ms = 0; waited_ms < cluster->config->poll_ms; waited_ms += LOOK_EVERY_MS) {
		sleep_ms(LOOK_EVERY_MS);
		AUTO_JSON json_t *now = ids_in(cluster, VIEW_LOCAL_PODS);
		const char *id;
		json_t *value;
		json_object_foreach(now, id, value)
			if (!json_object_get(supervisors, id))
				return;
	}
}

static void *run(void *argument) {
	struct cluster *cluster = argument;
	json_t *missed = NULL;
	bool listed_before = false;
	for (unsigned round = 0;; round++) {
		/* These before the listing, so that it cannot be older than a sandbox that they name. */
		AUTO_JSON json_t *state = daemon_state(cluster, NULL);
		AUTO_JSON json_t *supervisors = ids_in(cluster, VIEW_LOCAL_PODS);
		AUTO_JSON json_t *listing = NULL;
		AUTO_FREE char *fault = gateway_list(cluster->config, &listing);
		cluster_fault(cluster, "listing sandboxes", fault);
		if (state && listing) {
			AUTO_JSON json_t *missed_before = missed;
			cluster_publish(cluster, &cluster->listing, json_incref(listing));
			fetch_policies(cluster, state, listing, supervisors, round);
			missed = forget_deleted(cluster, state, listing, supervisors, missed_before);
		}
		/* An upgrade interrupts the gateway, and may be why its list cannot be read. */
		if (round % REREAD_EVERY_ROUNDS == 0 || !listing != !listed_before) {
			AUTO_FREE char *unsupported = gateway_check_version(cluster->config);
			cluster_fault(cluster, "the gateway's version", unsupported);
		}
		listed_before = listing;
		rest(cluster, supervisors);
	}
	return NULL;
}

void follow_start(struct cluster *cluster) {
	pthread_detach(thread_start(run, cluster));
}
