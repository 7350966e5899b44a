/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "parse/protocols.h"

enum first_payload_result first_payload_read(struct cursor start, struct first_payload *out) {
	struct cursor peek = start;
	uint8_t first;
	*out = (struct first_payload){ .kind = FIRST_PAYLOAD_OTHER };
	if (!cursor_u8(&peek, &first))
		return FIRST_PAYLOAD_UNSURE;
	enum first_payload_result result;
	if (first == TLS_HANDSHAKE)
		result = first_payload_read_tls(start, out);
	else if (cursor_skip_text(&(struct cursor){ start.at, start.left }, HTTP2_FIRST_LINE))
		result = first_payload_read_http2(start, out);
	else
		result = first_payload_read_http(start, out);
	if (result != FIRST_PAYLOAD_NAMED)
		out->host[0] = '\0';
	return result;
}
