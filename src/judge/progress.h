/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Tells when a long connection sent its payload, so that `egwd learn` can find the busiest minute. */
#pragma once

#include "judge/flows.h"

/* Conntrack's count of what a TCP connection sent, less the usual headers of each packet. */
uint64_t payload_within(const struct tuple *tuple, uint64_t bytes, uint64_t packets, bool timestamps);
/* Takes in a reading of all the payload that it has sent. */
void progress_note(struct state *state, struct flow *flow, uint64_t payload_out);
/* The start of a flow_progress or flow_end event. */
struct event progress_event(const struct state *state, const struct flow *flow, enum event_kind kind);
