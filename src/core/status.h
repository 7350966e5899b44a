/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The state as JSON: now for `egwd status`, and for later as evidence. */
#pragma once

#include "core/core.h"
#include "core/pages.h"

enum status_extent {
	STATUS_PAGE = 1,  /* one page from there, and "next" has the place of the next, if there is one */
	STATUS_ALONE = 2, /* only that sandbox */
};

/* From that place on, in the state's order. The later parts of a sandbox have only "more_hosts". */
json_t *status_of(struct core *core, struct page_place place, unsigned extent);
/* With no more hosts than that. */
json_t *status_of_sandbox(const struct core *core, struct page_place place, size_t most_hosts);
void status_put_counters(json_t *out, struct core *core);
