/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Input: whether these are replies, the size of a segment, how far each overlaps the last, then a stream to
 * or from a proxy. Where the segments are cut must change no head.
 */
#include "judge/http_stream.h"
#include "fuzz.h"
#include "parse/parse.h"

#define FIRST_SEQ 0xfffffff0U
#define INPUT_SIZE 4000 /* so that no part is too long */

struct outcome {
	uint64_t heads; /* a digest of where each was, and what it said */
	bool faulty;
};

static struct outcome follow(struct cursor bytes, enum parse_kind head, size_t size, size_t overlap) {
	static struct state state;
	struct sandbox sandbox = { 0 };
	struct http_stream stream = { .seq = FIRST_SEQ };
	struct outcome outcome = { 0 };
	state.parser = parser_in_process;
	for (size_t at = 0; at < bytes.left && !outcome.faulty; at += size) {
		size_t from = less_or_zero(at, overlap), length = MIN(at + size, bytes.left) - from;
		const struct packet packet = { .seq = FIRST_SEQ + (uint32_t)from,
			                       .payload = { bytes.at + from, length },
			                       .payload_length = (uint32_t)length };
		struct http_step step;
		for (;;) {
			state.now_ms += SECOND_MS;
			http_stream_read(&state, &sandbox, &stream, head, &packet, &step);
			if (step.kind != STEP_PART)
				break;
			REQUIRE(memcmp(step.bytes.at, bytes.at + (stream.seq - FIRST_SEQ), step.bytes.left) ==
			        0);
			if (stream.next == HTTP_NEXT_HEAD)
				outcome.heads = outcome.heads * 31 + stream.seq + step.part.size +
				                step.part.port + step.part.status;
			http_stream_take(&stream, &step.part);
		}
		outcome.faulty = step.kind == STEP_FAULT;
		REQUIRE(step.kind != STEP_LATER && (!outcome.faulty || step.fault == REASON_NAME_MALFORMED));
	}
	stream_free(&stream.partial);
	return outcome;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
	struct cursor input = { data, MIN(size, INPUT_SIZE) };
	uint8_t replies, segment, overlap;
	if (!cursor_u8(&input, &replies) || !cursor_u8(&input, &segment) || !cursor_u8(&input, &overlap))
		return 0;
	enum parse_kind head = replies & 1 ? PARSE_REPLY : PARSE_REQUEST;
	const struct outcome whole = follow(input, head, INPUT_SIZE, 0),
			     cut = follow(input, head, segment + 1U, overlap);
	REQUIRE(whole.heads == cut.heads && whole.faulty == cut.faulty);
	return 0;
}
