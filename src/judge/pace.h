/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Keeps a window from running dry. Part of a limit may be spent at once, and the rest comes evenly over its
 * period: in any span of length L, at most
 *
 *     burst + (limit - burst) * L / period
 *
 * leaves. That still lets a steady sender reach the limit, and after a burst there is always more to come.
 */
#pragma once

#include "judge/history.h"

struct pace {
	enum limit limit; /* any but a total */
	uint64_t value, burst;
	bool even; /* it has had to wait just now, so it gets no new burst when an old one leaves the window
	            */
};

/* How much may leave now, given what history_spread() says has left. Negative while it is overdrawn. */
int64_t pace_room(const struct pace *pace, const uint64_t by_age[WINDOW_BUCKETS], uint64_t now_ms);
/* The least time in which so much more room can come, and how much surely comes in a span. */
uint64_t pace_wait_ms(const struct pace *pace, uint64_t bytes);
uint64_t pace_trickle(const struct pace *pace, uint64_t span_ms);
