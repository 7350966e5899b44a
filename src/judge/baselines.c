/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/baselines.h"

void baselines_init(struct baselines *baselines) {
	baselines->by_name = NULL;
	TAILQ_INIT(&baselines->by_use);
	TAILQ_INIT(&baselines->unsaved);
}

void baseline_free(struct baseline *baseline) {
	free(baseline->hosts);
	free(baseline);
}

void baseline_saved(struct baselines *baselines, struct baseline *baseline) {
	if (baseline->changed_ms)
		TAILQ_REMOVE(&baselines->unsaved, baseline, unsaved);
	baseline->changed_ms = 0;
}

static void forget(struct baselines *baselines, struct baseline *baseline) {
	baseline_saved(baselines, baseline);
	TAILQ_REMOVE(&baselines->by_use, baseline, by_use);
	HASH_DEL(baselines->by_name, baseline);
	baseline_free(baseline);
}

void baselines_free(struct baselines *baselines) {
	HASH_EACH(baseline, baselines->by_name)
		forget(baselines, baseline);
}

void baseline_adopt(struct baselines *baselines, struct baseline *baseline) {
	if (HASH_COUNT(baselines->by_name) >= BASELINES_AT_MOST)
		forget(baselines, TAILQ_FIRST(&baselines->by_use));
	HASH_ADD_STR(baselines->by_name, name, baseline);
	TAILQ_INSERT_TAIL(&baselines->by_use, baseline, by_use);
}

struct baseline *baseline_use(struct baselines *baselines, const char *name, uint32_t minute,
                              uint64_t now_ms) {
	struct baseline *baseline;
	HASH_FIND_STR(baselines->by_name, name, baseline);
	if (!baseline) {
		baseline = must_alloc(sizeof *baseline);
		text_copy(baseline->name, sizeof baseline->name, name);
		baseline->first_used = minute;
		baseline_adopt(baselines, baseline);
	}
	TAILQ_REMOVE(&baselines->by_use, baseline, by_use);
	TAILQ_INSERT_TAIL(&baselines->by_use, baseline, by_use);
	if (!baseline->changed_ms) {
		baseline->changed_ms = MAX(now_ms, 1);
		TAILQ_INSERT_TAIL(&baselines->unsaved, baseline, unsaved);
	}
	baseline->busy_minutes += minute > baseline->last_used;
	/* A count may come some minutes late. More than an hour means that the clock was set back. */
	if (minute > baseline->last_used || minute + HOUR_MINUTES < baseline->last_used) {
		baseline->first_used = MIN(baseline->first_used, minute);
		baseline->last_used = minute;
	}
	return baseline;
}

struct baseline_host *baseline_find_host(const struct baseline *baseline, const char *host) {
	uint64_t digest = hash_text_unkeyed(host);
	EACH(known, baseline->hosts, baseline->host_count)
		if (known->digest == digest)
			return known;
	return NULL;
}

/* What only one sandbox has used goes first, so that it cannot push out what its neighbours use. */
static struct baseline_host *least_needed(const struct baseline *baseline) {
	struct baseline_host *least = baseline->hosts;
	EACH(known, baseline->hosts, baseline->host_count)
		if ((known->sandboxes > 1) == (least->sandboxes > 1) ? known->used < least->used
		                                                     : known->sandboxes <= 1)
			least = known;
	return least;
}

struct baseline_host *baseline_get_host(struct baseline *baseline, const char *host, uint32_t minute) {
	struct baseline_host *known = baseline_find_host(baseline, host);
	if (known)
		return known;
	known = baseline->host_count < BASELINE_HOSTS ? APPEND(baseline->hosts, baseline->host_count)
	                                              : least_needed(baseline);
	*known = (struct baseline_host){ .digest = hash_text_unkeyed(host), .used = minute };
	return known;
}
