/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "base/escape.h"

#include <string.h>

/*
 * Unicode's controls, format characters, separators other than the space, and default-ignorable code points;
 * also the blank Braille cell and private use. In order.
 */
static const uint32_t hidden[][2] = {
	{ 0x0000, 0x001f },   { 0x007f, 0x00a0 },   { 0x00ad, 0x00ad },   { 0x034f, 0x034f },
	{ 0x0600, 0x0605 },   { 0x061c, 0x061c },   { 0x06dd, 0x06dd },   { 0x070f, 0x070f },
	{ 0x0890, 0x0891 },   { 0x08e2, 0x08e2 },   { 0x115f, 0x1160 },   { 0x1680, 0x1680 },
	{ 0x17b4, 0x17b5 },   { 0x180b, 0x180f },   { 0x2000, 0x200f },   { 0x2028, 0x202f },
	{ 0x205f, 0x206f },   { 0x2800, 0x2800 },   { 0x3000, 0x3000 },   { 0x3164, 0x3164 },
	{ 0xe000, 0xf8ff },   { 0xfdd0, 0xfdef },   { 0xfe00, 0xfe0f },   { 0xfeff, 0xfeff },
	{ 0xffa0, 0xffa0 },   { 0xfff0, 0xfffc },   { 0x110bd, 0x110bd }, { 0x110cd, 0x110cd },
	{ 0x13430, 0x1343f }, { 0x1bca0, 0x1bca3 }, { 0x1d173, 0x1d17a }, { 0xe0000, 0x10ffff },
};

static bool is_hidden(uint32_t code) {
	if ((code & 0xfffe) == 0xfffe) /* the noncharacters that end each plane */
		return true;
	EACH(range, hidden, COUNT(hidden))
		if (code <= (*range)[1])
			return code >= (*range)[0];
	return false;
}

/* The length of the UTF-8 character at the start, or 0. mbrtowc() would depend on the locale. */
static size_t decode(const unsigned char *text, uint32_t *code) {
	static const uint32_t least[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };
	*code = *text;
	if (*text < 0x80)
		return 1;
	if (*text < 0xc0 || *text >= 0xf8)
		return 0;
	size_t length = *text < 0xe0 ? 2 : *text < 0xf0 ? 3 : 4;
	*code &= 0x7fU >> length;
	for (size_t i = 1; i < length; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		*code = *code << 6 | (text[i] & 0x3f);
	}
	bool surrogate = *code >= 0xd800 && *code <= 0xdfff;
	return *code >= least[length] && *code <= 0x10ffff && !surrogate ? length : 0;
}

char *escape_text(const char *text, bool keep_newlines) {
	size_t size = 4 * strlen(text) + 1, used = 0;
	char *copy = must_alloc(size);
	for (const unsigned char *at = (const unsigned char *)text; *at;) {
		uint32_t code;
		size_t length = decode(at, &code);
		if (length && (!is_hidden(code) || (keep_newlines && code == '\n'))) {
			memcpy(copy + used, at, length);
			used += length;
		} else if (!length || code <= 0xff) {
			used += (size_t)snprintf(copy + used, size - used, "\\x%02x", length ? code : *at);
		} else {
			used += (size_t)snprintf(copy + used, size - used,
			                         code <= 0xffff ? "\\u%04x" : "\\U%08x", code);
		}
		at += MAX(length, 1);
	}
	return copy;
}
