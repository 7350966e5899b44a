/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/neighbours.h"

#include "policy/docker.h"

bool neighbour_visit(const struct state *state, const struct sandbox *sandbox, const struct address *address,
                     name_visitor *visit, void *context) {
	const struct sandbox_config *own = sandbox->config;
	const struct sandbox *other = own && own->container ? sandbox_at(state, address) : NULL;
	const struct container_config *container = other ? other->config->container : NULL;
	if (!container || strcmp(other->config->interface.name, own->interface.name) != 0)
		return false;
	bool one_project = strcmp(container->project, own->container->project) == 0;
	for (size_t i = 0; i < container->name_count && (one_project || i == 0); i++)
		visit(container->names[i], context);
	return true;
}

struct match {
	const char *name;
	bool found;
};

static void compare(const char *name, void *context) {
	struct match *match = context;
	match->found |= strcmp(name, match->name) == 0;
}

bool neighbour_match(const struct state *state, const struct sandbox *sandbox, const struct address *address,
                     const char *name, bool *named) {
	struct match match = { name, false };
	bool is_neighbour = neighbour_visit(state, sandbox, address, compare, &match);
	*named = match.found;
	return is_neighbour;
}
