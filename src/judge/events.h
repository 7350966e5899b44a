/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Events go to the listener, but a sandbox cannot flood it. */
#pragma once

#include "judge/state.h"

/* Refusals are all counted, but told only so often. */
void announce(struct state *state, const struct event *given);
/* Whether one more of something fits its pace. */
bool keeps_pace(const struct state *state, uint64_t *quiet_until_ms, uint64_t every_ms, uint64_t burst);
/* The same for an event. One that does not fit is counted as suppressed. */
bool may_tell(struct state *state, uint64_t *quiet_until_ms, uint64_t every_ms, uint64_t burst);
/* Trips are paced apart from refusals, or many pings would silence the tripwire. `node` may be NULL. */
bool may_tell_trip(struct state *state, struct sandbox *node);
/* Counts one more reply to the sandbox. Returns whether they come faster than any real client asks. */
bool is_flooding(const struct state *state, struct sandbox *sandbox);
