/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/departures.h"

static struct departure_key key_of(const char *interface, struct range range) {
	struct departure_key key = { .range = range };
	memcpy(key.interface.name, interface, strnlen(interface, sizeof key.interface.name - 1));
	return key;
}

static void forget(struct state *state, struct departure *departure) {
	HASH_DEL(state->departures, departure);
	free(departure);
}

static bool take_out(struct state *state, const struct departure_key *key) {
	struct departure *departure;
	HASH_FIND(hh, state->departures, key, sizeof *key, departure);
	if (!departure)
		return false;
	forget(state, departure);
	return true;
}

void departure_add(struct state *state, const char *interface, struct range range) {
	struct departure *departure = must_alloc(sizeof *departure);
	*departure = (struct departure){ .key = key_of(interface, range), .heard_ms = state->now_ms };
	if (!take_out(state, &departure->key) && HASH_COUNT(state->departures) >= DEPARTURES_AT_MOST)
		forget(state, state->departures);
	HASH_ADD(hh, state->departures, key, sizeof departure->key, departure);
}

void departures_expire(struct state *state) {
	HASH_EACH(departure, state->departures) {
		if (state->now_ms < departure->heard_ms + DEPARTURE_SILENCE_MS)
			return;
		forget(state, departure);
	}
}

bool departure_hear(struct state *state, const char *interface, const struct address *address) {
	departures_expire(state);
	for (unsigned bits = range_single(address).bits; bits && state->departures; bits--) {
		const struct departure_key key = key_of(interface, range_of(address, bits));
		if (take_out(state, &key)) {
			departure_add(state, interface, key.range);
			return true;
		}
	}
	return false;
}

void departures_clear(struct state *state) {
	HASH_EACH(departure, state->departures)
		forget(state, departure);
}
