/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The bytes and lines of HTTP/1. */
#pragma once

#include "base/name.h"

enum line_end { LINE_WHOLE, LINE_UNFINISHED, LINE_BROKEN };

static inline bool is_one_of(uint8_t byte, const char *bytes) {
	return byte && strchr(bytes, byte);
}

static inline bool is_token_byte(uint8_t byte) {
	return ascii_is_alphanumeric(byte) || is_one_of(byte, "!#$%&'*+-.^_`|~");
}

static inline bool is_blank(uint8_t byte) {
	return byte == ' ' || byte == '\t';
}

static inline bool is_visible(uint8_t byte) {
	return byte > ' ' && byte != 0x7f;
}

static inline enum line_end take_line(struct cursor *c, bool (*belongs)(uint8_t), struct cursor *line) {
	*line = cursor_take_while(c, belongs);
	cursor_skip_text(c, "\r");
	if (!c->left)
		return LINE_UNFINISHED;
	return cursor_skip_text(c, "\n") ? LINE_WHOLE : LINE_BROKEN;
}

/* How many bytes at the start match `lower`, in either case. */
static inline size_t matching(struct cursor text, const char *lower) {
	size_t count = 0;
	uint8_t byte;
	while (lower[count] && cursor_u8(&text, &byte) && ascii_lower(byte) == (uint8_t)lower[count])
		count++;
	return count;
}

static inline bool begins_with(struct cursor text, const char *lower) {
	return matching(text, lower) == strlen(lower);
}
