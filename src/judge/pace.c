/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/pace.h"

#define PACKET_SIZE 1500

static double window_ms(const struct pace *pace) {
	return (double)(WINDOW_BUCKETS * limit_bucket_ms(pace->limit));
}

static uint64_t share_in(const struct pace *pace, uint64_t bytes, uint64_t span_ms) {
	return (uint64_t)((double)bytes * (double)span_ms / window_ms(pace));
}

uint64_t pace_trickle(const struct pace *pace, uint64_t span_ms) {
	return share_in(pace, pace->value - pace->burst, span_ms);
}

int64_t pace_room(const struct pace *pace, const uint64_t by_age[WINDOW_BUCKETS], uint64_t now_ms) {
	uint64_t bucket_ms = limit_bucket_ms(pace->limit), spent = 0;
	int64_t room = INT64_MAX;
	for (size_t age = 0; age < WINDOW_BUCKETS; age++) {
		uint64_t span_ms = age * bucket_ms + now_ms % bucket_ms;
		uint64_t allowed = pace->burst + pace_trickle(pace, span_ms);
		/* Two packets at the least, since that is how small a sender's bursts get. */
		if (pace->even && age == 1)
			allowed = MIN(allowed, MAX(share_in(pace, pace->value, span_ms), 2 * PACKET_SIZE));
		spent += by_age[age];
		room = MIN(room, (int64_t)allowed - (int64_t)spent);
	}
	return room;
}

uint64_t pace_wait_ms(const struct pace *pace, uint64_t bytes) {
	return (uint64_t)MIN((double)bytes * window_ms(pace) / (double)pace->value, (double)DAY_MS);
}
