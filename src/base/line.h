/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Writes one flat JSON object as a line. It is for what is written once per connection or request, where
 * building a jansson tree and dumping it cost more than the decision did.
 */
#pragma once

#include "base/json.h"

/* Start it as { 0 }. Keys are not escaped. */
struct line {
	char *text;
	size_t size, capacity;
	bool spaced; /* after each colon and comma */
};

/* Like put_text() and put_address(), the first two leave out what is NULL or empty. */
void line_text(struct line *line, const char *key, const char *text);
void line_address(struct line *line, const char *key, const struct address *address);
void line_string(struct line *line, const char *key, const char *text);
void line_number(struct line *line, const char *key, uint64_t number);
void line_time(struct line *line, const char *key, double seconds); /* to the millisecond */
void line_flag(struct line *line, const char *key, bool set);       /* only if it is set */
void line_json(struct line *line, const char *key, const json_t *value);

/* With its newline. It must have a member. The caller frees it. */
char *line_end(struct line *line);
