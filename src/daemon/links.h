/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Ties the interfaces that the configuration names to the machine's devices. nft/links.nft has the rules. */
#pragma once

#include "daemon/daemon.h"

/* Appends the devices that the kernel's sets follow, as SET_DEVICES. */
void links_read(struct daemon *daemon, struct elements *out);
/* Adds to `layout` the devices of its whole interfaces, and those in `before` that have been renamed. */
void links_plan(struct daemon *daemon, struct elements *layout, const struct elements *before);
/* Whether the route to it uses an interface on which every source is governed. */
bool links_lead_to(struct daemon *daemon, const struct address *address);
/* Changes whenever the plan or the chains on the devices may have to. */
unsigned links_digest(struct daemon *daemon);
/* Renews the chains on the devices, and warns of links that are closed or missing. */
void links_hang_chains(struct daemon *daemon);

/*
 * Reports each name in `config` under which packets would never arrive. Returns an exit status: EXIT_USAGE
 * for a mistake, and EXIT_FAILURE if the interface may merely be late, so that systemd tries again.
 */
int links_check(struct daemon *daemon, const struct config *config, struct report *report);
