/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Reads usage from the history. */
#pragma once

#include "base/json.h"
#include "store/archive_file.h"

struct usage_query {
	const char *sandbox; /* NULL for the totals of each */
	const char *host;    /* with a sandbox, only this one of its hosts; may be NULL */
	int64_t since, now;  /* Unix time */
};

/* The object that `egwd usage --json` prints. Look at the file's `fault` before using it. */
json_t *archive_usage(struct archive_file *file, const struct usage_query *query);
/* The sandbox that has this name, or else the only one with this alias; "" if there is none. */
struct words archive_sandbox_called(struct archive_file *file, const char *name);
