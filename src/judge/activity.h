/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What each sandbox does with each host, minute by minute, until the history on disk takes it. It is for
 * people and for the detectors; budgets rest on the ledger. Only the daemon keeps it: with `state->activity`
 * NULL, the functions that count do nothing.
 */
#pragma once

#include "judge/detectors.h"

/*
 * How many names one sandbox can add to the history in a day, which bounds its part of the disk. Beyond the
 * first cap, a host is counted under the policy's entry for it. Beyond the others, it is OTHER_HOSTS.
 */
#define DAILY_HOSTS 128
#define DAILY_POLICY_ENTRIES 32
#define DAILY_REFUSED_HOSTS 32
#define OTHER_HOSTS "(other)"

struct sample {
	UT_hash_handle hh;
	uint64_t since_ms; /* when it was begun */
	struct counts counts;
	const char *sandbox, *host, *alias; /* these point into `names` */
	uint32_t minute;                    /* of Unix time; with the first two names, the key */
	char names[];
};

struct activity {
	uint64_t unix_offset_ms; /* from `now_ms` to Unix time */
	struct sample *samples;  /* oldest first */
	struct daily_names *daily_names;
	struct detectors detectors;
};

void activity_init(struct activity *activity);
void activity_free(struct activity *activity);
void activity_remove(struct activity *activity, struct sample *sample);
/* Forgets a few of the sandboxes that have done nothing today. */
void activity_expire(const struct state *state);

/* What happened between `from_ms` and now. Bytes are spread evenly over the minutes in between. */
void activity_count(struct state *state, struct sandbox *sandbox, const char *host, struct counts counts,
                    uint64_t from_ms);
/* Counts the event if it is a refusal. */
void activity_note(struct state *state, const struct event *event);
/* The time until a flow's counters are best read, which is just before a minute ends. At most `most_ms`. */
uint64_t activity_next_reading_ms(const struct state *state, uint64_t most_ms);
