/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "docker/container.h"

#include "control/client.h"
#include "policy/address_class.h"
#include "policy/names.h"
#include "policy/spelling.h"
#include "policy/uniqueness.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#define POLICY_LABEL "egwd.policy"
#define POOL_LABEL "egwd.pool"
#define DIGEST_BYTES 6

/* Through each of these a container can have something done for it outside its network. */
static const char *const host_sockets[] = {
	"/run/docker.sock",
	"/run/docker/containerd/containerd.sock",
	"/run/containerd/containerd.sock",
	"/run/podman/podman.sock",
	"/run/systemd/private",
	"/run/systemd/resolve/io.systemd.Resolve",
	"/run/dbus/system_bus_socket",
	"/run/nscd/socket",
};

static json_t *member(json_t *object, const char *key, const char *inner) {
	return json_object_get(json_object_get(object, key), inner);
}

static bool starts_with(const char *text, const char *start) {
	return strncmp(text, start, strlen(start)) == 0;
}

static bool has_label(const json_t *labels) {
	return json_object_get(labels, POLICY_LABEL) || json_object_get(labels, POOL_LABEL);
}

static const char *without_slash(const char *name) {
	return name + (*name == '/');
}

struct words container_name(json_t *listed) {
	const char *name = get_text(listed, "Id");
	/* Beside its own, it has a name such as /other/alias for each --link to it. */
	JSON_EACH(each, json_object_get(listed, "Names"))
		if (json_is_string(each) && !strchr(without_slash(json_string_value(each)), '/'))
			name = without_slash(json_string_value(each));
	struct words out;
	text_copy(out.text, NAME_SIZE, name);
	if (strlen(name) >= NAME_SIZE) {
		uint8_t digest[crypto_hash_sha256_BYTES];
		crypto_hash_sha256(digest, (const uint8_t *)name, strlen(name));
		size_t size = 2 * DIGEST_BYTES + 1;
		sodium_bin2hex(out.text + NAME_SIZE - size, size, digest, DIGEST_BYTES);
	}
	return out;
}

bool container_is_labelled(json_t *listed) {
	return has_label(json_object_get(listed, "Labels"));
}

static const char *network_mode(const json_t *container) {
	return get_text(json_object_get(container, "HostConfig"), "NetworkMode");
}

const struct docker_network *container_network(const struct engine_facts *engine, json_t *listed) {
	const char *name;
	json_t *endpoint;
	/* Podman shows a pod's network on each of its members. */
	if (starts_with(network_mode(listed), "container:"))
		return NULL;
	json_object_foreach(member(listed, "NetworkSettings", "Networks"), name, endpoint) {
		const struct docker_network *network =
			docker_network_named(engine->config, engine->socket, name);
		if (network)
			return network;
	}
	return NULL;
}

/* /var/run is a link to /run, which this user may be unable to follow any further. */
static char *plain_path(const char *path) {
	return realpath(path, NULL)
	               ?: must_copy(starts_with(path, "/var/run") ? path + strlen("/var") : path);
}

static bool holds(const char *folder, const char *path) {
	AUTO_FREE char *outer = plain_path(folder), *inner = plain_path(path);
	size_t length = strlen(outer);
	while (length && outer[length - 1] == '/')
		length--;
	return *outer == '/' && strncmp(inner, outer, length) == 0 &&
	       (!inner[length] || inner[length] == '/');
}

static const char *socket_within(const struct config *config, const char *source) {
	EACH(network, config->docker_networks, config->docker_network_count)
		if (holds(source, network->socket))
			return network->socket;
	EACH(socket, host_sockets, COUNT(host_sockets))
		if (holds(source, *socket))
			return *socket;
	return holds(source, config->socket) ? config->socket : NULL;
}

static char *objection_to_powers(const struct config *config, json_t *inspected) {
	json_t *host = json_object_get(inspected, "HostConfig");
	if (json_is_true(json_object_get(host, "Privileged")))
		return must_copy("it is privileged, so it can leave its network");
	if (strcmp(get_text(host, "PidMode"), "host") == 0)
		return must_copy("it shares the host's processes");
	JSON_EACH(added, json_object_get(host, "CapAdd")) {
		const char *name = json_string_value(added) ?: "";
		name += strncasecmp(name, "CAP_", strlen("CAP_")) == 0 ? strlen("CAP_") : 0;
		if (word_index(name, WORDS("ALL", "SYS_MODULE", "SYS_RAWIO")) >= 0)
			return must_format("it has the capability %s, so it can leave its network", name);
	}
	JSON_EACH(mount, json_object_get(inspected, "Mounts")) {
		const char *socket = socket_within(config, get_text(mount, "Source"));
		if (socket)
			return must_format("it has the host's socket %s mounted", socket);
	}
	return NULL;
}

static char *objection_to_networks(const struct engine_facts *engine, json_t *inspected) {
	const struct docker_network *governed = container_network(engine, inspected);
	const char *mode = network_mode(inspected), *name;
	json_t *endpoint;
	if (strcmp(mode, "host") == 0)
		return must_copy("it uses the host's network");
	if (starts_with(mode, "container:"))
		return must_copy("it uses another container's network; label that container alone");
	json_object_foreach(member(inspected, "NetworkSettings", "Networks"), name, endpoint) {
		if (strcmp(name, "none") == 0 || (governed && strcmp(name, governed->name) == 0))
			continue;
		return governed ? must_format("it is on a second network, %.80s", name)
		                : must_format("it is on the network %.80s, which egwd does not govern", name);
	}
	if (!governed && word_index(mode, WORDS("none", "default", "bridge")) < 0 &&
	    !docker_network_named(engine->config, engine->socket, mode))
		return must_format("its network is %.80s, which egwd does not govern", mode);
	return NULL;
}

