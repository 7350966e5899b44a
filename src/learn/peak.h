/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The busiest minute, hour and day of what one sandbox sent to one host. */
#pragma once

#include "base/util.h"

#define SPAN_BYTES_MAX (UINT64_C(1) << 44) /* so that no sum wraps */

/* Payload that left evenly between two times. */
struct span {
	uint64_t from_ms, to_ms, bytes, connections;
};

struct peak {
	uint64_t minute, hour, day; /* payload */
	uint64_t connections;       /* in a minute */
};

struct timeline {
	struct span *spans;
	size_t count;
	struct peak earlier; /* of the spans that made way for newer ones */
};

void timeline_add(struct timeline *timeline, struct span span);
struct peak timeline_peak(const struct timeline *timeline);
/* The larger of each figure. */
struct peak peak_of_both(struct peak a, struct peak b);
