/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/departures.h"

static struct departure_key key_of(const char *interface, struct range range) {
	struct departure_key key = { .range = range };
	memcpy(key.interface.name, interface, strnlen(interface, sizeof key.interface.name - 1));
	return key;
}

void departure_forget(struct state *state, struct departure *departure) {
	HASH_DEL(state->departures, departure);
	free(departure);
}

static struct departure *find(const struct state *state, struct departure_key key) {
	struct departure *departure;
	HASH_FIND(hh, state->departures, &key, sizeof key, departure);
	return departure;
}

static bool has_expired(const struct state *state, const struct departure *departure) {
	return state->now_ms >= departure->heard_ms + DEPARTURE_SILENCE_MS;
}

void departure_add(struct state *state, const char *interface, struct range range) {
	struct departure *departure = must_alloc(sizeof *departure);
	*departure = (struct departure){ .key = key_of(interface, range), .heard_ms = state->now_ms };
	struct departure *earlier = find(state, departure->key);
	if (earlier)
		departure_forget(state, earlier);
	HASH_ADD(hh, state->departures, key, sizeof departure->key, departure);
}

struct departure *departure_spare(const struct state *state) {
	struct departure *oldest = state->departures;
	return oldest && (HASH_COUNT(oldest) >= DEPARTURES_AT_MOST || has_expired(state, oldest)) ? oldest
	                                                                                          : NULL;
}

bool departure_hear(struct state *state, const char *interface, const struct address *address) {
	for (unsigned bits = range_single(address).bits; bits && state->departures; bits--) {
		const struct departure *departure = find(state, key_of(interface, range_of(address, bits)));
		if (departure && !has_expired(state, departure)) {
			departure_add(state, interface, departure->key.range);
			return true;
		}
	}
	return false;
}

void departures_clear(struct state *state) {
	HASH_EACH(departure, state->departures)
		departure_forget(state, departure);
}
