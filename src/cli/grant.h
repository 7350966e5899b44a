/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What `pending`, `top`, `status` and `bound` share about grants. Entries are the daemon's. */
#pragma once

#include "cli/cli.h"

/* "HOST", "HOST:PORT" or "[ADDRESS]:PORT", of a grant, a pending entry or an event. The caller frees it. */
char *grant_target(const json_t *entry);
/* The request that grants a pending entry, for the default time. */
json_t *grant_request_for(const json_t *pending);
/* "3 lookups, 1 connection" */
struct words pending_counts(const json_t *pending);
/* A list for each sandbox that has grants, by its name. Empty if no daemon runs. */
json_t *fetch_grants(const struct config *config);
/* A line for each grant in the list. */
void show_grants(json_t *grants);
