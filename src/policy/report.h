/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Faults in a file, for people. Whatever is quoted from the file is made safe for a terminal. */
#pragma once

#include "policy/policy.h"

struct place {
	struct report *report;
	const char *path;
	uint32_t line, column; /* from 1; 0 where the fault has no position */
};

/* A warning may have no remedy. */
void report_error(const struct place *at, const char *remedy, const char *cause, ...) PRINTF(3, 4);
void report_warning(const struct place *at, const char *remedy, const char *cause, ...) PRINTF(3, 4);
/* A warning that only `egwd check` gives. */
void report_note(const struct place *at, const char *cause, ...) PRINTF(2, 3);
/* Only the first hundred errors are shown, and as many warnings. */
bool report_shows_errors(const struct report *report);
/* Says how many were left out. */
void report_finish(struct report *report, const char *path);
void report_forget(struct said **said);

/* A copy with every byte outside printable ASCII written as \xNN. */
char *printable(const char *text);
/* Adds to a list of words for a message. `*list` starts as NULL. */
void list_word(char **list, const char *word);
