/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Reads events from the history, oldest first. */
#pragma once

#include "base/json.h"
#include "store/archive_file.h"

struct event_query {
	int64_t since;        /* Unix time */
	unsigned first_class; /* the earlier ones are left out */
	const char *words[2]; /* that a line must hold somewhere; either may be NULL */
	int64_t after;        /* start it at 0 */
	bool done;
};

/*
 * The next few, as [{"run", "number", "skipped", "line"}...]; see struct archived_event. The file is not
 * locked between calls, so a slow reader keeps nothing from being written.
 */
json_t *archive_events(struct archive_file *file, struct event_query *query);
