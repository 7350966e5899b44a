/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/http_stream.h"

#include "judge/facts.h"

#define CHUNK_LINES_SIZE 4096
#define PARTS_PER_TURN 2000
#define TURN_MS 100

bool http_may_work(const struct state *state, struct sandbox *sandbox, uint32_t parts) {
	if (state->now_ms >= sandbox->http_turn_ms + TURN_MS) {
		sandbox->http_turn_ms = state->now_ms;
		sandbox->http_parts = 0;
	}
	if (sandbox->http_parts >= PARTS_PER_TURN)
		return false;
	sandbox->http_parts += parts;
	return true;
}

static enum parse_kind kind_of(enum http_next next, enum parse_kind head) {
	const enum parse_kind kinds[] = { [HTTP_NEXT_HEAD] = head,
		                          [HTTP_NEXT_CHUNK] = PARSE_CHUNK,
		                          [HTTP_NEXT_CHUNK_END] = PARSE_CHUNK_END,
		                          [HTTP_NEXT_TRAILER] = PARSE_TRAILER };
	return kinds[next];
}

static void fail_with(struct http_step *step, enum reason fault) {
	step->kind = STEP_FAULT;
	step->fault = fault;
}

/* Fails if a gap before the segment holds more than body, or if the part lies beyond what was copied. */
static bool skip_to_part(struct http_stream *stream, const struct packet *packet, struct cursor *rest) {
	uint32_t start = stream->seq + (uint32_t)stream->body;
	*rest = packet->payload;
	if (seq_before(start + (uint32_t)stream_start(&stream->partial).left, packet->seq) ||
	    (seq_before(packet->seq, start) && !cursor_skip(rest, start - packet->seq)) || !rest->left)
		return false;
	stream->seq = stream->partial.first_seq = start;
	stream->body = 0;
	return true;
}

void http_stream_read(struct state *state, struct sandbox *sandbox, struct http_stream *stream,
                      enum parse_kind head, const struct packet *packet, struct http_step *out) {
	uint32_t end = packet->seq + packet->payload_length;
	uint32_t unread = seq_before(stream->seq, end) ? end - stream->seq : 0;
	struct cursor rest;
	union facts facts;
	out->kind = unread <= stream->body ? STEP_DONE : STEP_LATER;
	if (out->kind == STEP_DONE) {
		stream->seq += unread;
		stream->body -= unread;
		return;
	}
	if (!skip_to_part(stream, packet, &rest) || !http_may_work(state, sandbox, 1))
		return;
	uint32_t rest_seq = seq_before(packet->seq, stream->seq) ? stream->seq : packet->seq;
	bool begun = stream->partial.piece_count;
	if (begun && stream_add(&stream->partial, rest_seq, rest) != STREAM_OK) {
		fail_with(out, REASON_STREAM_CONFLICT);
		return;
	}
	size_t most = stream->next == HTTP_NEXT_HEAD ? STREAM_SIZE : CHUNK_LINES_SIZE;
	struct cursor all = begun ? stream_start(&stream->partial) : rest,
		      given = cursor_take_up_to(&all, most);
	if (!facts_read(state, sandbox, kind_of(stream->next, head), given, &facts)) {
		fail_with(out, REASON_PARSER_FAILED);
	} else if (facts.http.result == HTTP_WHOLE) {
		out->kind = STEP_PART;
		out->part = facts.http;
		out->bytes = cursor_take_up_to(&given, facts.http.size);
	} else if (facts.http.result == HTTP_MALFORMED || given.left == most) {
		fail_with(out, REASON_NAME_MALFORMED);
	} else if (packet->payload.left == packet->payload_length) {
		out->kind = STEP_PARTIAL;
		stream_add(&stream->partial, rest_seq, rest);
	}
}

void http_stream_take(struct http_stream *stream, const struct http_part *part) {
	stream->seq += part->size;
	stream->body = part->body;
	stream->next = part->next;
	stream_free(&stream->partial);
}
