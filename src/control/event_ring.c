/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "control/event_ring.h"

#include <sodium.h>
#include <stdlib.h>

struct class_ring {
	uint64_t count; /* ever added, and so the sequence number of the next */
	struct entry {
		uint64_t order; /* among all the rings */
		char *line;
	} entries[EVENTS_PER_CLASS];
};

struct event_ring {
	uint32_t run; /* tells this daemon's cursors from an earlier one's */
	uint64_t added;
	json_t *notices; /* counts by name */
	struct class_ring rings[CLASS_COUNT];
};

struct event_ring *event_ring_open(void) {
	struct event_ring *events = must_alloc(sizeof *events);
	events->run = randombytes_random();
	events->notices = must(json_object());
	return events;
}

void event_ring_close(struct event_ring *events) {
	EACH(ring, events->rings, CLASS_COUNT)
		EACH(entry, ring->entries, EVENTS_PER_CLASS)
			free(entry->line);
	json_decref(events->notices);
	free(events);
}

void event_ring_number(const struct event_ring *events, struct logged_event *event) {
	event->run = events->run;
	event->number = events->added;
}

void event_ring_add(struct event_ring *events, enum event_class class, const char *name, char *line) {
	struct class_ring *ring = &events->rings[class];
	struct entry *entry = &ring->entries[ring->count++ % EVENTS_PER_CLASS];
	free(entry->line);
	*entry = (struct entry){ events->added++, line };
	if (class == CLASS_NOTICES)
		put_number(events->notices, name, get_number(events->notices, name) + 1);
}

uint64_t event_ring_count(struct event_ring *events, const char *name) {
	return get_number(events->notices, name);
}

/* Moves past the oldest unread entry and gives it; NULL if there is none. */
static const struct entry *take_next(const struct event_ring *events, uint64_t next[CLASS_COUNT]) {
	const struct entry *oldest = NULL;
	uint64_t *place = NULL;
	for (enum event_class class = 0; class < CLASS_COUNT; class ++) {
		const struct class_ring *ring = &events->rings[class];
		const struct entry *entry = &ring->entries[next[class] % EVENTS_PER_CLASS];
		if (next[class] < ring->count && (!oldest || entry->order < oldest->order)) {
			oldest = entry;
			place = &next[class];
		}
	}
	if (!oldest)
		return NULL;
	++*place;
	return oldest;
}

json_t *event_ring_page(struct event_ring *events, const json_t *cursor, enum event_class first) {
	static const char *const keys[CLASS_COUNT] = { "flood", "traffic", "refusals", "notices" };
	bool ours = cursor && get_number(cursor, "run") == events->run;
	json_t *page = must(json_object()), *lines = put_array(page, "events");
	uint64_t next[CLASS_COUNT], missed = 0;
	json_t *numbers = put_array(page, "numbers");
	const struct entry *entry;

	for (enum event_class class = 0; class < CLASS_COUNT; class ++) {
		uint64_t count = events->rings[class].count,
			 wanted = ours ? get_number(cursor, keys[class]) : 0;
		if (class < first || wanted > count)
			wanted = count;
		next[class] = MAX(wanted, less_or_zero(count, EVENTS_PER_CLASS));
		missed += next[class] - wanted;
	}
	while (json_array_size(lines) < EVENTS_PER_PAGE && (entry = take_next(events, next))) {
		json_array_append_new(lines, json_text(entry->line));
		json_array_append_new(numbers, json_integer((json_int_t)entry->order));
	}

	put_number(page, "missed", missed);
	json_object_set_new(page, "more", json_boolean(json_array_size(lines) == EVENTS_PER_PAGE));
	json_object_set_new(page, "restarted", json_boolean(cursor && !ours));
	json_t *after = put_object(page, "cursor");
	put_number(after, "run", events->run);
	for (enum event_class class = 0; class < CLASS_COUNT; class ++)
		put_number(after, keys[class], next[class]);
	return page;
}
