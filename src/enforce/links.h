/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Ties the interfaces that the configuration names to the machine's devices. nft/links.nft has the rules. */
#pragma once

#include "enforce/enforcer.h"

/* Appends the devices that the kernel's sets follow, as SET_DEVICES. */
void links_read(struct enforcer *enforcer, struct elements *out);
/* Adds to `layout` the devices of its whole interfaces, and those in `before` that have been renamed. */
void links_plan(struct enforcer *enforcer, struct elements *layout, const struct elements *before);
/* Whether the route to it uses an interface on which every source is governed. */
bool links_lead_to(struct enforcer *enforcer, const struct address *address);
/* Changes whenever the plan or the chains on the devices may have to. */
unsigned links_digest(struct enforcer *enforcer);
/* Renews the chains on the devices, and warns of links that are closed or missing. */
void links_hang_chains(struct enforcer *enforcer);

/*
 * Reports each name in `config` under which packets would never arrive. Returns an exit status: EXIT_USAGE
 * for a mistake, and EXIT_FAILURE if the interface may merely be late, so that systemd tries again.
 */
int links_check(struct enforcer *enforcer, const struct config *config, struct report *report);
