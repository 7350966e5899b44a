/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A list of all the sandboxes is written a page at a time, so that verdicts go on in between. One with many
 * hosts takes several pages, each with a part of them.
 */
#pragma once

#include "control/call.h"
#include "judge/state.h"

struct page_place {
	struct sandbox *sandbox; /* NULL at the end */
	unsigned part, parts;
};

struct page_place page_place_of(struct sandbox *sandbox);
/* From what page_place_write() gave, which is "" at the end. It has no sandbox if that has gone. */
struct page_place page_place_read(const struct state *state, const char *text);
void page_place_write(struct page_place place, char text[static PAGE_PLACE_SIZE]);

bool page_has_host(struct page_place place, const char *host);
/* Moves on, and returns whether that place fits in the same page, whose effort starts at 0. */
bool page_advance(struct page_place *place, size_t *effort);
