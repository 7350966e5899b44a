/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The one way in which a change of sandboxes, or of their containment, reaches the kernel. Those that return
 * a bool say whether the kernel has it; if not, apply_repairs() goes on trying.
 */
#pragma once

#include "enforce/enforcer.h"

/* Start it as { 0 }, say what changes, and then apply it. */
struct change {
	struct sandbox **sandboxes; /* whose flows and counters need a look */
	size_t count;
	struct elements before; /* what the kernel has for those */
	bool new_sources;       /* conntrack may have connections of theirs from before they were governed */
};

/* Call before its configuration is freed, and not while apply_is_ending(). */
void change_remove(struct enforcer *enforcer, struct change *change, struct sandbox *sandbox);
struct sandbox *change_add(struct enforcer *enforcer, struct change *change,
                           const struct sandbox_config *config);
bool apply_change(struct enforcer *enforcer, struct change *change);

/* Cheap when the judge has contained nothing new. */
bool apply_containment(struct enforcer *enforcer);
/* Takes over the quarantines and cuts that the kernel's sets hold. */
void apply_found_containment(struct enforcer *enforcer, const struct elements *found);
/* Call once the disk has it as lifted, and its evidence has been taken. */
bool apply_lift(struct enforcer *enforcer, struct sandbox *sandbox, bool keep_spent);

/* Does a step of what those left for later, and returns whether more is left. It may free any flow. */
bool apply_proceed(struct enforcer *enforcer);
/* Whether some containment has yet to reach the rules. */
bool apply_is_enacting(const struct enforcer *enforcer);
/* The same, or some change to reach its sandbox's flows. */
bool apply_is_under_way(const struct enforcer *enforcer);
/* Whether any that is contained may still have connections. */
bool apply_is_ending(const struct enforcer *enforcer);

/* Call when the interfaces have changed. */
void apply_devices(struct enforcer *enforcer);
/* Replaces the tables if they need it. */
void apply_repairs(struct enforcer *enforcer);
