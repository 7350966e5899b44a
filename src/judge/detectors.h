/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Findings about traffic that is allowed, but unusual. Each sandbox has a baseline, and so has each policy. A
 * sandbox is judged by its own once that has learnt for long enough, and until then by its policy's.
 * DETECTORS in egwd(8) gives the rules and their reasons.
 */
#pragma once

#include "judge/baselines.h"

#define PERIOD_MINUTES 10U /* over which a rate is taken */

/* Bytes are as conntrack counts them, with headers. */
struct counts {
	uint64_t bytes_out, bytes_in, connections, refusals;
};

static inline void counts_add(struct counts *sum, struct counts more) {
	sum->bytes_out += more.bytes_out;
	sum->bytes_in += more.bytes_in;
	sum->connections += more.connections;
	sum->refusals += more.refusals;
}

struct detectors {
	bool ready; /* the baselines of earlier runs are in place */
	struct baselines baselines;
	struct newly_used *newly_used; /* hosts that some sandbox has just turned to, oldest first */
};

/* Learns from what the sandbox did in that minute of Unix time, and announces what is unusual about it. */
void detectors_observe(struct detectors *detectors, struct state *state, struct sandbox *sandbox,
                       const char *host, struct counts counts, uint32_t minute);
void detectors_free(struct detectors *detectors);
