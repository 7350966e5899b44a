/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Answers http://egwd.internal/ with no socket and no record of the connection. Each segment is dropped, and
 * what it acknowledges shows how far the exchange has come. Any payload counts as the request, and none of
 * it is read. The answer is one segment, so if it is lost, the client's retransmission draws another.
 */
#include "base/info.h"
#include "judge/packet_context.h"

#define PAGE_EVERY_MS 100
#define PAGE_BURST 20

void info_answer(const struct packet_context *ctx, uint32_t ack) {
	struct state *state = ctx->state;
	struct sandbox *sandbox = ctx->route.sandbox;
	if (!keeps_pace(state, &sandbox->info_quiet_until_ms, PAGE_EVERY_MS, PAGE_BURST)) {
		reply_http(&ctx->decision->reply, ctx->packet, ack, "429 Too Many Requests",
		           "{\"error\":\"too_many_requests\",\"detail\":\"ask again in a second\"}\n");
		return;
	}
	AUTO_FREE char *page = state->describe(state, sandbox);
	reply_http(&ctx->decision->reply, ctx->packet, ack, "200 OK", page);
}

bool is_for_info(const struct packet_context *ctx) {
	const struct tuple *tuple = ctx->route.tuple;
	const struct address address = info_address(tuple->destination.family);
	return tuple->protocol == IPPROTO_TCP && address_equal(&tuple->destination, &address) &&
	       ctx->state->describe;
}

void judge_info(const struct packet_context *ctx) {
	const struct packet *packet = ctx->packet;
	const struct tuple back = tuple_reversed(&packet->tuple);
	const struct cursor nothing = { 0 };
	struct reply *reply = &ctx->decision->reply;
	uint32_t syn_seq = hash_bytes(&back, sizeof back), acknowledged = packet->ack - (syn_seq + 1);
	uint32_t end = packet->seq + packet->payload_length + !!(packet->flags & TH_FIN);
	bool ours = (packet->flags & (TH_SYN | TH_ACK | TH_RST)) == TH_ACK && acknowledged <= REPLY_SIZE;

	if (back.source_port == INFO_PORT && packet_is_clean_syn(packet))
		reply_tcp(reply, &back, syn_seq, packet->seq + 1, TH_SYN | TH_ACK, nothing);
	else if (!ours)
		reply_reset(reply, packet);
	else if (end != packet->seq && acknowledged)
		reply_tcp(reply, &back, packet->ack, end, TH_ACK, nothing);
	else if (end != packet->seq)
		info_answer(ctx, end);
}
