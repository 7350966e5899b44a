/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Judges the segments of a connection to a resolver. judge/dns_stream.h says how they are relayed. */
#include "judge/dns.h"
#include "judge/dns_stream.h"

#define LENGTH_SIZE 2 /* before each message */
#define QUERIES_SIZE (16 * KIB)
#define ANSWERS_SIZE (64 * KIB)

static struct dns_stream *stream_of(const struct packet_context *ctx) {
	struct handshake *handshake = ctx->flow->handshake;
	if (!handshake->dns) {
		uint32_t first = handshake->stream.first_seq;
		handshake->dns = must_alloc(sizeof *handshake->dns);
		handshake->dns->client = (struct relay_end){ .received = first, .acknowledged = first };
		handshake->dns->resolver.first = first;
	}
	return handshake->dns;
}

/* Conntrack may have announced the end already. */
static void note_end(const struct packet_context *ctx, struct dns_stream *stream) {
	if (!stream->over && !ctx->flow->closed)
		flow_look_now(ctx->state, ctx->flow);
	stream->over = true;
}

/* One small repeat from the client could draw many segments, so each counts as a reply. */
static void send_again(const struct packet_context *ctx, struct dns_stream *stream) {
	stream->resolver.sent = 0;
	stream->prompt |= ctx->arrival->returning;
	for (size_t bytes = 0; bytes < stream->client.sent; bytes += RELAY_SEGMENT_SIZE)
		if (is_flooding(ctx->state, ctx->route.sandbox))
			return;
	stream->client.sent = 0;
}

/* A closed flow no longer counts towards the cap that bounds these bytes. */
static struct cursor receive(const struct packet_context *ctx, struct relay_end *from, uint64_t room) {
	struct dns_stream *stream = stream_of(ctx);
	bool repeated;
	struct cursor fresh = relay_receive(from, ctx->packet, ctx->flow->closed ? 0 : room, &repeated);
	if (repeated)
		send_again(ctx, stream);
	return fresh;
}

static uint64_t room_for_answers(const struct dns_stream *stream) {
	return less_or_zero(ANSWERS_SIZE, stream->client.out.size + stream->replies.size);
}

static bool has_whole_query(const struct dns_stream *stream) {
	struct cursor rest = buffer_bytes(&stream->queries), query;
	return cursor_take_vec16(&rest, &query);
}

/* Passes on whatever no longer has to wait: replies, ends and acknowledgements. */
static void settle(const struct packet_context *ctx, struct dns_stream *stream) {
	if (!stream->answer.size && stream->client.state == RELAY_OPEN) {
		buffer_add(&stream->client.out, buffer_bytes(&stream->replies));
		buffer_clear(&stream->replies);
	}
	if (stream->resolver.finished)
		relay_close(&stream->client);
	if (stream->client.finished && !has_whole_query(stream))
		relay_close(&stream->resolver);
	if (relay_is_drained(&stream->resolver) && !has_whole_query(stream))
		relay_acknowledge(&stream->client);
	if (relay_is_drained(&stream->client))
		relay_acknowledge(&stream->resolver);
	if (stream->client.finished && stream->client.state == RELAY_CLOSED)
		note_end(ctx, stream);
	ctx->decision->flow = ctx->flow;
	ctx->decision->relay = stream->started;
}

static void add_message(struct buffer *buffer, struct cursor message) {
	const uint8_t length[LENGTH_SIZE] = { (uint8_t)(message.left >> 8), (uint8_t)message.left };
	buffer_add(buffer, (struct cursor){ length, sizeof length });
	buffer_add(buffer, message);
}

/* False if the query is still to be judged, or the connection has been refused. */
static bool take_query(const struct packet_context *ctx, struct dns_stream *stream, struct cursor query) {
	struct packet_context alone = *ctx;
	struct dns_reply reply;
	alone.flow = NULL;
	enum query_fate fate = judge_query(&alone, query, LENGTH_SIZE + query.left, &reply);
	ctx->decision->verdict = VERDICT_DROP;
	if (fate == QUERY_LEAVES)
		add_message(&stream->resolver.out, query);
	if (fate != QUERY_ANSWERED)
		return fate == QUERY_LEAVES;
	/* A segment can hold hundreds of these, and no budget slows them. */
	if (!reply.size || is_flooding(ctx->state, ctx->route.sandbox)) {
		ctx->decision->flow = ctx->flow;
		ctx->decision->end = true;
		reply_reset(&ctx->decision->reply, ctx->packet);
		return false;
	}
	ctx->decision->reply.length = 0;
	ctx->decision->loosen |= !stream->edited;
	stream->edited = true;
	add_message(&stream->replies, (struct cursor){ reply.bytes, reply.size });
	return true;
}

