/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Decides which of the packets that met the end of a lease goes next. Within a sandbox, that is the
 * connection that has sent the least lately, so a small request overtakes an upload and uploads share alike.
 */
#pragma once

#include "judge/flow_queue.h"
#include "wire/packet.h"

/* `flow` is admitted, and has a meter. `flow_control` is what the ruleset took the packet for. */
void backlog_add(struct state *state, struct flow *flow, uint32_t id, const struct packet *packet,
                 bool aggregate, bool flow_control);
/* Lets through some of what has room. Returns when to call it again, or UINT64_MAX if nothing waits. */
uint64_t backlog_run(struct state *state);
/* Has the next run try everything, for when room may have come early. */
void backlog_hurry(struct state *state);
