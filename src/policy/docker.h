/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The key `docker` of egwd.yaml, and what is known of a sandbox that is a container. */
#pragma once

#include "policy/config.h"

#define CONTAINER_NAMES 16

/* A container engine's network, whose bridge is governed. */
struct docker_network {
	struct interface bridge;
	char *name, *socket;
	char *daemon_json; /* Docker's own settings */
};

struct container_config {
	unsigned port;               /* the index of its bridge port; 0 if that was before this boot */
	char project[2 * NAME_SIZE]; /* of Compose, or "" */
	/* Any neighbour may call it by the first, and those of its project by the others too. */
	char names[CONTAINER_NAMES][HOST_SIZE];
	size_t name_count;
	size_t published_count;
	struct published {
		struct address address; /* of no family where it is all of this machine's */
		struct port port;
	} published[];
};

struct value;

void docker_config_read(struct config *config, const char *folder, const struct value *map);
void docker_config_release(struct config *config);

const struct docker_network *docker_network_on(const struct config *config, const char *bridge);
const struct docker_network *docker_network_named(const struct config *config, const char *socket,
                                                  const char *name);
