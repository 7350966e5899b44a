/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/plan.h"

#include "judge/judge.h"
#include "policy/cluster.h"
#include "policy/proxies.h"
#include "policy/uniqueness.h"

#define DHCP_SERVER_PORT 67

static void govern(struct elements *layout, enum set set, const struct interface *interface,
                   const char *owner) {
	elements_add(layout, set, interface->name, NULL, owner);
	elements_add(layout, SET_GUARDED_INTERFACES, interface->name, NULL, "");
}

static void plan_sources(struct elements *layout, const struct sandbox_config *sandbox) {
	EACH(address, sandbox->addresses, sandbox->address_count) {
		elements_add(layout, SET_SOURCES, sandbox->interface.name, address, sandbox->name);
		elements_add(layout, SET_ADDRESSES, NULL, address, "");
		if (sandbox->lifelines)
			elements_add(layout, SET_SUPERVISED, NULL, address, sandbox->name);
		if (is_on_shared_link(sandbox))
			elements_add(layout, SET_GUARDED_SOURCES, sandbox->interface.name, address, "");
	}
}

static void plan_subnets(struct elements *layout, const struct sandbox *sandbox) {
	const struct sandbox_config *config = sandbox->config;
	const char *interface = config->interface.name;
	elements_add(layout, SET_SUBNET_LINKS, interface, NULL, sandbox->name)->mark = sandbox->subnet_id;
	EACH(subnet, config->subnets, config->subnet_count) {
		/* The kernel is not told the interface, which is for noting a departure. */
		text_copy(elements_add_range(layout, SET_SUBNETS, subnet, sandbox->name)->interface, IFNAMSIZ,
		          interface);
		elements_add_range(layout, MAP_SUBNET_IDS, subnet, "")->mark = sandbox->subnet_id;
		if (is_on_shared_link(config))
			elements_add_range(layout, SET_GUARDED_SUBNETS, subnet, "");
	}
}

void plan_contained_range(struct elements *containment, enum set set, struct range range, const char *owner) {
	elements_add_range(containment, set, &range, owner);
	if (set == SET_CUT && range.base.family == AF_INET)
		elements_add_range(containment, SET_ARP_CUT, &range, owner);
}

static void plan_contained(struct elements *containment, enum set set, const struct sandbox_config *sandbox,
                           const char *owner) {
	EACH(address, sandbox->addresses, sandbox->address_count)
		plan_contained_range(containment, set, range_single(address), owner);
	EACH(subnet, sandbox->subnets, sandbox->subnet_count)
		plan_contained_range(containment, set, *subnet, owner);
}

void plan_containment(struct elements *out, const struct sandbox *sandbox) {
	if (!sandbox->config || sandbox_is_node(sandbox))
		return;
	if (sandbox->enacted.quarantine)
		plan_contained(out, SET_QUARANTINED, sandbox->config, sandbox->name);
	if (sandbox->enacted.cut)
		plan_contained(out, SET_CUT, sandbox->config, sandbox->node->name);
}

void plan_sandbox(struct elements *out, const struct sandbox *sandbox) {
	if (!sandbox->config || sandbox_is_node(sandbox))
		return;
	plan_sources(out, sandbox->config);
	if (sandbox->config->subnet_count)
		plan_subnets(out, sandbox);
	plan_containment(out, sandbox);
}

static void plan_control_port(struct elements *layout, const struct node_config *node,
                              const struct address *address, const struct port *port) {
	struct element *element =
		elements_add(layout, SET_CONTROL_PORTS, node->self.interface.name, address, node->self.name);
	element->protocol = port->protocol;
	element->port = port->number;
}

/* One that a reload makes shared stays whole until all its sandboxes have the elements for that. */
static bool has_whole_link(const struct state *state, const struct node_config *node) {
	const struct node_config *last =
		state->last_config ? claimed_node(state->last_config, node->self.name) : NULL;
	return !node->shared ||
	       (last && !last->shared && strcmp(last->self.interface.name, node->self.interface.name) == 0);
}