char *container_objection(const struct engine_facts *engine, json_t *inspected) {
	char *objection = NULL;
	if (has_label(member(inspected, "Config", "Labels")))
		objection = objection_to_networks(engine, inspected)
		                    ?: objection_to_powers(engine->config, inspected);
	if (!objection && engine->hides_lookups && container_network(engine, inspected) &&
	    !json_array_size(member(inspected, "HostConfig", "Dns")))
		return must_copy("Docker would make its lookups where egwd cannot see them; run `egwd docker "
		                 "setup` again, or give it --dns");
	return objection;
}

/* Returns NULL, or what is wrong with the label. */
static char *put_policies(json_t *request, const struct config *config, const char *label) {
	AUTO_FREE char *copy = must_copy(label), *error = NULL;
	AUTO_JSON json_t *names = must(json_array()), *found = must(json_array());
	AUTO_FREE const char **paths = NULL;
	size_t count = 0;
	char *rest;
	for (char *name = strtok_r(copy, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest)) {
		if (!check_spelling(&(struct place){ .report = &(struct report){ 0 } }, name, NAME_SIZE,
		                    "name"))
			return must_copy(
				"it takes names of policies, with commas between them, and no paths");
		AUTO_FREE char *path = policy_find(config, name);
		if (!path)
			return must_format("there is no policy or preset named \"%s\"", name);
		json_array_append_new(names, json_text(name));
		json_array_append_new(found, json_text(path));
		*APPEND(paths, count) = json_string_value(json_array_get(found, json_array_size(found) - 1));
	}
	if (!count)
		return must_copy("it is empty");
	struct policy *policy = policy_load(paths, count, &(struct report){ .first_error = &error });
	if (!policy)
		return must_copy(error ?: "its policies are faulty");
	json_t *policies = put_array(request, "policies");
	for (size_t i = 0; i < policy->file_count; i++) {
		request_add_policy(policies, paths[i], &policy->files[i]);
		json_object_set(json_array_get(policies, i), "name", json_array_get(names, i));
		json_object_set_new(json_array_get(policies, i), "named", json_true());
	}
	policy_free(policy);
	return NULL;
}

static void put_labels(json_t *request, const struct config *config, const json_t *labels) {
	put_text(request, "pool", get_text(labels, POOL_LABEL));
	if (!json_object_get(labels, POLICY_LABEL)) {
		put_text(request, "fault", config->audit ? NULL : "it has no label " POLICY_LABEL);
		return;
	}
	AUTO_FREE char *wrong = put_policies(request, config, get_text(labels, POLICY_LABEL));
	AUTO_FREE char *fault = wrong ? must_format("its label " POLICY_LABEL ": %s", wrong) : NULL;
	put_text(request, "fault", fault);
}

/* `ports` is like {"80/tcp": [{"HostIp": "0.0.0.0", "HostPort": "8080"}]}. */
static void put_published(json_t *published, json_t *ports) {
	const char *inside;
	json_t *bindings;
	json_object_foreach(ports, inside, bindings)
		JSON_EACH(binding, bindings) {
			struct address address = { 0 };
			bool everywhere = !address_parse(get_text(binding, "HostIp"), &address) ||
			                  sodium_is_zero(address.bytes, sizeof address.bytes);
			/* No other machine reaches one on loopback. */
			if (!everywhere && address_class_of(&address) == ADDRESS_CLASS_NEVER &&
			    !address_is_link_local(&address))
				continue;
			json_t *entry = append_object(published);
			put_address(entry, "address", everywhere ? &(struct address){ 0 } : &address);
			put_number(entry, "protocol",
			           strstr(inside, "/udp")    ? IPPROTO_UDP
			           : strstr(inside, "/sctp") ? IPPROTO_SCTP
			                                     : IPPROTO_TCP);
			put_number(entry, "port", (uint16_t)strtoul(get_text(binding, "HostPort"), NULL, 10));
		}
}

static void put_names(json_t *names, json_t *inspected, const json_t *endpoint) {
	json_t *service =
		json_object_get(member(inspected, "Config", "Labels"), "com.docker.compose.service");
	json_array_append_new(names, json_text(without_slash(get_text(inspected, "Name"))));
	if (service)
		json_array_append(names, service);
	json_array_extend(names, json_object_get(endpoint, "Aliases"));
}

json_t *container_request(const struct engine_facts *engine, json_t *inspected, const char *name) {
	static const char *const address_keys[] = { "IPAddress", "GlobalIPv6Address" };
	const struct docker_network *network = container_network(engine, inspected);
	if (!network)
		return NULL;
	const json_t *labels = member(inspected, "Config", "Labels");
	const json_t *endpoint =
		json_object_get(member(inspected, "NetworkSettings", "Networks"), network->name);
	AUTO_JSON json_t *request = must(json_pack("{sssoss}", "command", "docker_attach", "name",
	                                           json_text(name), "interface", network->bridge.name));
	json_t *addresses = put_array(request, "addresses"), *container = put_object(request, "container");
	struct address address;
	EACH(key, address_keys, COUNT(address_keys))
		if (address_parse(get_text(endpoint, *key), &address))
			json_array_append_new(addresses, json_string(address_text(&address).text));
	if (!json_array_size(addresses))
		return NULL;
	put_number(request, "pid", get_number(json_object_get(inspected, "State"), "Pid"));
	put_labels(request, engine->config, labels);
	put_text(container, "id", get_text(inspected, "Id"));
	put_text(container, "socket", engine->socket);
	put_text(container, "project", get_text(labels, "com.docker.compose.project"));
	put_names(put_array(container, "names"), inspected, endpoint);
	put_published(put_array(container, "published"), member(inspected, "NetworkSettings", "Ports"));
	return json_incref(request);
}
