/* SPDX-License-Identifier: GPL-2.0-or-later */
/* One trip to the parser costs more than it takes to read several hellos, so those that wait go together. */
#pragma once

#include "enforce/turns.h"
#include "judge/state.h"

/*
 * Call before a packet is judged. Gives `facts` to those of it and the next few in its line that begin a
 * stream. Only the line's owner can be blamed if the parser fails, so only its flows count.
 */
void read_ahead(struct state *state, const void *owner, struct kept_packet *first);
