/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The sockets that systemd keeps from one daemon to the next. One holds the guard table: in
 * egwd-guard.socket, or else in the unit's file descriptor store. The others hold the two queues, in which
 * packets wait during a restart.
 */
#pragma once

#include "enforce/enforcer.h"

/* Opens the enforcer, with those that there are. Returns an exit status, and has said what is wrong. */
int inheritance_open(struct enforcer *enforcer, const struct config *config);
/* After a failed start. The leases' queue can hold gigabytes, which must not wait for an operator. */
void inheritance_give_up(const struct config *config);
