/* SPDX-License-Identifier: GPL-2.0-or-later */
/* One control node's part in a pool, or the sum of the others' parts. It holds no time of day. */
#pragma once

#include "policy/config.h"

/* What credit is given in. */
enum measure { MEASURE_PAYLOAD, MEASURE_OVERHEAD, MEASURE_CONNECTIONS, MEASURE_COUNT };

/* An operator's `quarantine --pool` or `release --pool`. */
struct pool_order {
	uint64_t number; /* one more than the last that its control node knew; 0 if there has been none */
	bool quarantine;
	char by[160], reason[256];
};

struct pool_part {
	uint64_t limits[LIMIT_COUNT];              /* 0 where there is none */
	uint64_t used[MEASURE_COUNT][LIMIT_COUNT]; /* in each window, with all that may have left */
	uint64_t spent[LIMIT_COUNT];               /* what of that surely left */
	uint64_t heaviest[LIMIT_COUNT];            /* the most that one member spent */
	uint64_t exceeded[LIMIT_COUNT];            /* 1 if a member has just exceeded it, under `deny` */
	uint64_t credit[MEASURE_COUNT];            /* what may yet leave */
	struct pool_order order;
};

const char *measure_key(enum measure measure);
/* How a limit applies to a measure; 0 if it does not. */
uint64_t measure_limit(const uint64_t limits[LIMIT_COUNT], enum measure measure, enum limit limit);
/* Gives each limit the lower of the two values. */
void limits_lower(uint64_t limits[LIMIT_COUNT], const uint64_t to[LIMIT_COUNT]);
/* Credit lapses unless it is renewed within this time: the shortest period of these limits. */
uint64_t credit_lifetime_ms(const uint64_t limits[LIMIT_COUNT]);

/* Of two orders that did not know of each other, the quarantine wins. */
static inline bool order_is_newer(const struct pool_order *order, const struct pool_order *than) {
	return order->number != than->number ? order->number > than->number
	                                     : order->quarantine && !than->quarantine;
}
