/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The part of `egwd top` that lists pending refusals, and grants the selected one. */
#pragma once

#include "cli/screen.h"

/* Start it as { 0 }. */
struct top_pending {
	json_t *list;
	/*
	 * The entry as it was when it was selected; NULL until there has been one. A sandbox can change the
	 * list at any time, and must not be able to put another entry in its place.
	 */
	json_t *selected;
	json_t *reply; /* to the last grant */
	uint64_t reply_until_ms;
};

/* `name` is NULL for every sandbox. */
void top_pending_fetch(struct top_pending *pending, const char *socket, const char *name);
void top_pending_select_next(struct top_pending *pending);
/* Does nothing if the selected entry has gone or changed. */
void top_pending_grant(struct top_pending *pending, const char *socket);
/* How many top_pending_draw() will take. */
int top_pending_rows(const struct top_pending *pending, const struct screen *screen);
void top_pending_draw(const struct top_pending *pending, struct screen *screen);
void top_pending_release(struct top_pending *pending);
