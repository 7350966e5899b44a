/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/lockout.h"

#include "enforce/links.h"

#define SSH_PORT 22

/* "CLIENT PORT SERVER PORT". Neither sudo nor systemd passes it on, so port 22 is checked in any case. */
static uint16_t session_port(void) {
	const char *session = getenv("SSH_CONNECTION"), *port = session ? strrchr(session, ' ') : NULL;
	return port ? (uint16_t)strtoul(port, NULL, 10) : SSH_PORT;
}

static bool session_comes_through(struct machine *machine, const char *interface, struct address *peer) {
	const char *session = getenv("SSH_CONNECTION");
	char client[INET6_ADDRSTRLEN];
	if (session)
		text_copy(client, MIN(sizeof client, strcspn(session, " %") + 1), session);
	return (session && address_parse(client, peer) && machine_routes_through(machine, interface, peer)) ||
	       machine_login_uses(machine, interface, SSH_PORT, peer) ||
	       machine_login_uses(machine, interface, session_port(), peer);
}

bool lockout_threatens(struct enforcer *enforcer, const char *interface) {
	return machine_default_route_uses(&enforcer->machine, interface) ||
	       session_comes_through(&enforcer->machine, interface, &(struct address){ 0 });
}

bool lockout_is_logged_in(const struct address *address) {
	return machine_login_is_from(SSH_PORT, address) || machine_login_is_from(session_port(), address);
}

struct check {
	struct machine *machine;
	const struct config *config;
	struct elements governed;
	struct report *report;
};

static void check_interface(struct check *check, const struct interface *interface, const char *remedy) {
	/* Or a hostile node could keep the daemon from starting, by logging in or advertising a route. */
	EACH(element, check->governed.items, check->governed.count)
		if (strcmp(element->interface, interface->name) == 0)
			return;
	struct address peer;
	AUTO_FREE char *what = NULL;
	if (machine_default_route_uses(check->machine, interface->name))
		what = must_copy("the default route");
	else if (session_comes_through(check->machine, interface->name, &peer))
		what = must_format("an SSH connection from %s", address_text(&peer).text);
	else
		return;
	fprintf(check->report->to,
	        "%s: error: %s carries %s, and governing all of it would lock you out\n  fix: %s\n",
	        check->config->path, interface->name, what, remedy);
	check->report->errors++;
}

/* What arrives through a link is dropped on a bridge, bond or VLAN on top of it. */
static void check_link(struct check *check, const struct interface *interface, const char *remedy) {
	check_interface(check, interface, remedy);
	const struct device *link = machine_device_named(check->machine, interface->name);
	if (!link)
		return;
	EACH(element, check->governed.items, check->governed.count)
		if (element->set == SET_DEVICES && element->mark == link->index)
			return;
	EACH(device, check->machine->devices, check->machine->device_count) {
		struct interface upper;
		text_copy(upper.name, sizeof upper.name, device->name);
		if (device->lower != link->index && device != machine_master(check->machine, link))
			continue;
		AUTO_FREE char *both = must_format("it lies on top of %s; %s", interface->name, remedy);
		check_interface(check, &upper, both);
	}
}

bool lockout_check(struct enforcer *enforcer, const struct config *config, struct report *report) {
	static const enum set whole[] = { SET_LINKS, SET_BRIDGES, SET_OVERLAYS };
	struct check check = { .machine = &enforcer->machine, .config = config, .report = report };
	unsigned errors = report->errors;
	EACH(set, whole, COUNT(whole))
		elements_read(&enforcer->nft, *set, &check.governed);
	links_read(enforcer, &check.governed);
	EACH(node, config->nodes, config->node_count) {
		if (!(*node)->shared)
			check_link(&check, &(*node)->self.interface,
			           "give the node a link of its own, or set `shared: true` to govern "
			           "only its addresses");
		EACH(overlay, (*node)->overlays, (*node)->overlay_count)
			check_link(&check, overlay, "name under `overlay` only the tunnel to the node");
	}
	EACH(bridge, config->bridges, config->bridge_count)
		check_interface(
			&check, &(*bridge)->interface,
			"put the sandboxes on a bridge of their own, or behind a node with `shared: true`");
	elements_free(&check.governed);
	return report->errors == errors;
}
