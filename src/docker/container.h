/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What egwd makes of a container, as the engine describes it. */
#pragma once

#include "base/json.h"
#include "policy/docker.h"

struct engine_facts {
	const struct config *config;
	const char *socket;
	/* It forwards a container's lookups from the host's own namespace, unless that one has `--dns`. */
	bool hides_lookups;
};

/* These three take an entry of GET /containers/json. */

/* The name of its sandbox. */
struct words container_name(json_t *listed);
bool container_is_labelled(json_t *listed);
/* The governed network that it is on, or NULL. */
const struct docker_network *container_network(const struct engine_facts *engine, json_t *listed);

/* These two take the answer to GET /containers/ID/json. The caller frees what they return. */

/* Why it must be stopped, or NULL. */
char *container_objection(const struct engine_facts *engine, json_t *inspected);
/* The request for the daemon, or NULL if it has no address on a governed network. It reads the policies. */
json_t *container_request(const struct engine_facts *engine, json_t *inspected, const char *name);
