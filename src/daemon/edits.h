/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Calls that add to the configuration or take from it are served in order, once their policy has been parsed
 * on a thread. They wait for a reload's steps, and for any connections that are being ended, whose evidence
 * needs its sandbox as it was.
 */
#pragma once

#include "core/core.h"

#include <pthread.h>

struct edits {
	TAILQ_HEAD(, call) calls;
	bool sweep_due; /* see docker_sweep() */
	int done_fd;
	enum { POLICY_UNREAD, POLICY_READING, POLICY_READ } reading; /* that of the first call */

	/* The thread's, while it runs. */
	pthread_t thread;
	const json_t *request;
	struct policy *policy;
	char *messages;
};

struct daemon;

/* Returns 0 or -errno. */
int edits_open(struct edits *edits);
void edits_close(struct edits *edits);
/* Call when `done_fd` is readable. */
void edits_take_policy(struct daemon *daemon);
/* Serves the first, if its time has come. Returns whether it did. */
bool edits_proceed(struct daemon *daemon);
