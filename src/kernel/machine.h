/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The control node's own interfaces, addresses and routes. */
#pragma once

#include "base/address.h"
#include "kernel/netlink.h"

#include <net/if.h>

struct machine {
	struct mnl_socket *requests, *changes;
	struct device {
		unsigned index, master, lower; /* 0 where it has none */
		unsigned namespace; /* of a veth's other end, as its id plus one; 0 if that is this one */
		bool up, is_vrf;
		char name[IFNAMSIZ];
	} * devices; /* sorted by index */
	size_t device_count;
	struct address *addresses; /* sorted */
	size_t address_count;
	unsigned removals; /* grows whenever a device may have left and come back */
};

int machine_open(struct machine *machine);
void machine_close(struct machine *machine);
/* Call when `changes` is readable. */
void machine_refresh(struct machine *machine);
/* For what may have changed with no news of it yet. */
void machine_read_device(struct machine *machine, unsigned index);

/* "" if there is no such interface. */
const char *machine_interface(struct machine *machine, unsigned index);
/* These give NULL if there is none. The result lasts until the next refresh. */
const struct device *machine_device(const struct machine *machine, unsigned index);
/* Also by an alternative name. */
const struct device *machine_device_named(const struct machine *machine, const char *name);
/* The bridge, bond or the like on which its packets arrive in its place. A VRF is none. */
const struct device *machine_master(const struct machine *machine, const struct device *device);
bool machine_has_address(const struct machine *machine, const struct address *address);
/* The port of the bridge that leads to that process's network namespace. -ENODEV if none does, or -errno. */
int machine_port_of(struct machine *machine, const char *bridge, uint32_t pid);

bool machine_default_route_uses(struct machine *machine, const char *interface);
bool machine_routes_through(struct machine *machine, const char *interface, const struct address *to);
/* The interface that the route to it uses; "" if there is none. */
const char *machine_way_to(struct machine *machine, const struct address *to);
bool machine_default_router_is(struct machine *machine, const struct address *address);
bool machine_login_is_from(uint16_t port, const struct address *peer);
/* Whether someone is connected to `port` from behind that interface, and from where. */
bool machine_login_uses(struct machine *machine, const char *interface, uint16_t port, struct address *peer);
