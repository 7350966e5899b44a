/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What is usual for one sandbox, or for all those with one policy. Times are minutes of Unix time. A baseline
 * keeps a digest of each host's name, so its size does not depend on what a sandbox chooses.
 */
#pragma once

#include "judge/state.h"

#define BASELINES_AT_MOST CONFIG_SANDBOXES /* then the one that has gone unused the longest is forgotten */
#define BASELINE_HOSTS 256
#define HOUR_MINUTES 60U
#define DAY_MINUTES (24 * HOUR_MINUTES)

/* The history on disk holds these as they are, so a change here needs a new version of that file. */
struct baseline_host {
	uint64_t digest;
	uint64_t sent;  /* in the period of `used` */
	uint64_t peak;  /* the most in one period, on the day of `used` */
	uint64_t usual; /* the same for earlier days, fading */
	uint32_t used;  /* when it last was */
	uint32_t common_since, quiet_until;
	uint16_t sandboxes; /* that have used it */
	uint16_t names;     /* for a wildcard, the hosts that were seen under it */
};

_Static_assert(sizeof(struct baseline_host) == 48, "no padding");

struct baseline {
	UT_hash_handle hh;
	TAILQ_ENTRY(baseline) by_use, unsaved;
	uint64_t changed_ms; /* when it first differed from the disk; 0 if it does not */
	uint64_t quiet_until_ms;
	uint32_t first_used, last_used, busy_minutes;
	size_t host_count;
	struct baseline_host *hosts;
	char name[NAME_SIZE]; /* a sandbox's, or '#' and the start of a policy's digest */
};

struct baselines {
	struct baseline *by_name;
	TAILQ_HEAD(, baseline) by_use, unsaved; /* oldest first */
};

void baselines_init(struct baselines *baselines);
void baselines_free(struct baselines *baselines);

/* Finds or makes it, and notes that it is in use and about to change. */
struct baseline *baseline_use(struct baselines *baselines, const char *name, uint32_t minute,
                              uint64_t now_ms);
/* Takes one that was read from the disk. */
void baseline_adopt(struct baselines *baselines, struct baseline *baseline);
void baseline_saved(struct baselines *baselines, struct baseline *baseline);
void baseline_free(struct baseline *baseline);

/* The result of either lasts until the next host is added. */
struct baseline_host *baseline_find_host(const struct baseline *baseline, const char *host);
struct baseline_host *baseline_get_host(struct baseline *baseline, const char *host, uint32_t minute);
