/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The daemon's end of the socket to egwd-notify; see notify/protocol.h. Nothing here waits for the notifier
 * or trusts it. Under systemd, $EGWD_NOTIFIER names a socket that starts one. Otherwise it is a child.
 */
#pragma once

#include "daemon/daemon.h"
#include "notify/protocol.h"

/* Call this before giving up privileges: only root can start the notifier as another user. */
void notifier_start_early(struct daemon *daemon);
/* Hands an event's line to the hook. */
void notifier_alert(struct daemon *daemon, const char *line, enum hook_rank rank);
/* Says where metrics are to be served, and replaces a notifier that was lost. Call it every second. */
void notifier_tend(struct daemon *daemon);
/* Hooks go on after the daemon has stopped. A command that stands in for the daemon waits for them. */
void notifier_close(struct daemon *daemon);
