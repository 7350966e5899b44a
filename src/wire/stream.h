/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The first STREAM_SIZE bytes of one direction of a TCP connection, put together from its segments. */
#pragma once

#include "base/cursor.h"

#define STREAM_SIZE 16384
#define STREAM_PIECES 16

/* Start with { .first_seq = ISN + 1 }. Sequence numbers may wrap. */
struct stream {
	uint32_t first_seq;
	uint32_t capacity; /* allocated for `bytes`, which grows with need */
	uint8_t *bytes;
	uint32_t piece_count;
	struct {
		uint16_t from, to;
	} pieces[STREAM_PIECES]; /* what has arrived: sorted, and apart */
};

enum stream_result {
	STREAM_OK,
	STREAM_CONFLICT, /* differs from bytes seen before, or begins before the stream does */
	STREAM_SHREDDED, /* would leave more than STREAM_PIECES pieces */
};

/* Bytes beyond STREAM_SIZE are ignored. On failure the stream is unchanged. */
enum stream_result stream_add(struct stream *stream, uint32_t seq, struct cursor data);
/* Whether stream_add() would find no conflict. */
bool stream_agrees(const struct stream *stream, uint32_t seq, struct cursor data);
/* The bytes up to the first gap; valid until the stream next changes. */
struct cursor stream_start(const struct stream *stream);
void stream_free(struct stream *stream);
