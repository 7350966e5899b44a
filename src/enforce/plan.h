/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The elements that the ruleset's sets should hold. The caller frees them. */
#pragma once

#include "judge/state.h"
#include "kernel/elements.h"

/* Nodes, bridges, resolvers and proxies. It lacks what the next two give. */
struct elements plan_layout(const struct state *state);
/* Appends its addresses and subnets, which no other sandbox has. A node's are in the layout. */
void plan_sandbox(struct elements *out, const struct sandbox *sandbox);
struct elements plan_containment(const struct state *state);
/* `set` is SET_QUARANTINED or SET_CUT. */
void plan_contained_range(struct elements *containment, enum set set, struct range range, const char *owner);
