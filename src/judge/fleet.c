/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/fleet.h"

#include "judge/events.h"

#define REVIEW_EFFORT 1024 /* sandboxes and meters */

struct fleet_host {
	UT_hash_handle hh;
	const struct sandbox *last; /* that was counted; a sandbox may have several meters for a host */
	uint64_t writers;           /* at the last whole count */
	uint64_t counted, bytes, quiet_until_ms;
	char host[];
};

struct fleet_share {
	struct history received;
	uint64_t writer_until_ms;
	bool held;
};

static struct fleet_share *share_of(struct meter *meter) {
	if (!meter->share)
		meter->share = must_alloc(sizeof *meter->share);
	return meter->share;
}

void fleet_forget(struct meter *meter) {
	if (meter->share)
		history_clear(&meter->share->received);
	free(meter->share);
	meter->share = NULL;
}

bool fleet_holds(const struct meter *meter) {
	return meter->share && meter->share->held;
}

void fleet_note_received(const struct state *state, struct meter *meter, uint64_t bytes) {
	if (state->config->fleet)
		history_add(&share_of(meter)->received, LIMIT_BYTES_PER_MINUTE, state->now_ms, bytes);
}

static bool was_held_back(const struct state *state, const struct meter *meter) {
	return meter->share && state->now_ms < meter->share->writer_until_ms;
}

void fleet_note_held_back(const struct state *state, struct meter *meter) {
	share_of(meter)->writer_until_ms = state->now_ms + 2 * MINUTE_MS; /* longer than TCP backs off */
}

static bool may_be_writer(const struct state *state, const struct meter *meter) {
	uint64_t sent = meter_sent(meter, LIMIT_BYTES_PER_MINUTE, state->now_ms);
	bool downloads = meter->share &&
	                 sent < history_sum(&meter->share->received, LIMIT_BYTES_PER_MINUTE, state->now_ms);
	/* Behind a supervisor, the request layer tells better. */
	bool backstop = meter->sandbox->config && meter->sandbox->config->lifelines && !meter->of_requests;
	return !downloads && !backstop &&
	       meter_has_budget(state, meter, config_of(state, meter->sandbox)->fleet);
}

static uint64_t written(const struct state *state, const struct meter *meter) {
	return may_be_writer(state, meter) ? meter_sent(meter, LIMIT_BYTES_PER_MINUTE, state->now_ms) : 0;
}

static struct fleet_host *find(const struct state *state, const char *host) {
	struct fleet_host *fleet_host;
	HASH_FIND_STR(state->fleet_hosts, host, fleet_host);
	return fleet_host;
}

static void count_writer(struct state *state, const struct meter *meter) {
	uint64_t bytes = written(state, meter);
	if (bytes <= state->config->fleet->limits[LIMIT_BYTES_PER_MINUTE] && !was_held_back(state, meter))
		return;
	struct fleet_host *fleet_host = find(state, meter->name);
	if (!fleet_host) {
		size_t size = strlen(meter->name) + 1;
		fleet_host = must_alloc(sizeof *fleet_host + size);
		memcpy(fleet_host->host, meter->name, size);
		HASH_ADD(hh, state->fleet_hosts, host, size - 1, fleet_host);
	}
	fleet_host->counted += fleet_host->last != meter->sandbox;
	fleet_host->last = meter->sandbox;
	fleet_host->bytes += bytes;
}

static void fleet_host_free(struct state *state, struct fleet_host *fleet_host) {
	HASH_DEL(state->fleet_hosts, fleet_host);
	free(fleet_host);
}

static void report(struct state *state, struct fleet_host *fleet_host) {
	const struct budget *fleet = state->config->fleet;
	fleet_host->writers = fleet_host->counted;
	if (state->now_ms < fleet_host->quiet_until_ms)
		return;
	if (!fleet_host->writers) {
		fleet_host_free(state, fleet_host);
	} else if (fleet_host->writers >= state->config->fleet_sandboxes) {
		const struct overrun overrun = { fleet, LIMIT_BYTES_PER_MINUTE,
			                         fleet->limits[LIMIT_BYTES_PER_MINUTE], fleet_host->bytes,
			                         .on_exceed = fleet->on_exceed };
		fleet_host->quiet_until_ms = state->now_ms + MINUTE_MS;
		announce(state, &(struct event){ .kind = EVENT_FLEET,
		                                 .host = fleet_host->host,
		                                 .sandboxes = fleet_host->writers,
		                                 .overrun = &overrun });
	}
}

void fleet_mark(const struct state *state, struct meter *meter) {
	const struct fleet_host *fleet_host = find(state, meter->name);
	bool held = fleet_host && state->config->fleet &&
	            fleet_host->writers >= state->config->fleet_sandboxes &&
	            (may_be_writer(state, meter) || was_held_back(state, meter));
	if (held || meter->share)
		share_of(meter)->held = held;
}

void fleet_begin_review(struct state *state) {
	if (!state->config->fleet || state->fleet_phase != FLEET_IDLE)
		return;
	HASH_EACH(fleet_host, state->fleet_hosts) {
		fleet_host->counted = fleet_host->bytes = 0;
		fleet_host->last = NULL;
	}
	state->fleet_phase = FLEET_COUNTING;
	walk_begin(state, WALK_FLEET);
}

static void end_phase(struct state *state) {
	bool counted = state->fleet_phase == FLEET_COUNTING && state->config->fleet;
	state->fleet_phase = counted ? FLEET_MARKING : FLEET_IDLE;
	if (!counted)
		return;
	HASH_EACH(fleet_host, state->fleet_hosts)
		report(state, fleet_host);
	walk_begin(state, WALK_FLEET);
}

bool fleet_review(struct state *state) {
	struct meter *meter;
	for (size_t effort = 0; state->fleet_phase != FLEET_IDLE && effort < REVIEW_EFFORT; effort++) {
		const struct sandbox *sandbox = walk_next(state, WALK_FLEET);
		if (!sandbox) {
			end_phase(state);
			continue;
		}
		effort += sandbox->meter_count;
		TAILQ_FOREACH(meter, &sandbox->meters, link)
			if (state->fleet_phase == FLEET_MARKING)
				fleet_mark(state, meter);
			else if (state->config->fleet) /* a reload may have removed it */
				count_writer(state, meter);
	}
	return state->fleet_phase != FLEET_IDLE;
}

void fleet_clear(struct state *state) {
	HASH_EACH(fleet_host, state->fleet_hosts)
		fleet_host_free(state, fleet_host);
}
