/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "learn/peak.h"

#include <stdlib.h>
#include <string.h>

#define SPANS (1 << 16)
#define JOINED_WITHIN_MS (2 * SECOND_MS)

/* A time at which the sum over a sliding window starts to grow faster or slower. */
struct bend {
	uint64_t at_ms;
	long double per_ms;
};

static int by_time(const void *left, const void *right) {
	const struct bend *a = left, *b = right;
	return (a->at_ms > b->at_ms) - (a->at_ms < b->at_ms);
}

static uint64_t busiest(const struct timeline *timeline, uint64_t window_ms, bool connections) {
	AUTO_FREE struct bend *bends = must_alloc((4 * timeline->count + 1) * sizeof *bends);
	size_t count = 0;
	EACH(span, timeline->spans, timeline->count) {
		uint64_t from_ms = span->from_ms, to_ms = MAX(span->to_ms, from_ms + 1);
		long double per_ms =
			(long double)(connections ? span->connections : span->bytes) / (to_ms - from_ms);
		bends[count++] = (struct bend){ from_ms, per_ms };
		bends[count++] = (struct bend){ to_ms, -per_ms };
		bends[count++] = (struct bend){ from_ms + window_ms, -per_ms };
		bends[count++] = (struct bend){ to_ms + window_ms, per_ms };
	}
	qsort(bends, count, sizeof *bends, by_time);
	long double sum = 0, per_ms = 0, most = 0;
	for (size_t i = 1; i < count; i++) {
		per_ms += bends[i - 1].per_ms;
		sum += per_ms * (bends[i].at_ms - bends[i - 1].at_ms);
		most = MAX(most, sum);
	}
	return (uint64_t)MIN(most + 0.5L, (long double)SPAN_BYTES_MAX);
}

struct peak peak_of_both(struct peak a, struct peak b) {
	return (struct peak){ MAX(a.minute, b.minute), MAX(a.hour, b.hour), MAX(a.day, b.day),
		              MAX(a.connections, b.connections) };
}

struct peak timeline_peak(const struct timeline *timeline) {
	return peak_of_both(timeline->earlier, (struct peak){ busiest(timeline, MINUTE_MS, false),
	                                                      busiest(timeline, HOUR_MS, false),
	                                                      busiest(timeline, DAY_MS, false),
	                                                      busiest(timeline, MINUTE_MS, true) });
}

void timeline_add(struct timeline *timeline, struct span span) {
	struct span *last = timeline->count ? &timeline->spans[timeline->count - 1] : NULL;
	if (last && MAX(span.to_ms, last->to_ms) <= MIN(span.from_ms, last->from_ms) + JOINED_WITHIN_MS) {
		*last = (struct span){ MIN(span.from_ms, last->from_ms), MAX(span.to_ms, last->to_ms),
			               MIN(span.bytes + last->bytes, SPAN_BYTES_MAX),
			               span.connections + last->connections };
		return;
	}
	if (last && timeline->count == SPANS) {
		timeline->earlier = timeline_peak(timeline);
		timeline->count /= 2;
		memmove(timeline->spans, timeline->spans + timeline->count, timeline->count * sizeof span);
	}
	*APPEND(timeline->spans, timeline->count) = span;
}
