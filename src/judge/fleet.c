/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/fleet.h"

#include "judge/events.h"

struct crowd {
	UT_hash_handle hh;
	const struct sandbox *last; /* that was counted; a sandbox may have several meters for a host */
	uint64_t writers, bytes, quiet_until_ms;
	char host[];
};

struct fleet_share {
	struct history received;
	uint64_t writer_until_ms;
	bool crowded;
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
	return meter->share && meter->share->crowded;
}

void fleet_note_received(const struct world *world, struct meter *meter, uint64_t bytes) {
	if (world->config->fleet)
		history_add(&share_of(meter)->received, LIMIT_BYTES_PER_MINUTE, world->now_ms, bytes);
}

static bool was_held_back(const struct world *world, const struct meter *meter) {
	return meter->share && world->now_ms < meter->share->writer_until_ms;
}

void fleet_note_held_back(const struct world *world, struct meter *meter) {
	share_of(meter)->writer_until_ms = world->now_ms + 2 * MINUTE_MS; /* longer than TCP backs off */
}

static bool may_be_writer(const struct world *world, const struct meter *meter) {
	uint64_t sent = meter_sent(meter, LIMIT_BYTES_PER_MINUTE, world->now_ms);
	bool downloads = meter->share &&
	                 sent < history_sum(&meter->share->received, LIMIT_BYTES_PER_MINUTE, world->now_ms);
	/* Behind a supervisor, the request layer tells better. */
	bool backstop = meter->sandbox->config && meter->sandbox->config->lifelines && !meter->of_requests;
	return !downloads && !backstop && meter_has_budget(world, meter, world->config->fleet);
}

static uint64_t written(const struct world *world, const struct meter *meter) {
	return may_be_writer(world, meter) ? meter_sent(meter, LIMIT_BYTES_PER_MINUTE, world->now_ms) : 0;
}

static struct crowd *find(const struct world *world, const char *host) {
	struct crowd *crowd;
	HASH_FIND_STR(world->crowds, host, crowd);
	return crowd;
}

static void count_writer(struct world *world, const struct meter *meter) {
	uint64_t bytes = written(world, meter);
	if (bytes <= world->config->fleet->limits[LIMIT_BYTES_PER_MINUTE] && !was_held_back(world, meter))
		return;
	struct crowd *crowd = find(world, meter->name);
	if (!crowd) {
		size_t size = strlen(meter->name) + 1;
		crowd = must_alloc(sizeof *crowd + size);
		memcpy(crowd->host, meter->name, size);
		HASH_ADD(hh, world->crowds, host, size - 1, crowd);
	}
	crowd->writers += crowd->last != meter->sandbox;
	crowd->last = meter->sandbox;
	crowd->bytes += bytes;
}

static void crowd_free(struct world *world, struct crowd *crowd) {
	HASH_DEL(world->crowds, crowd);
	free(crowd);
}

static void report(struct world *world, struct crowd *crowd) {
	const struct budget *fleet = world->config->fleet;
	if (world->now_ms < crowd->quiet_until_ms)
		return;
	if (!crowd->writers) {
		crowd_free(world, crowd);
	} else if (crowd->writers >= world->config->fleet_sandboxes) {
		const struct overrun overrun = { fleet, LIMIT_BYTES_PER_MINUTE,
			                         fleet->limits[LIMIT_BYTES_PER_MINUTE], crowd->bytes,
			                         .on_exceed = fleet->on_exceed };
		crowd->quiet_until_ms = world->now_ms + MINUTE_MS;
		announce(world, &(struct event){ .kind = EVENT_CROWD,
		                                 .host = crowd->host,
		                                 .sandboxes = crowd->writers,
		                                 .overrun = &overrun });
	}
}

void fleet_mark(const struct world *world, struct meter *meter) {
	const struct crowd *crowd = find(world, meter->name);
	bool crowded = crowd && world->config->fleet && crowd->writers >= world->config->fleet_sandboxes &&
	               (may_be_writer(world, meter) || was_held_back(world, meter));
	if (crowded || meter->share)
		share_of(meter)->crowded = crowded;
}

void fleet_review(struct world *world) {
	const struct meter *each;
	if (!world->config->fleet)
		return;
	HASH_EACH(crowd, world->crowds) {
		crowd->writers = crowd->bytes = 0;
		crowd->last = NULL;
	}
	HASH_EACH(sandbox, world->sandboxes)
		TAILQ_FOREACH(each, &sandbox->meters, link)
			count_writer(world, each);
	HASH_EACH(crowd, world->crowds)
		report(world, crowd);
	HASH_EACH(meter, world->meters)
		fleet_mark(world, meter);
}

void fleet_clear(struct world *world) {
	HASH_EACH(crowd, world->crowds)
		crowd_free(world, crowd);
}
