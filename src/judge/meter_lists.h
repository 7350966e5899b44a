/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The lists by which the few meters that matter to a step are found among many. */
#pragma once

#include "judge/meters.h"

/* A sandbox's meters of one name, oldest first. */
struct namesakes {
	UT_hash_handle hh;
	TAILQ_HEAD(, meter) meters;
	const struct sandbox *sandbox; /* with the name, the key */
	char name[];
};

/* NULL if there are none. */
const struct namesakes *namesakes_of(const struct state *state, const struct sandbox *sandbox,
                                     const char *name);
void meter_list_name(struct state *state, struct meter *meter);
void meter_unlist_name(struct state *state, struct meter *meter);

/* A special meter is retired, or is a grant's. It has rules of its own for what it counts against. */
void meter_set_special(struct meter *meter, bool special);
/* A live one has something for leases_tick() to look after. */
void meter_set_live(struct state *state, struct meter *meter, bool live);
