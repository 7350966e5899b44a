/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "base/line.h"

#include <stdlib.h>
#include <string.h>

#define USUAL_SIZE 320

static void add_bytes(struct line *line, const char *bytes, size_t size) {
	if (!line->text || line->size + size >= line->capacity) {
		line->capacity = MAX(2 * (line->size + size), USUAL_SIZE);
		line->text = must(realloc(line->text, line->capacity));
	}
	memcpy(line->text + line->size, bytes, size);
	line->size += size;
}

static void add(struct line *line, const char *text) {
	add_bytes(line, text, strlen(text));
}

static void add_key(struct line *line, const char *key) {
	const char *comma = line->spaced ? ", \"" : ",\"";
	add(line, line->size ? comma : "{\"");
	add(line, key);
	add(line, line->spaced ? "\": " : "\":");
}

static void add_digits(struct line *line, uint64_t number, int at_least) {
	char digits[20];
	size_t start = sizeof digits;
	for (; number || at_least > 0; number /= 10, at_least--)
		digits[--start] = (char)('0' + number % 10);
	add_bytes(line, digits + start, sizeof digits - start);
}

void line_json(struct line *line, const char *key, const json_t *value) {
	AUTO_FREE char *text = json_printable(value);
	add_key(line, key);
	add(line, text);
}

static bool needs_no_escape(const char *text) {
	for (; *text; text++)
		if (*text < ' ' || *text > '~' || *text == '"' || *text == '\\')
			return false;
	return true;
}

void line_string(struct line *line, const char *key, const char *text) {
	if (needs_no_escape(text)) {
		add_key(line, key);
		add(line, "\"");
		add(line, text);
		add(line, "\"");
	} else {
		AUTO_JSON json_t *string = json_text(text);
		line_json(line, key, string);
	}
}

void line_text(struct line *line, const char *key, const char *text) {
	if (text && *text)
		line_string(line, key, text);
}

void line_address(struct line *line, const char *key, const struct address *address) {
	line_text(line, key, address && address->family ? address_text(address).text : NULL);
}

void line_number(struct line *line, const char *key, uint64_t number) {
	add_key(line, key);
	add_digits(line, number, 1);
}

void line_time(struct line *line, const char *key, double seconds) {
	/* A capture can claim any time. */
	uint64_t ms = ((uint64_t)(MIN(MAX(seconds, 0), 1e12) * 1e4) + 5) / 10;
	line_number(line, key, ms / SECOND_MS);
	add(line, ".");
	add_digits(line, ms % SECOND_MS, 3);
}

void line_flag(struct line *line, const char *key, bool set) {
	if (!set)
		return;
	add_key(line, key);
	add(line, "true");
}

char *line_end(struct line *line) {
	add_bytes(line, "}\n", sizeof "}\n");
	char *text = line->text;
	*line = (struct line){ 0 };
	return text;
}
