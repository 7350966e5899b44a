/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "base/json.h"

#include <stdlib.h>
#include <string.h>

json_t *json_text(const char *text) {
	json_t *string = json_string(text);
	if (string)
		return string;
	AUTO_FREE char *ascii = must_copy(text);
	for (char *at = ascii; *at; at++)
		if (*at & 0x80)
			*at = '?';
	return must(json_string(ascii));
}

void put_text(json_t *object, const char *key, const char *text) {
	if (text && *text)
		json_object_set_new_nocheck(object, key, json_text(text));
}

void put_address(json_t *object, const char *key, const struct address *address) {
	if (address && address->family)
		put_text(object, key, address_text(address).text);
}

void put_number(json_t *object, const char *key, uint64_t number) {
	json_object_set_new_nocheck(object, key, json_integer((json_int_t)number));
}

json_t *put_array(json_t *object, const char *key) {
	json_t *array = must(json_array());
	json_object_set_new_nocheck(object, key, array);
	return array;
}

json_t *put_object(json_t *object, const char *key) {
	json_t *member = must(json_object());
	json_object_set_new_nocheck(object, key, member);
	return member;
}

json_t *append_object(json_t *array) {
	json_t *item = must(json_object());
	json_array_append_new(array, item);
	return item;
}

const char *get_text(const json_t *object, const char *key) {
	const char *text = json_string_value(json_object_get(object, key));
	return text ? text : "";
}

uint64_t get_number(const json_t *object, const char *key) {
	return (uint64_t)MAX(json_integer_value(json_object_get(object, key)), 0);
}

char *json_printable(const json_t *value) {
	char *text = must(json_dumps(value, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_ENCODE_ANY |
	                                            JSON_REAL_PRECISION(13)));
	if (!strchr(text, '\x7f'))
		return text;
	/* The one control character that jansson leaves as it is. */
	char *copy = must_alloc(6 * strlen(text) + 1), *to = copy;
	for (const char *at = text; *at; at++)
		to = *at == '\x7f' ? stpcpy(to, "\\u007f") : mempcpy(to, at, 1);
	free(text);
	return copy;
}

char *json_line(const json_t *value) {
	char *text = json_printable(value);
	size_t length = strlen(text);
	text = must(realloc(text, length + 2));
	memcpy(text + length, "\n", 2);
	return text;
}
