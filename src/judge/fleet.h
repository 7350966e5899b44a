/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Many sandboxes, each within its own budget, can still carry a lot to one host. A sandbox is a writer to a
 * host if in the last minute it sent more than the fleet's limit there, and more than it received.
 */
#pragma once

#include "judge/ledger.h"

/* A review counts each host's writers, reports crowds, and marks their meters. Begin one every second. */
void fleet_begin_review(struct state *state);
/* Does a part of it. Returns whether any is left. */
bool fleet_review(struct state *state);
/* A new meter needs this at once: at line rate, the second until the next review is a gigabyte. */
void fleet_mark(const struct state *state, struct meter *meter);
/* It would be a writer but for the throttle, and must go on counting as one. */
void fleet_note_held_back(const struct state *state, struct meter *meter);
void fleet_note_received(const struct state *state, struct meter *meter, uint64_t bytes);
/* Whether the fleet's budget applies to this meter now. */
bool fleet_holds(const struct meter *meter);
void fleet_forget(struct meter *meter);
void fleet_clear(struct state *state);
