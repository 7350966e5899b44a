/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Carries the packets that met the end of a lease to the judge's backlog, and wakes that when room is due. */
#pragma once

#include "enforce/enforcer.h"

/* Call when the queue is readable. */
void lease_queue_serve(struct enforcer *enforcer);
/* Lets through what has room by now. Returns how long the loop may sleep, or UINT64_MAX. */
uint64_t lease_queue_tick(struct enforcer *enforcer);
