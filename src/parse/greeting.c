/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "parse/greeting_kinds.h"

enum greeting_result greeting_read(struct cursor start, struct greeting *out) {
	struct cursor peek = start;
	uint8_t first;
	*out = (struct greeting){ .kind = GREETING_OTHER };
	if (!cursor_u8(&peek, &first))
		return GREETING_UNSURE;
	enum greeting_result result =
		first == TLS_HANDSHAKE ? greeting_read_tls(start, out) : greeting_read_http(start, out);
	if (result != GREETING_NAMED)
		out->host[0] = '\0';
	return result;
}
