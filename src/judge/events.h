/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Events go to the listener, but a sandbox cannot flood it. */
#pragma once

#include "judge/world.h"

/* Refusals are all counted, but told only so often. */
void announce(struct world *world, const struct event *event);
/* Whether one more event of a kind fits its pace. One that does not is counted as suppressed. */
bool may_tell(struct world *world, uint64_t *quiet_until_ms, uint64_t every_ms, uint64_t burst);
/* Trips are paced apart from refusals, or a stream of pings would silence the tripwire. `node` may be NULL.
 */
bool may_tell_trip(struct world *world, struct sandbox *node);
/* Counts one more reply to the sandbox. Returns whether they come faster than any real client asks. */
bool is_flooding(const struct world *world, struct sandbox *sandbox);
