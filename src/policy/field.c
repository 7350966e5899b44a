/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "policy/field.h"

#include "policy/address_class.h"
#include "policy/number.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define KNOWN_KEYS 64 /* in one map */

const struct entry *map_find(const struct value *map, const char *key) {
	if (!map || map->kind != VALUE_MAP)
		return NULL;
	EACH(entry, map->entries, map->count)
		if (strcasecmp(entry->key->text, key) == 0)
			return entry;
	return NULL;
}

const struct value *map_get(const struct value *map, const char *key) {
	const struct entry *entry = map_find(map, key);
	return entry ? entry->value : NULL;
}

const struct value *map_need(const struct value *map, const char *key, const char *what, const char *remedy) {
	const struct value *value = map_get(map, key);
	if (is_given(value) && (value->kind == VALUE_TEXT || value->count))
		return value;
	report_error(value ? &value->at : &map->at, remedy, "%s has no %s", what, key);
	return NULL;
}

bool is_given(const struct value *value) {
	return value && value->kind != VALUE_NULL;
}

static void wrong_kind(const struct value *value, const char *what, const char *wanted, const char *remedy) {
	static const char *const kinds[] = { "empty", "text", "a list", "a map" };
	report_error(&value->at, remedy, "%s must be %s, but is %s", what, wanted, kinds[value->kind]);
}

bool read_map(const struct value *value, const char *what) {
	if (!value)
		return false;
	if (value->kind == VALUE_MAP || value->kind == VALUE_NULL)
		return true;
	wrong_kind(value, what, "a map", "write \"key: value\" lines, with a space after each colon");
	return false;
}

bool read_keys(const struct value *value, const char *what, const char *const *known,
               unknown_key_fn *on_unknown) {
	if (!read_map(value, what))
		return false;
	const struct value *first[KNOWN_KEYS] = { 0 };
	EACH(entry, value->entries, value->count) {
		const struct value *key = entry->key;
		int index = word_index(key->text, known);
		if (index >= 0 && first[index]) {
			report_error(&key->at, "keep one of them",
			             "duplicate key \"%s\"; the first is on line %u", key->text,
			             first[index]->at.line);
		} else if (index >= 0) {
			first[index] = key;
		} else if (on_unknown) {
			on_unknown(entry, known);
		} else {
			/* Advice is most of the work, and there may be a million keys. */
			AUTO_FREE char *advice =
				report_shows_errors(key->at.report) ? word_advice(key->text, known) : NULL;
			report_error(&key->at, advice, "unknown key \"%.80s\" in %s", key->text, what);
		}
	}
	return true;
}

size_t read_list(const struct value *value, const char *what, size_t most) {
	if (!value)
		return 0;
	if (value->kind == VALUE_MAP) {
		wrong_kind(value, what, "a list", "start each item with \"- \"");
		return 0;
	}
	if (value->count > most) {
		report_error(&value->entries[most].value->at, "shorten the list",
		             "%s has more than %zu items", what, most);
		return most;
	}
	return value->kind == VALUE_TEXT ? 1 : value->count;
}

const struct value *list_item(const struct value *list, size_t index) {
	return list->kind == VALUE_LIST ? list->entries[index].value : list;
}

const char *read_text(const struct value *value, const char *what) {
	if (!value)
		return NULL;
	if (value->kind >= VALUE_LIST)
		wrong_kind(value, what, "a single value",
		           "give one value, in quotes if it holds brackets or a colon");
	else if (value->kind == VALUE_NULL || !value->text[strspn(value->text, " \t\n")])
		report_error(&value->at, "give it a value, or remove it", "%s is empty", what);
	else
		return value->text;
	return NULL;
}

char *read_word(const struct value *value, const char *what) {
	const char *text = read_text(value, what);
	if (!text)
		return NULL;
	char *word = must_copy(text + strspn(text, " \t\n")), *end = word;
	for (; *end; end++)
		*end = (char)tolower((unsigned char)*end);
	while (end > word && isspace((unsigned char)end[-1]))
		*--end = '\0';
	return word;
}

int read_choice(const struct value *value, const char *what, const char *const *choices, int otherwise) {
	AUTO_FREE char *word = read_word(value, what);
	if (!word)
		return otherwise;
	int index = word_index(word, choices);
	if (index >= 0)
		return index;
	AUTO_FREE char *advice = word_advice(word, choices);
	report_error(&value->at, advice, "%s cannot be \"%.80s\"", what, value->text);
	return otherwise;
}

bool read_flag(const struct value *value, const char *what) {
	return read_choice(value, what, WORDS("false", "true", "no", "yes", "off", "on"), 0) % 2;
}

uint64_t read_number(const struct value *value, const char *what, uint64_t least, uint64_t most,
                     uint64_t otherwise) {
	const char *text = read_text(value, what);
	uint64_t number;
	if (!text)
		return otherwise;
	if (number_parse(text, &number) && number >= least && number <= most)
		return number;
	AUTO_FREE char *remedy = must_format("use a whole number from %" PRIu64 " to %" PRIu64, least, most);
	report_error(&value->at, remedy, "%s cannot be \"%.80s\"", what, text);
	return otherwise;
}

bool read_address(const struct value *value, struct address *out) {
	AUTO_FREE char *word = read_word(value, "an address");
	if (!word)
		return false;
	if (!address_parse(word, out)) {
		report_error(&value->at,
		             "write one address, such as 192.0.2.10, with no prefix length or port",
		             "\"%.80s\" is not an IP address", value->text);
		return false;
	}
	*out = address_unmapped(out);
	return true;
}
