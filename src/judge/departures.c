/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/departures.h"

static struct departure_key key_of(const char *interface, const struct address *address) {
	struct departure_key key = { .address = *address };
	memcpy(key.interface.name, interface, strnlen(interface, sizeof key.interface.name - 1));
	return key;
}

static void forget(struct world *world, struct departure *departure) {
	HASH_DEL(world->departures, departure);
	free(departure);
}

static bool take_out(struct world *world, const struct departure_key *key) {
	struct departure *departure;
	HASH_FIND(hh, world->departures, key, sizeof *key, departure);
	if (!departure)
		return false;
	forget(world, departure);
	return true;
}

void departure_add(struct world *world, const char *interface, const struct address *address) {
	struct departure *departure = must_alloc(sizeof *departure);
	*departure = (struct departure){ .key = key_of(interface, address), .heard_ms = world->now_ms };
	if (!take_out(world, &departure->key) && HASH_COUNT(world->departures) >= DEPARTURES_AT_MOST)
		forget(world, world->departures);
	HASH_ADD(hh, world->departures, key, sizeof departure->key, departure);
}

void departures_expire(struct world *world) {
	HASH_EACH(departure, world->departures) {
		if (world->now_ms < departure->heard_ms + DEPARTURE_SILENCE_MS)
			return;
		forget(world, departure);
	}
}

bool departure_hear(struct world *world, const char *interface, const struct address *address) {
	const struct departure_key key = key_of(interface, address);
	departures_expire(world);
	if (!take_out(world, &key))
		return false;
	departure_add(world, interface, address);
	return true;
}

void departures_clear(struct world *world) {
	HASH_EACH(departure, world->departures)
		forget(world, departure);
}
