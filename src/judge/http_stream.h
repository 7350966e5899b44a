/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Follows one direction of HTTP/1 over TCP: has the parser read each part of its framing, and skips its
 * bodies. */
#pragma once

#include "judge/state.h"
#include "wire/packet.h"
#include "wire/stream.h"

struct http_stream {
	uint32_t seq;  /* all before it has been read, or is body */
	uint64_t body; /* bytes of body that follow it */
	enum http_next next;
	struct stream partial; /* the start of the part at `seq` */
};

struct http_step {
	enum {
		STEP_DONE,    /* nothing of the segment is left to read */
		STEP_PART,    /* `part` has been read from `bytes` */
		STEP_PARTIAL, /* the rest of the segment is the start of a part */
		STEP_LATER,   /* it cannot be read until it is sent again */
		STEP_FAULT,
	} kind;
	enum reason fault;
	struct http_part part;
	struct cursor bytes; /* valid until the stream next changes */
};

/* `head` is the kind of the messages' heads. A part is read again and again until it is taken. */
void http_stream_read(struct state *state, struct sandbox *sandbox, struct http_stream *stream,
                      enum parse_kind head, const struct packet *packet, struct http_step *out);
void http_stream_take(struct http_stream *stream, const struct http_part *part);

/* One packet can hold thousands of parts, so each sandbox has a share of the daemon's time for them. */
bool http_may_work(const struct state *state, struct sandbox *sandbox, uint32_t parts);
