/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The elements that the ruleset's sets should hold. The caller frees them. */
#pragma once

#include "judge/state.h"
#include "kernel/elements.h"

/* Nodes, bridges, resolvers and proxies. It lacks what the next two give. */
struct elements plan_layout(const struct state *state);
/* The cuts of nodes' links, or of their own addresses where they share one. */
struct elements plan_cuts(const struct state *state);
/* Appends its addresses and subnets, which no other sandbox has. It gives nothing for a node. */
void plan_sandbox(struct elements *out, const struct sandbox *sandbox);
/* The part of that which follows from `enacted`. */
void plan_containment(struct elements *out, const struct sandbox *sandbox);
/* What it takes to keep those shut with no daemon. */
struct elements plan_closing(const struct elements *planned);
/* `set` is SET_QUARANTINED or SET_CUT. */
void plan_contained_range(struct elements *containment, enum set set, struct range range, const char *owner);
