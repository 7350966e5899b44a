/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The one checked way to reach a sandbox's bytes. */
#pragma once

#include "base/util.h"

#include <string.h>

struct cursor {
	const uint8_t *at;
	size_t left;
};

/* On failure, each of these leaves the cursor as it was. */
static inline bool cursor_take(struct cursor *c, size_t n, struct cursor *part) {
	if (n > c->left)
		return false;
	*part = (struct cursor){ c->at, n };
	*c = (struct cursor){ n ? c->at + n : c->at, c->left - n };
	return true;
}

static inline bool cursor_skip(struct cursor *c, size_t n) {
	struct cursor part;
	return cursor_take(c, n, &part);
}

static inline bool cursor_u8(struct cursor *c, uint8_t *value) {
	struct cursor part;
	if (!cursor_take(c, 1, &part))
		return false;
	*value = part.at[0];
	return true;
}

static inline bool cursor_u16(struct cursor *c, uint16_t *value) {
	struct cursor part;
	if (!cursor_take(c, 2, &part))
		return false;
	*value = (uint16_t)(part.at[0] << 8 | part.at[1]);
	return true;
}

static inline bool cursor_u32(struct cursor *c, uint32_t *value) {
	struct cursor part;
	if (!cursor_take(c, 4, &part))
		return false;
	*value = (uint32_t)part.at[0] << 24 | (uint32_t)part.at[1] << 16 | (uint32_t)part.at[2] << 8 |
	         part.at[3];
	return true;
}

/* Takes a field that follows its 16-bit length. */
static inline bool cursor_take_vec16(struct cursor *c, struct cursor *body) {
	struct cursor rest = *c;
	uint16_t length;
	if (!cursor_u16(&rest, &length) || !cursor_take(&rest, length, body))
		return false;
	*c = rest;
	return true;
}

/* Skips `text` if it comes next. */
static inline bool cursor_skip_text(struct cursor *c, const char *text) {
	size_t n = strlen(text);
	return n <= c->left && (n == 0 || memcmp(c->at, text, n) == 0) && cursor_skip(c, n);
}

/* The rest cannot fail: they take what there is. */

static inline struct cursor cursor_take_up_to(struct cursor *c, size_t n) {
	struct cursor part = { c->at, 0 };
	cursor_take(c, MIN(n, c->left), &part);
	return part;
}

static inline struct cursor cursor_take_while(struct cursor *c, bool (*belongs)(uint8_t)) {
	size_t n = 0;
	while (n < c->left && belongs(c->at[n]))
		n++;
	return cursor_take_up_to(c, n);
}

static inline bool cursor_is_text(struct cursor c, const char *text) {
	return cursor_skip_text(&c, text) && !c.left;
}

static inline bool cursor_is_zeros(struct cursor c) {
	uint8_t byte = 0;
	while (!byte && cursor_u8(&c, &byte))
		continue;
	return !byte;
}
