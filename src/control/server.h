/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The control socket and its two narrower siblings: a line of JSON in and a line out, as often as needed. */
#pragma once

#include "control/call.h"
#include "control/event_log.h"

#include <systemd/sd-event.h>

#define CONTROL_CLIENTS 64
#define CONTROL_REQUEST_SIZE (8 * MIB)
#define CONTROL_IDLE_MS (10 * SECOND_MS)

struct control_server {
	sd_event *loop;
	struct event_log *log;
	void (*serve)(void *context, struct call *call);
	void *context;
	struct control *sockets; /* one for each role */
};

/* The caller sets all but `sockets`. Returns 0 or -errno. */
int control_open(struct control_server *server, const char *path);
/* While it is off, all callers but the middleware wait. */
void control_take_commands(struct control_server *server, bool on);
void control_close(struct control_server *server);
/* Hangs up on idle clients, and puts back a socket that was removed. */
void control_tick(struct control_server *server);
