/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Ties each address of a sandbox on a local bridge to one port; see nft/ports.nft. A container's port is
 * known from the start. Any other address stays with the first port that sends from it, until that port goes.
 */
#pragma once

#include "enforce/enforcer.h"

/* Adds to the layout the containers' ties, and those of `before` that still hold. */
void ports_plan(struct enforcer *enforcer, struct elements *layout, const struct elements *before);
/* Whether the port of some tie has left its bridge. */
bool ports_are_stale(struct enforcer *enforcer);
/* Whether the packet may have come from that port, which is 0 if unknown. It ties an address that is free. */
bool ports_admit(struct enforcer *enforcer, const struct arrival *arrival, unsigned port);
/* Whether a device with that index is a port of the bridge. */
bool is_port_of(const struct enforcer *enforcer, unsigned port, const char *bridge);
