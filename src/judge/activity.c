/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/activity.h"

#include "judge/aliases.h"

#define EARLY_MS 500 /* a reading comes about this long before the minute's end, so that it is never late */
#define SPREAD_AT_MOST_MS (10 * MINUTE_MS)
#define EXPIRED_AT_ONCE 64

_Static_assert(offsetof(struct sample, names) == offsetof(struct sample, minute) + sizeof(uint32_t),
               "one key");

enum name_kind { NAME_HOST, NAME_POLICY_ENTRY, NAME_REFUSED, NAME_KINDS };

struct daily_names {
	UT_hash_handle hh;
	uint32_t day;
	uint16_t of_kind[NAME_KINDS];
	size_t count;
	unsigned *hashes;
	char sandbox[];
};

static uint64_t unix_ms(const struct state *state, uint64_t at_ms) {
	return at_ms + state->activity->unix_offset_ms;
}

static uint32_t today(const struct state *state) {
	return (uint32_t)(unix_ms(state, state->now_ms) / DAY_MS);
}

static void daily_names_free(struct activity *activity, struct daily_names *daily) {
	HASH_DEL(activity->daily_names, daily);
	free(daily->hashes);
	free(daily);
}

static struct daily_names *daily_names_of(const struct state *state, const struct sandbox *sandbox) {
	struct daily_names *daily;
	size_t length = strlen(sandbox->name);
	HASH_FIND(hh, state->activity->daily_names, sandbox->name, length, daily);
	if (daily && daily->day == today(state))
		return daily;
	if (daily)
		daily_names_free(state->activity, daily);
	daily = must_alloc(sizeof *daily + length);
	daily->day = today(state);
	memcpy(daily->sandbox, sandbox->name, length);
	HASH_ADD(hh, state->activity->daily_names, sandbox, length, daily);
	return daily;
}

static bool has_room_for(struct daily_names *daily, const char *name, enum name_kind kind) {
	static const uint16_t caps[] = { DAILY_HOSTS, DAILY_POLICY_ENTRIES, DAILY_REFUSED_HOSTS };
	unsigned hash = hash_bytes(name, strlen(name));
	EACH(known, daily->hashes, daily->count)
		if (*known == hash)
			return true;
	if (daily->of_kind[kind] >= caps[kind])
		return false;
	daily->of_kind[kind]++;
	*APPEND(daily->hashes, daily->count) = hash;
	return true;
}

static const char *name_to_record(const struct state *state, const struct sandbox *sandbox, const char *host,
                                  bool refused) {
	struct daily_names *daily = daily_names_of(state, sandbox);
	if (has_room_for(daily, host, refused ? NAME_REFUSED : NAME_HOST))
		return host;
	const char *entry =
		refused || !sandbox->config ? NULL : policy_meter_name(sandbox->config->policy, host);
	return entry && has_room_for(daily, entry, NAME_POLICY_ENTRY) ? entry : OTHER_HOSTS;
}

static struct sample *sample_of(const struct state *state, const struct sandbox *sandbox, const char *host,
                                uint32_t minute) {
	struct {
		uint32_t minute;
		char names[NAME_SIZE + HOST_SIZE];
	} key = { .minute = minute };
	size_t host_at = strlen(sandbox->name) + 1;
	memcpy(key.names, sandbox->name, host_at);
	text_copy(key.names + host_at, HOST_SIZE, host);
	size_t alias_at = host_at + strlen(key.names + host_at) + 1;
	struct sample *sample;
	HASH_FIND(hh, state->activity->samples, &key, sizeof minute + alias_at, sample);
	if (sample)
		return sample;
	size_t alias_size = strlen(sandbox_alias(sandbox)) + 1;
	sample = must_alloc(sizeof *sample + alias_at + alias_size);
	*sample = (struct sample){ .since_ms = state->now_ms,
		                   .sandbox = sample->names,
		                   .host = sample->names + host_at,
		                   .alias = sample->names + alias_at,
		                   .minute = minute };
	memcpy(sample->names, key.names, alias_at);
	memcpy(sample->names + alias_at, sandbox_alias(sandbox), alias_size);
	HASH_ADD(hh, state->activity->samples, minute, sizeof minute + alias_at, sample);
	return sample;
}

