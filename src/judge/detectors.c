/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/detectors.h"

#include "judge/events.h"

#define LEARN_FOR_MINUTES DAY_MINUTES
#define LEARN_BUSY_MINUTES 60
#define NAMES_PER_WILDCARD 8 /* after this many, its hosts count as one */
#define COMMON_SANDBOXES 3
#define NEW_HOST_EVERY_MS (6 * MINUTE_MS)
#define NEW_HOST_BURST 10
#define NEWLY_USED_AT_MOST 4096
#define ACK_SHARE 16 /* an ACK for every segment is under a sixteenth of a download */

struct newly_used {
	UT_hash_handle hh;
	uint32_t since, sandboxes;
	char host[];
};

struct observation {
	struct state *state;
	struct sandbox *sandbox;
	struct baseline *own, *shared;
	const char *host, *name; /* the second is what the baselines call it */
	uint32_t minute;
};

static bool has_learnt(const struct baseline *baseline) {
	return baseline->last_used - baseline->first_used >= LEARN_FOR_MINUTES &&
	       baseline->busy_minutes >= LEARN_BUSY_MINUTES;
}

/* The policy's wildcard for the host, or without one, the host's siblings. False if it spells it out. */
static bool wildcard_of(const struct policy *policy, const char *host, char wildcard[static HOST_SIZE]) {
	const char *entry = policy_meter_name(policy, host), *parent = strchr(host, '.');
	if (strcmp(entry, host) == 0)
		return false;
	if (strcmp(entry, "*") == 0 && parent && strchr(parent + 1, '.') &&
	    !address_parse(host, &(struct address){ 0 }))
		snprintf(wildcard, HOST_SIZE, "*%s", parent);
	else
		text_copy(wildcard, HOST_SIZE, entry);
	return true;
}

static bool is_varied(const struct baseline *baseline, const char *wildcard) {
	const struct baseline_host *known = baseline_find_host(baseline, wildcard);
	return known && known->names >= NAMES_PER_WILDCARD;
}

static void count_name(struct baseline *baseline, const struct observation *seen, const char *wildcard) {
	if (baseline_find_host(baseline, seen->host))
		return;
	struct baseline_host *known = baseline_get_host(baseline, wildcard, seen->minute);
	known->names++;
	known->sandboxes = MAX(known->sandboxes, 1);
}

/* Some services give a new name for every job, and no list of those is ever complete. */
static const char *choose_name(const struct observation *seen, char wildcard[static HOST_SIZE]) {
	if (baseline_find_host(seen->own, seen->host) ||
	    !wildcard_of(seen->sandbox->config->policy, seen->host, wildcard))
		return seen->host;
	if (is_varied(seen->own, wildcard) || is_varied(seen->shared, wildcard)) {
		baseline_get_host(seen->own, wildcard, seen->minute)->names = NAMES_PER_WILDCARD;
		return wildcard;
	}
	count_name(seen->own, seen, wildcard);
	count_name(seen->shared, seen, wildcard);
	return seen->host;
}

static void newly_used_free(struct detectors *detectors, struct newly_used *entry) {
	HASH_DEL(detectors->newly_used, entry);
	free(entry);
}

static void count_newcomer(struct detectors *detectors, const struct observation *seen) {
	struct newly_used *entry;
	size_t length = strlen(seen->host);
	HASH_FIND(hh, detectors->newly_used, seen->host, length, entry);
	if (entry && seen->minute >= entry->since + HOUR_MINUTES) {
		newly_used_free(detectors, entry);
		entry = NULL;
	}
	if (!entry) {
		if (HASH_COUNT(detectors->newly_used) >= NEWLY_USED_AT_MOST)
			newly_used_free(detectors, detectors->newly_used);
		entry = must_alloc(sizeof *entry + length);
		entry->since = seen->minute;
		memcpy(entry->host, seen->host, length);
		HASH_ADD(hh, detectors->newly_used, host, length, entry);
	}
	if (++entry->sandboxes == (seen->state->config->fleet_sandboxes ?: FLEET_SANDBOXES))
		announce(seen->state, &(struct event){ .kind = EVENT_UNUSUAL,
		                                       .unusual = UNUSUAL_FLEET_HOST,
		                                       .host = seen->host,
		                                       .sandboxes = entry->sandboxes });
}