/* False if the segment goes no further. */
static bool take_queries(const struct packet_context *ctx, struct dns_stream *stream) {
	struct cursor rest = buffer_bytes(&stream->queries), ahead, query;
	uint16_t length;
	bool goes_on = true;
	while (goes_on && !stream->unjudged && room_for_answers(stream)) {
		ahead = rest;
		if (cursor_u16(&ahead, &length) && length > DNS_QUERY_SIZE) {
			stream->unjudged = goes_on = !refuse(ctx, REASON_QUERY_MALFORMED, NULL);
			break;
		}
		ahead = rest;
		if (!cursor_take_vec16(&ahead, &query))
			break;
		goes_on = take_query(ctx, stream, query);
		rest = goes_on ? ahead : rest;
	}
	if (stream->unjudged)
		buffer_add(&stream->resolver.out, cursor_take_up_to(&rest, rest.left));
	buffer_drop(&stream->queries, stream->queries.size - rest.left);
	return goes_on;
}

/* With the addresses, window and timestamps of `packet`, and nothing else of it. */
static struct packet segment_like(const struct packet *packet) {
	return (struct packet){ .tuple = packet->tuple,
		                .window = packet->window,
		                .hop_limit = packet->hop_limit,
		                .options = { .has_timestamp = packet->options.has_timestamp,
		                             .timestamp = packet->options.timestamp,
		                             .timestamp_echo = packet->options.timestamp_echo } };
}

static void send_to_resolver(const struct packet_context *ctx, struct dns_stream *stream) {
	struct handshake *handshake = ctx->flow->handshake;
	struct packet segment = segment_like(ctx->packet);
	relay_next(&stream->resolver, &segment);
	if (ctx->packet->flags & TH_RST) {
		segment.flags = TH_RST;
		segment.payload.left = segment.payload_length = 0;
	}
	reply_segment(&ctx->decision->rewrite, &segment);
	if (!charge_resolver(ctx, ctx->decision->rewrite.length))
		return;
	relay_sent(&stream->resolver, &segment);
	handshake->released = stream->resolver.first + stream->resolver.sent - handshake->stream.first_seq;
	ctx->decision->verdict = VERDICT_ACCEPT;
}

void judge_tcp_queries(const struct packet_context *ctx) {
	struct dns_stream *stream = stream_of(ctx);
	bool only_acknowledges = !ctx->packet->payload_length;
	if (ctx->packet->flags & TH_RST)
		note_end(ctx, stream);
	uint64_t room = less_or_zero(QUERIES_SIZE, stream->queries.size + stream->resolver.out.size);
	buffer_add(&stream->queries, receive(ctx, &stream->client, room));
	if (!take_queries(ctx, stream))
		return;
	ctx->decision->verdict = VERDICT_DROP;
	settle(ctx, stream);
	/* The kernel would drop an aggregate that had shrunk to one segment. */
	stream->prompt = ctx->arrival->aggregate;
	if (!stream->prompt && (only_acknowledges || relay_has_news(&stream->resolver)))
		send_to_resolver(ctx, stream);
}

/* The client gets an answer's last byte only once its bindings have been made. */
static void take_answers(const struct packet_context *ctx, struct dns_stream *stream) {
	struct cursor fresh = receive(ctx, &stream->resolver, room_for_answers(stream)), message;
	buffer_add(&stream->client.out, fresh);
	buffer_add(&stream->answer, fresh);
	struct cursor rest = buffer_bytes(&stream->answer);
	while (cursor_take_vec16(&rest, &message))
		learn_answer(ctx, message);
	buffer_drop(&stream->answer, stream->answer.size - rest.left);
}

void judge_tcp_answers(const struct packet_context *ctx) {
	const struct packet *packet = ctx->packet;
	struct dns_stream *stream = stream_of(ctx);
	if (packet->flags & TH_SYN && !stream->started) {
		stream->started = true;
		stream->resolver.received = stream->resolver.acknowledged = packet->seq + 1;
		stream->client.first = packet->seq + 1;
		stream->outgoing = segment_like(packet);
	}
	if (packet->flags & TH_SYN || !stream->started) {
		ctx->decision->verdict = packet->payload_length ? VERDICT_DROP : VERDICT_ACCEPT;
	} else if (packet->flags & TH_RST) {
		note_end(ctx, stream);
		reply_tcp(&ctx->decision->reply, &packet->tuple, stream->client.first + stream->client.sent,
		          0, TH_RST, (struct cursor){ 0 });
	} else {
		stream->outgoing = segment_like(packet);
		take_answers(ctx, stream);
		settle(ctx, stream);
	}
}