/* Takes `part` of `whole` out of the amount. */
static uint64_t take_share(uint64_t *amount, uint64_t part, uint64_t whole) {
	uint64_t share = part < whole ? *amount / whole * part + *amount % whole * part / whole : *amount;
	*amount -= share;
	return share;
}

void activity_count(struct state *state, struct sandbox *sandbox, const char *host, struct counts counts,
                    uint64_t from_ms) {
	bool used = counts.bytes_out || counts.bytes_in || counts.connections;
	if (!state->activity || !(used || counts.refusals))
		return;
	const char *name = name_to_record(state, sandbox, host, !used);
	uint64_t end_ms = unix_ms(state, state->now_ms);
	/* What follows an early reading belongs to the next minute. */
	uint64_t span_ms =
		MIN(less_or_zero(state->now_ms, from_ms + 2 * (uint64_t)EARLY_MS), SPREAD_AT_MOST_MS);
	for (uint64_t at_ms = less_or_zero(end_ms, span_ms), next_ms; at_ms <= end_ms; at_ms = next_ms) {
		uint32_t minute = (uint32_t)(at_ms / MINUTE_MS);
		struct counts share = counts;
		next_ms = (at_ms / MINUTE_MS + 1) * MINUTE_MS;
		if (next_ms <= end_ms)
			share = (struct counts){
				.bytes_out = take_share(&counts.bytes_out, next_ms - at_ms, end_ms - at_ms),
				.bytes_in = take_share(&counts.bytes_in, next_ms - at_ms, end_ms - at_ms)
			};
		if (!share.bytes_out && !share.bytes_in && !share.connections && !share.refusals)
			continue;
		counts_add(&sample_of(state, sandbox, name, minute)->counts, share);
		if (used)
			detectors_observe(&state->activity->detectors, state, sandbox, host, share, minute);
	}
}

void activity_note(struct state *state, const struct event *event) {
	if (!state->activity || !event->refusal || !event->sandbox ||
	    (event->kind != EVENT_DNS && event->kind != EVENT_FLOW))
		return;
	const char *host = event->host && *event->host ? event->host : NULL;
	const struct words address =
		!host && event->tuple ? address_text(&event->tuple->destination) : (struct words){ "" };
	activity_count(state, event->sandbox, host ?: (*address.text ? address.text : OTHER_HOSTS),
	               (struct counts){ .refusals = 1 }, state->now_ms);
}

uint64_t activity_next_reading_ms(const struct state *state, uint64_t most_ms) {
	if (!state->activity)
		return most_ms;
	/* Counted from a little ahead, so that the reading that this asks for does not ask for another. */
	uint64_t ahead_ms = unix_ms(state, state->now_ms) + EARLY_MS + WHEEL_TICK_MS;
	return MIN(most_ms, WHEEL_TICK_MS + MINUTE_MS - ahead_ms % MINUTE_MS);
}

void activity_remove(struct activity *activity, struct sample *sample) {
	HASH_DEL(activity->samples, sample);
	free(sample);
}

void activity_expire(const struct state *state) {
	struct activity *activity = state->activity;
	for (size_t i = 0;
	     i < EXPIRED_AT_ONCE && activity->daily_names && activity->daily_names->day != today(state); i++)
		daily_names_free(activity, activity->daily_names);
}

void activity_init(struct activity *activity) {
	*activity = (struct activity){ 0 };
	baselines_init(&activity->detectors.baselines);
}

void activity_free(struct activity *activity) {
	HASH_EACH(sample, activity->samples)
		activity_remove(activity, sample);
	HASH_EACH(daily, activity->daily_names)
		daily_names_free(activity, daily);
	detectors_free(&activity->detectors);
}
