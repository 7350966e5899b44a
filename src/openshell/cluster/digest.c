/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "openshell/cluster/digest.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

bool is_plain_name(const char *text, size_t size) {
	size_t length = 0;
	while (isalnum((unsigned char)text[length]) ||
	       (length && text[length] && strchr("._-", text[length])))
		length++;
	return length && length < size && !text[length];
}

static json_t *at(const json_t *object, const char *outer, const char *inner) {
	return json_object_get(json_object_get(object, outer), inner);
}

static const char *label(const json_t *object, const char *key) {
	return get_text(at(object, "metadata", "labels"), key);
}

/* Keeps the first of each family. */
static void add_address(json_t *addresses, const char *text) {
	struct address address;
	if (!text || !address_parse(text, &address))
		return;
	JSON_EACH(other, addresses)
		if ((strchr(json_string_value(other), ':') != NULL) == (address.family == AF_INET6))
			return;
	json_array_append_new(addresses, json_string(address_text(&address).text));
}

json_t *digest_node(const struct cluster_config *config, json_t *node) {
	const char *name = get_text(json_object_get(node, "metadata"), "name");
	const char *value = strchr(config->node_label, '=') + 1;
	if (strcmp(name, config->control_node) == 0)
		return NULL;
	AUTO_FREE char *key = must(strndup(config->node_label, (size_t)(value - 1 - config->node_label)));
	const char *found = json_string_value(json_object_get(at(node, "metadata", "labels"), key));
	json_t *digest = must(json_object()), *addresses = put_array(digest, "addresses");
	put_text(digest, "name", name);
	if (found && strcmp(found, value) == 0)
		json_object_set_new(digest, "labelled", json_true());
	/* NodeRestriction keeps a node from giving itself either of these. */
	if (json_object_get(at(node, "metadata", "labels"), "node-role.kubernetes.io/control-plane") ||
	    strcmp(label(node, "node-restriction.kubernetes.io/egwd"), "trusted") == 0)
		json_object_set_new(digest, "trusted", json_true());
	if (json_is_true(at(node, "spec", "unschedulable")))
		json_object_set_new(digest, "cordoned", json_true());
	JSON_EACH(address, at(node, "status", "addresses"))
		if (strcmp(get_text(address, "type"), "InternalIP") == 0)
			add_address(addresses, get_text(address, "address"));
	return digest;
}

/* The only kind of pod that a node can create. */
static bool is_mirror(const json_t *pod) {
	return json_object_get(at(pod, "metadata", "annotations"), "kubernetes.io/config.mirror");
}

static bool put_supervisor(json_t *digest, const json_t *pod) {
	const json_t *metadata = json_object_get(pod, "metadata");
	const char *pair = label(pod, "openshell.ai/boundary-pair"),
		   *id = label(pod, "openshell.ai/sandbox-id");
	if (!is_plain_name(id, NAME_SIZE) || !is_plain_name(pair, NAME_SIZE))
		return false;
	AUTO_FREE char *channel = must_format("os-boundary-%s.%s.svc.cluster.local:%d", pair,
	                                      get_text(metadata, "namespace"), CLUSTER_CHANNEL_PORT);
	put_text(digest, "id", id);
	put_text(digest, "channel", channel);
	JSON_EACH(owner, json_object_get(metadata, "ownerReferences"))
		if (strcmp(get_text(owner, "kind"), "Sandbox") == 0 &&
		    is_plain_name(get_text(owner, "name"), NAME_SIZE))
			put_text(digest, "alias", get_text(owner, "name"));
	return true;
}

json_t *digest_local_pod(const struct cluster_config *config, json_t *pod) {
	const char *phase = get_text(json_object_get(pod, "status"), "phase");
	const char *role = label(pod, "openshell.ai/boundary-role");
	/* A pod that has ended still shows the address that it gave back. */
	if (strcmp(get_text(json_object_get(pod, "spec"), "nodeName"), config->control_node) != 0 ||
	    is_mirror(pod) || json_is_true(at(pod, "spec", "hostNetwork")) ||
	    strcmp(phase, "Succeeded") == 0 || strcmp(phase, "Failed") == 0)
		return NULL;
	AUTO_JSON json_t *digest = must(json_object());
	json_t *addresses = put_array(digest, "addresses");
	JSON_EACH(address, at(pod, "status", "podIPs"))
		add_address(addresses, get_text(address, "ip"));
	put_text(digest, "born", json_string_value(at(pod, "metadata", "creationTimestamp")));
	if (at(pod, "metadata", "deletionTimestamp"))
		json_object_set_new(digest, "ending", json_true());
	if (!json_array_size(addresses) ||
	    (*role && (strcmp(role, "supervisor") != 0 || !put_supervisor(digest, pod))))
		return NULL;
	return json_incref(digest);
}

/* Its status is its node's word, and so is not read. */
json_t *digest_remote_pod(const struct cluster_config *config, json_t *pod) {
	const char *id = label(pod, "openshell.ai/boundary-pair");
	const char *host = get_text(json_object_get(pod, "spec"), "nodeName");
	(void)config;
	if (is_mirror(pod) || !*host || !is_plain_name(id, NAME_SIZE) ||
	    strcmp(label(pod, "openshell.ai/boundary-role"), "workload") != 0)
		return NULL;
	return json_pack("{ssss}", "id", id, "host", host);
}

json_t *digest_service(const struct cluster_config *config, json_t *service) {
	json_t *digest = must(json_object()), *addresses = put_array(digest, "addresses");
	(void)config;
	JSON_EACH(address, at(service, "spec", "clusterIPs"))
		add_address(addresses, json_string_value(address));
	return digest;
}

/* Volumes, variables and pull secrets all name one under a key with "secret" in it. */
json_t *pod_secrets(json_t *pod) {
	json_t *names = must(json_array()), *member;
	AUTO_JSON json_t *unread = must(json_array());
	const char *key;
	if (!is_mirror(pod))
		json_array_append(unread, json_object_get(pod, "spec"));
	JSON_EACH(value, unread) {
		if (json_is_array(value))
			json_array_extend(unread, value);
		json_object_foreach(value, key, member) {
			json_array_append(unread, member);
			if (!strcasestr(key, "secret"))
				continue;
			json_array_append(names,
			                  json_is_string(member) ? member : json_object_get(member, "name"));
			JSON_EACH(item, member)
				json_array_append(names, json_object_get(item, "name"));
		}
	}
	return names;
}
