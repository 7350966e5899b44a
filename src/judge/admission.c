/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A connection's first bytes wait, and then are let in. */
#include "judge/hearing.h"
#include "judge/leases.h"

bool let_in(const struct hearing *hearing, const char *host) {
	struct flow *flow = hearing->flow;
	const struct stream *stream = &flow->opening->stream;
	if (!flow_assign(hearing->world, flow, host) &&
	    !(leases_free_slot(hearing->world, flow->sandbox) && flow_assign(hearing->world, flow, host)))
		return false;
	flow->judged_end = stream->first_seq + (uint32_t)stream_start(stream).left;
	flow->unanswered = flow->judged_end != stream->first_seq && !flow->lifeline;
	hearing->ruling->flow = flow;
	hearing->ruling->mark = hearing->ruling->release = true;
	hearing->ruling->verdict = VERDICT_ACCEPT;
	return true;
}

void hold(const struct hearing *hearing) {
	hearing->flow->opening->last_ack = hearing->packet->ack;
	if (flow_hold(hearing->world, hearing->flow, hearing->arrival->id, hearing->packet->length))
		hearing->ruling->verdict = VERDICT_HOLD;
	else
		refuse(hearing, REASON_LIMIT_REACHED, NULL);
}
