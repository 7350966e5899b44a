/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/ports.h"

#include "enforce/rules.h"
#include "policy/docker.h"

bool is_port_of(const struct enforcer *enforcer, unsigned port, const char *bridge) {
	const struct device *device = machine_device(&enforcer->machine, port);
	const struct device *master = device ? machine_master(&enforcer->machine, device) : NULL;
	return master && strcmp(master->name, bridge) == 0;
}

/* The sandbox on a local bridge that lists this address by itself. */
static const struct sandbox_config *holder_of(const struct enforcer *enforcer,
                                              const struct address *address) {
	const struct sandbox *sandbox = sandbox_at(enforcer->state, address);
	const struct sandbox_config *config = sandbox ? sandbox->config : NULL;
	return config && !config->node && address_among(address, config->addresses, config->address_count)
	               ? config
	               : NULL;
}

static void tie(const struct enforcer *enforcer, struct elements *layout, const char *owner,
                const struct address *address, unsigned port) {
	const struct device *device = machine_device(&enforcer->machine, port);
	elements_add(layout, SET_TIED, NULL, address, "");
	elements_add(layout, SET_TIES, NULL, address, owner)->mark = port;
	if (device && device->namespace)
		elements_add(layout, SET_NAMESPACE_PORTS, NULL, NULL, "")->mark = port;
}

static void plan_container(const struct enforcer *enforcer, struct elements *layout,
                           const struct sandbox_config *sandbox) {
	const struct container_config *container = sandbox->container;
	elements_add(layout, SET_CONTAINER_PORTS, NULL, NULL, sandbox->name)->mark = container->port;
	EACH(address, sandbox->addresses, sandbox->address_count) {
		tie(enforcer, layout, sandbox->name, address, container->port);
		elements_add(layout, SET_CONTAINERS, NULL, address, "");
	}
	EACH(each, &container->published[0], container->published_count) {
		struct element *element =
			elements_add(layout, each->address.family ? SET_PUBLISHED_AT : SET_PUBLISHED, NULL,
		                     &each->address, sandbox->name);
		element->protocol = each->port.protocol;
		element->port = each->port.number;
	}
}

void ports_plan(struct enforcer *enforcer, struct elements *layout, const struct elements *before) {
	const struct config *config = enforcer->state->config;
	if (!config->bridge_count)
		return;
	EACH(old, before->items, before->count) {
		const struct sandbox_config *holder =
			old->set == SET_TIES ? holder_of(enforcer, &old->address) : NULL;
		if (holder && !holder->container && strcmp(holder->name, old->owner) == 0 &&
		    is_port_of(enforcer, old->mark, holder->interface.name))
			tie(enforcer, layout, holder->name, &old->address, old->mark);
	}
	EACH(sandbox, config->sandboxes, config->sandbox_count)
		if ((*sandbox)->container)
			plan_container(enforcer, layout, *sandbox);
	EACH(bridge, config->bridges, config->bridge_count)
		EACH(address, (*bridge)->exempt, (*bridge)->exempt_count)
			elements_add(layout, SET_BRIDGE_EXEMPT, NULL, address, "");
	elements_finish(layout);
}

bool ports_are_stale(struct enforcer *enforcer) {
	EACH(element, enforcer->rules.layout.items, enforcer->rules.layout.count) {
		const struct sandbox_config *holder =
			element->set == SET_TIES ? holder_of(enforcer, &element->address) : NULL;
		if (holder && !holder->container &&
		    !is_port_of(enforcer, element->mark, holder->interface.name))
			return true;
	}
	return false;
}

bool ports_admit(struct enforcer *enforcer, const struct arrival *arrival, unsigned port) {
	struct elements *layout = &enforcer->rules.layout;
	const struct address *source = &arrival->packet.tuple.source;
	const struct sandbox_config *holder =
		port && !arrival->returning ? holder_of(enforcer, source) : NULL;
	if (!holder || strcmp(holder->interface.name, arrival->interface) != 0)
		return true;
	/* The packet may have passed the bridge's rules before the tie was made. */
	struct element wanted = { .set = SET_TIED, .address = *source, .bits = range_single(source).bits };
	if (elements_find(layout, &wanted)) {
		wanted.set = SET_TIES;
		wanted.mark = port;
		return elements_find(layout, &wanted);
	}
	machine_read_device(&enforcer->machine, port);
	if (!is_port_of(enforcer, port, holder->interface.name))
		return false;
	AUTO(elements_free) struct elements added = { 0 };
	tie(enforcer, &added, holder->name, source, port);
	EACH(element, added.items, added.count)
		elements_insert(&enforcer->nft, layout, element);
	rules_commit(enforcer);
	return true;
}
