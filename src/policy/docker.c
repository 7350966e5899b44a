/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "policy/docker.h"

#include "policy/field.h"
#include "policy/file.h"
#include "policy/topology.h"

#include <stdlib.h>
#include <string.h>

#define RESOLVERS 4

static char *path_or(const struct value *map, const char *key, const char *folder, const char *otherwise) {
	return path_from(folder, read_text(map_get(map, key), key) ?: otherwise);
}

static void read_network(struct config *config, const char *folder, const struct entry *entry) {
	const struct value *map = entry->value, *resolvers = map_get(map, "resolvers");
	bool governed = govern_bridge(config, &entry->key->at, entry->key->text);
	if (!read_keys(map, "a container network", WORDS("network", "socket", "resolvers", "daemon_json"),
	               NULL) ||
	    !governed)
		return;
	struct docker_network network = {
		.name = must_copy(read_text(map_get(map, "network"), "network") ?: "egwd"),
		.socket = path_or(map, "socket", folder, "/run/docker.sock"),
		.daemon_json = path_or(map, "daemon_json", folder, "/etc/docker/daemon.json"),
	};
	text_copy(network.bridge.name, sizeof network.bridge.name, entry->key->text);
	if (docker_network_named(config, network.socket, network.name))
		report_error(&entry->key->at, "give each bridge its own network",
		             "the network \"%.80s\" is listed twice", network.name);
	*APPEND(config->docker_networks, config->docker_network_count) = network;
	struct address address;
	for (size_t i = 0, n = read_list(resolvers, "resolvers", RESOLVERS); i < n; i++)
		if (read_address(list_item(resolvers, i), &address) &&
		    !address_among(&address, config->resolvers, config->resolver_count))
			*APPEND(config->resolvers, config->resolver_count) = address;
}

void docker_config_read(struct config *config, const char *folder, const struct value *map) {
	if (read_map(map, "docker"))
		EACH(entry, map->entries, map->count)
			read_network(config, folder, entry);
}

void docker_config_release(struct config *config) {
	EACH(network, config->docker_networks, config->docker_network_count) {
		free(network->name);
		free(network->socket);
		free(network->daemon_json);
	}
	free(config->docker_networks);
}

const struct docker_network *docker_network_on(const struct config *config, const char *bridge) {
	EACH(network, config->docker_networks, config->docker_network_count)
		if (strcmp(network->bridge.name, bridge) == 0)
			return network;
	return NULL;
}

const struct docker_network *docker_network_named(const struct config *config, const char *socket,
                                                  const char *name) {
	EACH(network, config->docker_networks, config->docker_network_count)
		if (strcmp(network->socket, socket) == 0 && strcmp(network->name, name) == 0)
			return network;
	return NULL;
}
