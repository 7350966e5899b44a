/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Quarantines, cuts and the tripwire. */
#pragma once

#include "judge/events.h"

/* Quarantines a sandbox or cuts a node, unless it already is. `host` may be NULL. */
void contain(struct state *state, struct sandbox *sandbox, const char *by, enum reason code, const char *host,
             const char *reason);
/* For what the kernel's sets hold: the last daemon may have died before it saved that. */
void contain_as_found(struct state *state, const char *name, bool cut);
/* Takes over its texts. Nothing is saved or enacted for it. */
void containment_set(struct sandbox *sandbox, struct containment next);
void containment_clear(struct state *state, struct sandbox *sandbox);
/* Puts it first in the list `unenacted`, or takes it out. */
void containment_set_unenacted(struct state *state, struct sandbox *sandbox, bool is_unenacted);
/* Takes the next from that list, or gives NULL. A node on a shared link brings its sandboxes first. */
struct sandbox *containment_next_unenacted(struct state *state);
/* Brings `enacted` up to date. */
void containment_note_enacted(struct sandbox *sandbox);
/* Puts it at the end of the list `ending`, or takes it out. */
void containment_set_ending(struct state *state, struct sandbox *sandbox, bool is_ending);
/* The first in that list, or NULL. A node brings its sandboxes first: its evidence has their counts. */
struct sandbox *containment_next_ending(struct state *state);
/* Why nothing of this sandbox's may leave, or REASON_NONE. */
enum reason containment_refusal(const struct sandbox *sandbox);

/* Whether a trip cuts this node, which may be NULL, or is only reported. */
bool trip_cuts(const struct sandbox *node);
/* A node, or something unknown behind it, started a flow that it was not allowed. */
void tripwire(struct state *state, struct sandbox *node, const struct event *refusal);
