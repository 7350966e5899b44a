/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The control socket and its two narrower siblings: a line of JSON in, a line out, as often as the client
 * likes. */
#pragma once

#include "daemon/daemon.h"

#define CONTROL_CLIENTS 64
#define CONTROL_REQUEST_SIZE (8 * MIB)
#define CONTROL_IDLE_MS (10 * SECOND_MS)

/* Returns 0 or -errno. */
int control_open(struct daemon *daemon);
/* While it is off, all callers but the middleware wait. */
void control_take_commands(struct daemon *daemon, bool on);
void control_close(struct daemon *daemon);
/* Hangs up on idle clients, and puts back a socket that was removed. */
void control_tend(struct daemon *daemon);
