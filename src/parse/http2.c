/* SPDX-License-Identifier: GPL-2.0-or-later */
/* HTTP/2 without TLS. The name is in the compressed headers of the first request. */
#include "base/name.h"
#include "parse/protocols.h"

#include <nghttp2/nghttp2.h>

#define PREFACE HTTP2_FIRST_LINE "\r\nSM\r\n\r\n"
#define PRIORITY_SIZE 5

struct frame {
	uint8_t type, flags;
	struct cursor body;
};

static bool take_frame(struct cursor *c, struct frame *out) {
	uint32_t length_and_type;
	if (!cursor_u32(c, &length_and_type) || !cursor_u8(c, &out->flags) || !cursor_skip(c, 4))
		return false;
	out->type = (uint8_t)length_and_type;
	return cursor_take(c, length_and_type >> 8, &out->body);
}

static bool keep_only_fields(struct frame *headers) {
	uint8_t padding = 0;
	if ((headers->flags & NGHTTP2_FLAG_PADDED && !cursor_u8(&headers->body, &padding)) ||
	    (headers->flags & NGHTTP2_FLAG_PRIORITY && !cursor_skip(&headers->body, PRIORITY_SIZE)) ||
	    padding > headers->body.left)
		return false;
	headers->body.left -= padding;
	return true;
}

/* Servers differ on which of :authority and Host counts, so all must agree. */
static bool read_field(const nghttp2_nv *field, char host[static HOST_SIZE]) {
	const struct cursor name = { field->name, field->namelen };
	char named[HOST_SIZE];
	if (!cursor_is_text(name, ":authority") && !cursor_is_text(name, "host"))
		return true;
	if (!name_read_authority((struct cursor){ field->value, field->valuelen }, named) ||
	    (host[0] && strcmp(host, named) != 0))
		return false;
	text_copy(host, HOST_SIZE, named);
	return true;
}

static bool read_fields(nghttp2_hd_inflater *inflater, struct frame frame, char host[static HOST_SIZE]) {
	for (;;) {
		nghttp2_nv field;
		int state = 0;
		ssize_t used =
			nghttp2_hd_inflate_hd2(inflater, &field, &state, frame.body.at, frame.body.left,
		                               frame.flags & NGHTTP2_FLAG_END_HEADERS);
		if (used < 0 || !cursor_skip(&frame.body, (size_t)used))
			return false;
		if (!(state & NGHTTP2_HD_INFLATE_EMIT))
			return true;
		if (!read_field(&field, host))
			return false;
	}
}

static enum first_payload_result read_request(nghttp2_hd_inflater *inflater, struct cursor rest,
                                              char host[static HOST_SIZE]) {
	struct frame frame;
	do {
		if (!take_frame(&rest, &frame))
			return FIRST_PAYLOAD_PARTIAL;
	} while (frame.type != NGHTTP2_HEADERS);
	if (!keep_only_fields(&frame))
		return FIRST_PAYLOAD_MALFORMED;
	while (read_fields(inflater, frame, host)) {
		if (frame.flags & NGHTTP2_FLAG_END_HEADERS)
			return host[0] ? FIRST_PAYLOAD_NAMED : FIRST_PAYLOAD_NAMELESS;
		if (!take_frame(&rest, &frame))
			return FIRST_PAYLOAD_PARTIAL;
		if (frame.type != NGHTTP2_CONTINUATION)
			break;
	}
	return FIRST_PAYLOAD_MALFORMED;
}

enum first_payload_result first_payload_read_http2(struct cursor start, struct first_payload *out) {
	nghttp2_hd_inflater *inflater = NULL;
	out->kind = FIRST_PAYLOAD_HTTP2;
	if (start.left < strlen(PREFACE))
		return FIRST_PAYLOAD_PARTIAL;
	if (!cursor_skip_text(&start, PREFACE))
		return FIRST_PAYLOAD_MALFORMED;
	nghttp2_hd_inflate_new(&inflater);
	enum first_payload_result result = read_request(must(inflater), start, out->host);
	nghttp2_hd_inflate_del(inflater);
	return result;
}
