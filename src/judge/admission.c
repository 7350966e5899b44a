/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A connection's first bytes wait, and then are let in. */
#include "judge/leases.h"
#include "judge/packet_context.h"
#include "judge/proxied.h"

bool assign_host(const struct packet_context *ctx, const char *host) {
	struct flow *flow = ctx->flow;
	return flow_assign(ctx->state, flow, host) ||
	       (leases_free_slot(ctx->state, flow->sandbox) && flow_assign(ctx->state, flow, host));
}

bool let_in(const struct packet_context *ctx, const char *host) {
	struct flow *flow = ctx->flow;
	const struct stream *stream = &flow->handshake->stream;
	if (!assign_host(ctx, host))
		return false;
	flow->judged_end = stream->first_seq + (uint32_t)stream_start(stream).left;
	flow->unanswered = flow->judged_end != stream->first_seq && !flow->lifeline;
	ctx->decision->flow = flow;
	ctx->decision->mark = ctx->decision->release = true;
	ctx->decision->verdict = VERDICT_ACCEPT;
	return true;
}

void stop_following(const struct packet_context *ctx) {
	struct flow *flow = ctx->flow;
	flow->proxied->phase = PROXY_TUNNEL;
	proxied_drop_bytes(flow);
	if (flow->state != FLOW_ADMITTED || !flow->handshake)
		return;
	flow->unanswered = false;
	proxied_save(ctx->state, flow);
	ctx->decision->flow = flow;
	ctx->decision->mark = ctx->decision->release = true;
}

void hold(const struct packet_context *ctx) {
	ctx->flow->handshake->last_ack = ctx->packet->ack;
	if (flow_hold(ctx->state, ctx->flow, ctx->arrival->id))
		ctx->decision->verdict = VERDICT_HOLD;
	else
		refuse(ctx, REASON_LIMIT_REACHED, NULL);
}
