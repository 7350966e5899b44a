/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Writes the history, on a thread of its own. Nothing here but archive_close() waits for that thread. What
 * cannot be written is lost, and the thread tries again with what comes next.
 */
#pragma once

#include "judge/activity.h"

struct archived_event {
	const char *subject; /* a sandbox or node, or "" */
	const char *line;
	unsigned class;       /* 0 to 2; each has room of its own */
	uint64_t run, number; /* of the daemon, and of the event within that run */
	uint64_t skipped;     /* of the subject's events, how many were left out just before it */
};

/* The thread begins by reading the baselines. */
struct archive *archive_open(const char *state_dir);
/* Waits until the rest is written. */
void archive_close(struct archive *archive);

/* The next baseline of an earlier run, or NULL. Sets `done` once there will be no more. */
struct baseline *archive_take_baseline(struct archive *archive, bool *done);

/* Each returns whether there was room for it. Some room is kept for what is `urgent`. */
bool archive_put_sample(struct archive *archive, const struct sample *sample);
bool archive_put_baseline(struct archive *archive, const struct baseline *baseline);
bool archive_put_event(struct archive *archive, const struct archived_event *event, bool urgent);
/* Has what was put so far written at once. archive_last_mark() then reaches `mark`, whether or not that
 * worked. */
bool archive_put_mark(struct archive *archive, uint64_t mark);
uint64_t archive_last_mark(struct archive *archive);

/* Why the last write failed, to be freed; NULL if it did not. */
char *archive_fault(struct archive *archive);
