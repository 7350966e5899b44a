/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The way to the daemon, which keeps the accounts. Never blocks, and connects whenever it needs to. */
#pragma once

#include "base/json.h"

#include <systemd/sd-event.h>

struct spool;

/* `reply` is NULL if the daemon gave none, and `fault` then says why. */
typedef void uplink_reply_fn(void *asker, const json_t *reply, const char *fault);

/* The start and end of an outage are written to `messages`. */
struct uplink *uplink_new(sd_event *loop, const char *socket_path, struct spool *messages);
void uplink_free(struct uplink *uplink);
/* Takes the line. Calls `on_reply` exactly once, perhaps before it returns. */
void uplink_ask(struct uplink *uplink, char *line, uplink_reply_fn *on_reply, void *asker);
/* Gives up on a daemon that has been silent too long. */
void uplink_tick(struct uplink *uplink, uint64_t now_ms);
