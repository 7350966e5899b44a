/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Addresses that were a sandbox's or a node's until a detach, a reload or a restart took them away. What
 * still runs there is refused like any unknown source, but is no sign of an escape, so it trips nothing.
 */
#pragma once

#include "judge/state.h"

#define DEPARTURES_AT_MOST 65536
#define DEPARTURE_SILENCE_MS (24 * HOUR_MS)

struct departure {
	UT_hash_handle hh;
	struct departure_key {
		struct interface interface;
		struct range range;
	} key;
	uint64_t heard_ms;
};

/* Make room first. */
void departure_add(struct state *state, const char *interface, struct range range);
/* The one that has been silent longest, if that is a day or the table is full. Otherwise NULL. */
struct departure *departure_spare(const struct state *state);
void departure_forget(struct state *state, struct departure *departure);
/* Whether it is a departure. One that has sent nothing for a day no longer is. */
bool departure_hear(struct state *state, const char *interface, const struct address *address);
void departures_clear(struct state *state);
