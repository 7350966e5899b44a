/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the commands that read the history have in common. */
#pragma once

#include "cli/cli.h"
#include "store/archive_file.h"

struct history_reader {
	struct config *paths;
	struct archive_file file;
	int64_t since, now;   /* Unix time */
	char host[HOST_SIZE]; /* of --host, or "" */
	char name[NAME_SIZE]; /* what the sandbox is called, if the daemon or the history knows it */
};

/* Reads --since, --host and the configuration. False once it has said what is wrong with them. */
bool history_reader_begin(struct history_reader *reader, const struct arguments *arguments);
/* Has the daemon, if one runs, write what it holds, and opens the file. `name` may be NULL. */
void history_reader_open(struct history_reader *reader, const char *name);
/* Says why the file could not be read, and returns the exit status. */
int history_reader_explain(const struct history_reader *reader);
void history_reader_end(struct history_reader *reader);
