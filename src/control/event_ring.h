/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The latest events, for `egwd log` and `egwd top`. Readers fetch pages and keep their own place, so the
 * daemon holds nothing for them and never waits for one.
 */
#pragma once

#include "base/json.h"

#define EVENTS_PER_CLASS 2048
#define EVENTS_PER_PAGE 256

/*
 * A ring for each, so that one sandbox's flood cannot push out ordinary traffic, nor traffic a refusal, nor
 * refusals a quarantine.
 */
enum event_class { CLASS_FLOOD, CLASS_TRAFFIC, CLASS_REFUSALS, CLASS_NOTICES, CLASS_COUNT };

struct logged_event {
	const char *subject; /* the sandbox or node that it is about, or "" */
	const char *line;
	enum event_class class;
	uint64_t run, number; /* of the daemon, and of the event within that run */
};

struct event_ring *event_ring_open(void);
void event_ring_close(struct event_ring *events);
/* Fills in the `run` and `number` that the next event will have. */
void event_ring_number(const struct event_ring *events, struct logged_event *event);
/* Takes the line. */
void event_ring_add(struct event_ring *events, enum event_class class, const char *name, char *line);

/*
 * The page after `cursor`, from the classes `first` and later. With no cursor, or another daemon's, the
 * oldest.
 * {"events": [LINE...], "numbers": [NUMBER...], "missed": COUNT, "more": BOOL, "restarted": BOOL, "cursor":
 * ...}
 */
json_t *event_ring_page(struct event_ring *events, const json_t *cursor, enum event_class first);
/* How many notices of this name there have been. */
uint64_t event_ring_count(struct event_ring *events, const char *name);
