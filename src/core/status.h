/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The state as JSON: now for `egwd status`, and for later as evidence. */
#pragma once

#include "core/core.h"

/*
 * Of up to `count` sandboxes from `first` on, in the state's order. If more follow, "next" names the next, so
 * that a client can ask for a page at a time and verdicts go on in between.
 */
#define STATUS_PAGE 256
json_t *status_of(struct core *core, struct sandbox *first, size_t count);
/* Adds the next sandbox to the effort of a page, which starts at 0. True if it is better left for another. */
bool status_page_is_full(const struct sandbox *next, size_t *effort);
json_t *status_of_sandbox(const struct core *core, const struct sandbox *sandbox);
void status_put_counters(json_t *out, struct core *core);
