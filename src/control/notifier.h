/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The daemon's end of the socket to egwd-notify; see control/notifier_protocol.h. Nothing here waits for the
 * notifier or trusts it. Under systemd, $EGWD_NOTIFIER names a socket that starts one. Otherwise it is a
 * child.
 */
#pragma once

#include "control/call.h"
#include "control/event_log.h"
#include "control/notifier_protocol.h"

#include <systemd/sd-event.h>

/*
 * Gives the next part of the metrics, as an array with a text for each family. `from` is the writer's place:
 * empty before the first part, and again after the last.
 */
typedef json_t *metrics_writer(void *context, char from[static PAGE_PLACE_SIZE]);

struct notifier *notifier_new(struct event_log *log);
/* For the daemon. */
void notifier_serve(struct notifier *notifier, sd_event *loop, metrics_writer *write_metrics, void *context);
/* Call this before the daemon confines itself, or hooks would have its user and its limits. */
void notifier_start_early(struct notifier *notifier);
/* Hands an event's line to the hook. */
void notifier_alert(struct notifier *notifier, const char *line, enum hook_rank rank);
/* Says where metrics are to be served, and replaces a notifier that was lost. Call it every second. */
void notifier_tick(struct notifier *notifier);
/* Hooks go on after the daemon has stopped. A command that acts without the daemon waits for them. */
void notifier_close(struct notifier *notifier);
