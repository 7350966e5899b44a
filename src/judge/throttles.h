/* SPDX-License-Identifier: GPL-2.0-or-later */
/* When a budget that has held a host back will let go of it. A sandbox may be told this. */
#pragma once

#include "judge/ledger.h"

#define THROTTLE_ENDLESS UINT64_MAX

struct throttle {
	uint64_t left_ms; /* if nothing more is sent; 0 if there is no throttle */
	enum on_exceed on_exceed;
};

void throttle_note(const struct state *state, struct meter *meter, const struct assessment *assessment);
/*
 * A throttle ends when half of its limit is free, and `refuse` when there is room for a segment. A budget
 * that quarantines has no bearing on the answer.
 */
struct throttle throttle_of(const struct state *state, struct meter *meter);
