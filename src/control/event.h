/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Events as JSON. Every one is written through this. `ts` is Unix time. */
#pragma once

#include "base/line.h"
#include "judge/state.h"

struct event_line {
	const char *name;
	struct line line;        /* to which more can be added */
	char subject[NAME_SIZE]; /* the sandbox or node that it is about, or "" */
};

const char *event_name(enum event_kind kind);
/* The start of any event. `sandbox` may be NULL. */
struct event_line event_begin(const char *name, const struct sandbox *sandbox, double ts);
struct event_line event_of(const struct event *event, double ts);
/* The quarantine or the cut that the sandbox is under. */
struct event_line event_of_containment(const struct sandbox *sandbox, double ts);
/* Ends it, for those who would read it rather than write it. */
json_t *event_json(struct event_line event);
