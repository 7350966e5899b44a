/* SPDX-License-Identifier: GPL-2.0-or-later */
/* One DNS message, whether it came in a datagram or in a stream. */
#pragma once

#include "judge/dns_reply.h"
#include "judge/packet_context.h"

enum query_fate {
	QUERY_LEAVES,
	QUERY_ANSWERED, /* by `reply`, which may be empty */
	QUERY_WAITS,    /* for its budget, so the packet is to be dropped and sent again */
};

/* `bytes` is what it costs. A refusal ends the context's flow, if it has one. */
enum query_fate judge_query(const struct packet_context *given, struct cursor message, uint64_t bytes,
                            struct dns_reply *reply);
/* Makes the answer's bindings. Returns whether it was expected. */
bool learn_answer(const struct packet_context *ctx, struct cursor message);