/* The sandbox has not used this host before. `shared` is what its policy's baseline knew of it. */
static void judge_first_use(struct detectors *detectors, const struct observation *seen,
                            const struct baseline_host *shared) {
	bool common = shared->common_since && seen->minute >= shared->common_since + HOUR_MINUTES;
	if (common || !(has_learnt(seen->own) || has_learnt(seen->shared)) ||
	    !may_tell(seen->state, &seen->own->quiet_until_ms, NEW_HOST_EVERY_MS, NEW_HOST_BURST))
		return;
	if (shared->sandboxes < (has_learnt(seen->own) ? COMMON_SANDBOXES : 1))
		announce(seen->state, &(struct event){ .kind = EVENT_UNUSUAL,
		                                       .unusual = UNUSUAL_HOST,
		                                       .sandbox = seen->sandbox,
		                                       .host = seen->host });
	count_newcomer(detectors, seen);
}

/* A peak becomes usual only on the next day, or a sender could raise its own limit step by step. */
static void move_to(struct baseline_host *known, uint32_t minute) {
	if (minute / DAY_MINUTES != known->used / DAY_MINUTES) {
		known->usual = MAX(known->peak, known->usual - known->usual / 16);
		known->peak = 0;
	}
	if (minute / PERIOD_MINUTES != known->used / PERIOD_MINUTES)
		known->sent = 0;
	known->used = minute;
}

static bool is_late(const struct baseline_host *known, uint32_t minute) {
	return minute / PERIOD_MINUTES + 1 == known->used / PERIOD_MINUTES;
}

static void learn_rate(const struct baseline *baseline, struct baseline_host *known, uint64_t sent) {
	known->peak = MAX(known->peak, sent);
	if (!has_learnt(baseline))
		known->usual = MAX(known->usual, sent);
}

/*
 * An agent's rate to its model varies from 1 to 17 MB a minute, so the factor is large. It shrinks for a busy
 * sandbox, which could otherwise not reach it within the default budget.
 */
static uint64_t rate_limit(uint64_t usual) {
	return MAX(64 * MIB, MIN(20 * usual, 4 * usual + 256 * MIB));
}

static void judge_rate(const struct observation *seen, struct baseline_host *own,
                       struct baseline_host *shared, struct counts counts) {
	if (is_late(own, seen->minute))
		return;
	move_to(own, seen->minute);
	if (!is_late(shared, seen->minute))
		move_to(shared, seen->minute);
	own->sent += less_or_zero(counts.bytes_out, counts.bytes_in / ACK_SHARE);
	learn_rate(seen->own, own, own->sent);
	learn_rate(seen->shared, shared, own->sent);
	if (!has_learnt(seen->own) && !has_learnt(seen->shared))
		return;
	uint64_t usual = has_learnt(seen->own) && own->usual ? own->usual : shared->usual;
	if (own->sent <= rate_limit(usual) || seen->minute < own->quiet_until)
		return;
	own->quiet_until = seen->minute + HOUR_MINUTES;
	announce(seen->state, &(struct event){ .kind = EVENT_UNUSUAL,
	                                       .unusual = UNUSUAL_RATE,
	                                       .sandbox = seen->sandbox,
	                                       .host = seen->name,
	                                       .bytes_out = own->sent,
	                                       .usual_bytes = usual });
}

void detectors_observe(struct detectors *detectors, struct state *state, struct sandbox *sandbox,
                       const char *host, struct counts counts, uint32_t minute) {
	char policy[NAME_SIZE] = "#", wildcard[HOST_SIZE];
	if (!detectors->ready || !sandbox->config)
		return;
	text_copy(policy + 1, sizeof policy / 2, sandbox->config->policy->sha256);
	struct observation seen = { state, sandbox, .host = host, .minute = minute };
	seen.own = baseline_use(&detectors->baselines, sandbox->name, minute, state->now_ms);
	seen.shared = baseline_use(&detectors->baselines, policy, minute, state->now_ms);
	seen.name = choose_name(&seen, wildcard);

	struct baseline_host *own = baseline_get_host(seen.own, seen.name, minute);
	struct baseline_host *shared = baseline_get_host(seen.shared, seen.name, minute);
	if (!own->sandboxes && seen.name == host)
		judge_first_use(detectors, &seen, shared);
	if ((!own->sandboxes || !shared->sandboxes) && shared->sandboxes < COMMON_SANDBOXES &&
	    ++shared->sandboxes == COMMON_SANDBOXES)
		shared->common_since = minute;
	own->sandboxes = 1;
	judge_rate(&seen, own, shared, counts);
}

void detectors_free(struct detectors *detectors) {
	HASH_EACH(entry, detectors->newly_used)
		newly_used_free(detectors, entry);
	baselines_free(&detectors->baselines);
}
