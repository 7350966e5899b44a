/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What has been spent, over the period of each kind of limit. */
#pragma once

#include "policy/budget.h"

/* 60 buckets to a period, and one more: nothing is forgotten early, or more than 1/60 late. */
#define WINDOW_BUCKETS 61

/* Only the buckets that hold something, oldest first. A total has one. */
struct window {
	uint64_t sum;
	size_t count;
	struct bucket {
		uint64_t number, amount; /* counted from the clock's start */
	} buckets[];
};

struct history {
	struct window *windows[LIMIT_COUNT]; /* NULL until needed */
};

uint64_t limit_bucket_ms(enum limit limit);

/* `at_ms` may lie in the past, or up to a second ahead. */
void history_add(struct history *history, enum limit limit, uint64_t at_ms, uint64_t amount);
void history_add_bytes(struct history *history, uint64_t at_ms, uint64_t bytes);
uint64_t history_sum(const struct history *history, enum limit limit, uint64_t now_ms);
/* Adds each bucket, times `weight`, to `by_age`, whose first place is the present bucket. */
void history_spread(const struct history *history, enum limit limit, uint64_t now_ms, uint64_t weight,
                    uint64_t by_age[WINDOW_BUCKETS]);
void history_merge(struct history *into, const struct history *from);
void history_clear(struct history *history);
