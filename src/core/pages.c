/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "core/pages.h"

#include "judge/host_stats.h"

#define PAGE_EFFORT 200 /* a few milliseconds */
#define HOSTS_IN_A_PART 256

static size_t host_count(const struct sandbox *sandbox) {
	return MAX(sandbox->meter_count, HASH_COUNT(sandbox->stats_by_host));
}

struct page_place page_place_of(struct sandbox *sandbox) {
	return (struct page_place){ sandbox, 0,
		                    sandbox ? 1 + (unsigned)(host_count(sandbox) / HOSTS_IN_A_PART) : 1 };
}

struct page_place page_place_read(const struct state *state, const char *text) {
	char *rest;
	struct page_place place = { .part = (unsigned)strtoul(text, &rest, 10) };
	place.parts = (unsigned)strtoul(rest, &rest, 10);
	place.sandbox = *rest ? sandbox_named(state, rest + 1) : NULL;
	return place.part < place.parts ? place : page_place_of(place.sandbox);
}

void page_place_write(struct page_place place, char text[static PAGE_PLACE_SIZE]) {
	*text = '\0';
	if (place.sandbox)
		snprintf(text, PAGE_PLACE_SIZE, "%u %u %s", place.part, place.parts, place.sandbox->name);
}

bool page_has_host(struct page_place place, const char *host) {
	return place.parts == 1 || hash_bytes(host, strlen(host)) % place.parts == place.part;
}

static size_t effort_of(const struct sandbox *sandbox) {
	return 2 + host_count(sandbox) + sandbox->open_count / 16;
}

bool page_advance(struct page_place *place, size_t *effort) {
	*effort += effort_of(place->sandbox);
	if (++place->part < place->parts)
		return false;
	*place = page_place_of(place->sandbox->hh.next);
	return place->sandbox && *effort + effort_of(place->sandbox) <= PAGE_EFFORT;
}
