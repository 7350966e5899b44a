/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The daemon and the notifier share one stream socket, which is the notifier's stdin. Each message is a line
 * of JSON with a "type". The notifier has no other way to the daemon, and so can change nothing there.
 *
 *   to the notifier   alert     "command", "timeout_ms", "retries", "rank", and the "event" as text
 *                     listen    the "address" and "port" for metrics, or port 0; sent every second
 *                     page      a part of the metrics: "texts" by family, and whether it is "first" or "last"
 *   to the daemon     scrape    asks for a page
 *                     failure   the "alert", "sandbox", "node", "command" and "reason" of a hook that failed
 *                     warning   a "text" for the operator
 */
#pragma once

#include "base/json.h"

/* Each rank waits in its own queue. A node can cause lesser alerts at will, and must not crowd out a cut. */
enum hook_rank { HOOK_GRAVE, HOOK_LESSER, HOOK_NOTICE, HOOK_RANKS };

/* What has been read from the socket, short of a whole line. Start it as { 0 }. */
struct inbox {
	char *bytes;
	size_t size;
};

typedef void message_handler(void *context, const char *type, const json_t *message);

/* Reads once, and handles each whole message. Returns false at the end, or for a line longer than `most`. */
bool inbox_read(struct inbox *inbox, int fd, size_t most, message_handler *handle, void *context);
