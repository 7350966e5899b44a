/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Runs the operator's command for each alert, a few at a time, on threads of its own. */
#pragma once

#include "control/notifier_protocol.h"

#define HOOKS_AT_ONCE 8
#define HOOKS_WAITING 256 /* of each rank */

/* Called on any thread, once the last try has failed. */
typedef void hook_failure(const char *command, const char *event, const char *cause);

struct hooks *hooks_open(hook_failure *failed);
/* `alert` is the daemon's message. */
void hooks_run(struct hooks *hooks, const json_t *alert);
/* Waits until every alert has been delivered, or has failed. */
void hooks_close(struct hooks *hooks);
