/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/history.h"

#include <stdlib.h>
#include <string.h>

uint64_t limit_bucket_ms(enum limit limit) {
	return limit == LIMIT_BYTES_TOTAL ? UINT64_MAX : limit_period_ms(limit) / (WINDOW_BUCKETS - 1);
}

static void expire(struct window *window, uint64_t present) {
	size_t old = 0;
	while (old < window->count && window->buckets[old].number + WINDOW_BUCKETS <= present)
		window->sum -= window->buckets[old++].amount;
	window->count -= old;
	if (old)
		memmove(window->buckets, window->buckets + old, window->count * sizeof *window->buckets);
}

static void add_bucket(struct window **at, struct bucket bucket) {
	struct window *window = *at ? *at : must_alloc(sizeof *window);
	size_t place = window->count;
	while (place && window->buckets[place - 1].number >= bucket.number)
		place--;
	window->sum += bucket.amount;
	if (place < window->count && window->buckets[place].number == bucket.number) {
		window->buckets[place].amount += bucket.amount;
	} else {
		window = must(realloc(window, sizeof *window + (window->count + 1) * sizeof bucket));
		memmove(window->buckets + place + 1, window->buckets + place,
		        (window->count++ - place) * sizeof bucket);
		window->buckets[place] = bucket;
	}
	*at = window;
}

void history_add(struct history *history, enum limit limit, uint64_t at_ms, uint64_t amount) {
	struct window *window = history->windows[limit];
	uint64_t number = at_ms / limit_bucket_ms(limit);
	if (!amount)
		return;
	if (window)
		expire(window, less_or_zero(number, 1));
	/* No earlier than what is already there, so a clock that steps back refills nothing. */
	if (window && window->count)
		number = MAX(number, window->buckets[window->count - 1].number);
	add_bucket(&history->windows[limit], (struct bucket){ number, amount });
}

void history_add_bytes(struct history *history, uint64_t at_ms, uint64_t bytes) {
	for (enum limit limit = 0; limit_counts_bytes(limit); limit++)
		history_add(history, limit, at_ms, bytes);
}

uint64_t history_sum(const struct history *history, enum limit limit, uint64_t now_ms) {
	struct window *window = history->windows[limit];
	if (!window)
		return 0;
	expire(window, now_ms / limit_bucket_ms(limit));
	return window->sum;
}

void history_spread(const struct history *history, enum limit limit, uint64_t now_ms, uint64_t weight,
                    uint64_t by_age[WINDOW_BUCKETS]) {
	const struct window *window = history->windows[limit];
	uint64_t present = now_ms / limit_bucket_ms(limit);
	if (!history_sum(history, limit, now_ms))
		return;
	for (size_t i = 0; i < window->count; i++)
		by_age[less_or_zero(present, window->buckets[i].number)] +=
			window->buckets[i].amount * weight;
}

void history_merge(struct history *into, const struct history *from) {
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		for (size_t i = 0; from->windows[limit] && i < from->windows[limit]->count; i++)
			add_bucket(&into->windows[limit], from->windows[limit]->buckets[i]);
}

void history_clear(struct history *history) {
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		free(history->windows[limit]);
	*history = (struct history){ 0 };
}
