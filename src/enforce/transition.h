/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Takes the sandboxes from one configuration to the next, a few at a time. Those that leave, or give up their
 * addresses, go first. Then the nodes and all that is no sandbox's own change in one step, and then the
 * others follow. Each sandbox is wholly under one configuration or the other, and one that keeps its place
 * keeps its leases.
 *
 * Some have to change in that one step, or an address would be ungoverned or lose its connections: those that
 * trade an address on a shared link or keep another, and those whose link passes to another node or bridge,
 * or whose node gets another link.
 */
#pragma once

#include "enforce/enforcer.h"

/* Start it as { from, to }. Neither may change until the end. */
struct transition {
	const struct config *from, *to;
	enum transition_phase {
		TRANSITION_MATCHING,
		TRANSITION_LEAVING,
		TRANSITION_SWITCHING,
		TRANSITION_ARRIVING
	} phase;
	size_t matched;
	struct sandbox **tied; /* to that one step */
	size_t tied_count;
	bool new_sources; /* as in struct change; conntrack is read once, at the end */
};

/* Does a step, and returns whether more is left. Not while apply_is_ending(). It may free any flow. */
bool transition_proceed(struct enforcer *enforcer, struct transition *transition);