static void plan_node(struct elements *layout, const struct state *state, const struct node_config *node) {
	const struct sandbox_config *self = &node->self;
	if (has_whole_link(state, node))
		govern(layout, SET_LINKS, &self->interface, self->name);
	EACH(overlay, node->overlays, node->overlay_count)
		govern(layout, SET_OVERLAYS, overlay, "");
	plan_sources(layout, self);
	if (node->overlay_count) {
		elements_add(layout, SET_CARRIED, NULL, NULL, self->name)->mark = carrier_of(node);
		EACH(address, self->addresses, self->address_count)
			elements_add(layout, MAP_CARRIERS, NULL, address, self->name)->mark =
				carrier_of(node);
	}
	EACH(port, node->control_ports, node->control_port_count) {
		EACH(address, self->addresses, self->address_count)
			plan_control_port(layout, node, address, port);
		if (port->protocol == IPPROTO_UDP && port->number == DHCP_SERVER_PORT)
			elements_add(layout, SET_DHCP_LINKS, self->interface.name, NULL, "");
	}
}

struct elements plan_layout(const struct state *state) {
	const struct config *config = state->config;
	struct elements layout = { 0 };
	EACH(node, config->nodes, config->node_count) {
		plan_node(&layout, state, *node);
		/* Several sandboxes may need this one element, so none of them can own it. */
		if ((*node)->shared && sandbox_named(state, (*node)->self.name)->subnet_members)
			elements_add(&layout, SET_GUARDED_SUBNET_LINKS, (*node)->self.interface.name, NULL,
			             "");
	}
	EACH(bridge, config->bridges, config->bridge_count) {
		govern(&layout, SET_BRIDGES, &(*bridge)->interface, "");
		EACH(address, (*bridge)->exempt, (*bridge)->exempt_count)
			elements_add(&layout, SET_EXEMPT, NULL, address, "");
	}
	if (config->cluster)
		EACH(link, config->cluster->dedicated_links, config->cluster->dedicated_link_count)
			if (link_awaits_node(config, link->name))
				govern(&layout, SET_LINKS, link, "");
	EACH(resolver, config->resolvers, config->resolver_count)
		elements_add(&layout, SET_RESOLVERS, NULL, resolver, "");
	EACH(proxy, config->proxies, config->proxy_count) {
		struct element *element = elements_add(&layout, SET_PROXY_PORTS, NULL, NULL, "");
		element->protocol = IPPROTO_TCP;
		element->port = proxy->port;
	}
	elements_finish(&layout);
	return layout;
}

struct elements plan_cuts(const struct state *state) {
	struct elements cuts = { 0 };
	EACH(node, state->config->nodes, state->config->node_count) {
		const struct sandbox_config *self = &(*node)->self;
		if (!sandbox_named(state, self->name)->containment.active)
			continue;
		if ((*node)->shared)
			plan_contained(&cuts, SET_CUT, self, self->name);
		if (!has_whole_link(state, *node))
			continue;
		elements_add(&cuts, SET_CUT_LINKS, self->interface.name, NULL, self->name);
		elements_add(&cuts, SET_ARP_CUT_LINKS, self->interface.name, NULL, self->name);
	}
	elements_finish(&cuts);
	return cuts;
}

/* Only on a shared link does it need addresses. Any other is closed as a whole. */
struct elements plan_closing(const struct elements *planned) {
	struct elements closing = { 0 };
	EACH(element, planned->items, planned->count) {
		enum set set = element->set;
		if (set == SET_LINKS || set == SET_BRIDGES || set == SET_OVERLAYS || set == SET_QUARANTINED ||
		    set == SET_CUT || set == SET_ARP_CUT)
			*APPEND(closing.items, closing.count) = *element;
		if (set == SET_GUARDED_SUBNETS)
			elements_add_range(&closing, SET_SUBNETS,
			                   &(struct range){ element->address, element->bits }, "");
		if (set == SET_GUARDED_SOURCES) {
			elements_add(&closing, SET_SOURCES, element->interface, &element->address, "");
			elements_add(&closing, SET_ADDRESSES, NULL, &element->address, "");
		}
	}
	elements_finish(&closing);
	return closing;
}
