/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Conveniences over jansson. Include this, not jansson.h. */
#pragma once

#include "base/address.h"

#include <jansson.h>

#define AUTO_JSON AUTO(json_decrefp)

/* Bytes that are not UTF-8 become '?', where jansson would give NULL and lose the whole message. */
json_t *json_text(const char *text);

/* The first two leave out what is NULL or empty. */
void put_text(json_t *object, const char *key, const char *text);
void put_address(json_t *object, const char *key, const struct address *address);
void put_number(json_t *object, const char *key, uint64_t number);
/* Each returns the new, empty member. */
json_t *put_array(json_t *object, const char *key);
json_t *put_object(json_t *object, const char *key);
json_t *append_object(json_t *array);

/* "" and 0 for what is absent or of another type. */
const char *get_text(const json_t *object, const char *key);
uint64_t get_number(const json_t *object, const char *key);

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define JSON_EACH(item, array)                                                                               \
	for (json_t * item, *all_##item = (array), **once_##item = &all_##item; once_##item;                 \
	     once_##item = NULL)                                                                             \
		for (size_t at_##item = 0; (item = json_array_get(all_##item, at_##item)); at_##item++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* One line, with its newline. Times keep their milliseconds. The caller frees it. */
char *json_line(const json_t *value);
/* Compact, and in printable ASCII only. The caller frees it. */
char *json_printable(const json_t *value);

/* The array under that key, which is made if there is none. */
static inline json_t *ensure_array(json_t *object, const char *key) {
	return json_object_get(object, key) ?: put_array(object, key);
}
