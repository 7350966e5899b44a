/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "policy/pool_part.h"

const char *measure_key(enum measure measure) {
	static const char *const keys[] = { "payload", "overhead", "connections" };
	return keys[measure];
}

uint64_t measure_limit(const uint64_t limits[LIMIT_COUNT], enum measure measure, enum limit limit) {
	if (measure == MEASURE_OVERHEAD)
		return overhead_of_limits(limits, limit);
	bool applies = measure == MEASURE_PAYLOAD ? limit_counts_bytes(limit)
	                                          : limit == LIMIT_CONNECTIONS_PER_MINUTE;
	return applies ? limits[limit] : 0;
}

void limits_lower(uint64_t limits[LIMIT_COUNT], const uint64_t to[LIMIT_COUNT]) {
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		if (to[limit] && (!limits[limit] || to[limit] < limits[limit]))
			limits[limit] = to[limit];
}

uint64_t credit_lifetime_ms(const uint64_t limits[LIMIT_COUNT]) {
	uint64_t least = DAY_MS;
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		if (limits[limit])
			least = MIN(least, limit_period_ms(limit));
	return least;
}
