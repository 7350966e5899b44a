/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/meter_lists.h"

static struct namesakes *find(const struct state *state, const struct sandbox *sandbox, const char *name) {
	struct {
		const struct sandbox *sandbox;
		char name[HOST_SIZE];
	} key;
	struct namesakes *namesakes;
	size_t length = strnlen(name, sizeof key.name);
	key.sandbox = sandbox;
	memcpy(key.name, name, length);
	HASH_FIND(hh, state->namesakes, &key, sizeof(void *) + length, namesakes);
	return namesakes;
}

const struct namesakes *namesakes_of(const struct state *state, const struct sandbox *sandbox,
                                     const char *name) {
	return find(state, sandbox, name);
}

void meter_list_name(struct state *state, struct meter *meter) {
	struct namesakes *namesakes = find(state, meter->sandbox, meter->name);
	if (!namesakes) {
		size_t length = strnlen(meter->name, HOST_SIZE);
		namesakes = must_alloc(sizeof *namesakes + length);
		namesakes->sandbox = meter->sandbox;
		memcpy(namesakes->name, meter->name, length);
		TAILQ_INIT(&namesakes->meters);
		HASH_ADD(hh, state->namesakes, sandbox, sizeof(void *) + length, namesakes);
	}
	meter->namesakes = namesakes;
	TAILQ_INSERT_TAIL(&namesakes->meters, meter, of_namesakes);
}

void meter_unlist_name(struct state *state, struct meter *meter) {
	struct namesakes *namesakes = meter->namesakes;
	if (!namesakes)
		return;
	meter->namesakes = NULL;
	TAILQ_REMOVE(&namesakes->meters, meter, of_namesakes);
	if (!TAILQ_EMPTY(&namesakes->meters))
		return;
	HASH_DEL(state->namesakes, namesakes);
	free(namesakes);
}

void meter_set_special(struct meter *meter, bool special) {
	if (special && !meter->special)
		LIST_INSERT_HEAD(&meter->sandbox->special_meters, meter, of_special);
	if (!special && meter->special)
		LIST_REMOVE(meter, of_special);
	meter->special = special;
}

void meter_set_live(struct state *state, struct meter *meter, bool live) {
	if (live == meter->live)
		return;
	if (live)
		TAILQ_INSERT_TAIL(&state->live_meters, meter, of_live);
	else
		TAILQ_REMOVE(&state->live_meters, meter, of_live);
	state->live_count += live ? 1 : SIZE_MAX;
	meter->live = live;
}
