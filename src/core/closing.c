/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A part is an object, from a set to the lines of its elements. */
#include "core/closing.h"

#define SCRIPT "closing"
#define PART "closing."

void closing_save(struct saver *saver, const char *script) {
	saver_update_fact(saver, SCRIPT, json_string(script));
}

void closing_save_part(struct saver *saver, const char *name, const struct elements *elements) {
	AUTO_FREE char *key = must_format(PART "%s", name);
	json_t *part = elements->count ? must(json_object()) : NULL;
	EACH(element, elements->items, elements->count) {
		AUTO_FREE char *line = NULL;
		size_t size;
		FILE *out = must(open_memstream(&line, &size));
		element_write(element, out);
		fclose(out);
		json_array_append_new(ensure_array(part, element_set_text(element).text), json_string(line));
	}
	saver_update_fact(saver, key, part);
}

static bool is_part(const char *key) {
	return strncmp(key, PART, strlen(PART)) == 0;
}

void closing_drop_strays(struct saver *saver) {
	AUTO_JSON json_t *facts = must(json_copy(saver->facts));
	const char *key;
	json_t *fact;
	json_object_foreach(facts, key, fact)
		if (is_part(key) && !sandbox_named(saver->state, key + strlen(PART)))
			saver_set_fact(saver, key, NULL);
}

struct closing {
	json_t *script, *sets;
};

static bool take_fact(json_t *row, void *context) {
	struct closing *closing = context;
	const char *key = json_string_value(json_array_get(row, 0)) ?: "", *set;
	json_t *fact = json_array_get(row, 1), *lines;
	if (strcmp(key, SCRIPT) == 0 && json_is_string(fact) && !closing->script)
		closing->script = json_incref(fact);
	if (is_part(key))
		json_object_foreach(fact, set, lines)
			json_array_extend(ensure_array(closing->sets, set), lines);
	return true;
}

char *closing_read(const char *state_dir) {
	AUTO_JSON json_t *sets = must(json_object());
	struct closing closing = { .sets = sets };
	/* Damage elsewhere in the store is no reason to leave the links open. */
	struct store *store = store_open_unchecked(state_dir);
	free(store_read(store, TABLE_FACTS, take_fact, &closing));
	store_close(store);
	AUTO_JSON json_t *script = closing.script;
	if (!script)
		return NULL;
	char *whole = NULL;
	size_t size;
	FILE *out = must(open_memstream(&whole, &size));
	const char *set;
	json_t *lines;
	fputs(json_string_value(script), out);
	json_object_foreach(sets, set, lines) {
		fprintf(out, "add element %s {\n", set);
		JSON_EACH(line, lines)
			fputs(json_string_value(line) ?: "", out);
		fputs("}\n", out);
	}
	fclose(out);
	return whole;
}
