/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * New entries go at the top of their section, since where a collection starts is plain and where it ends is
 * not: the comments there may belong to what follows. The result is read again before it is believed.
 */
#include "learn/merge.h"

#include "learn/draft.h"
#include "policy/field.h"
#include "policy/file.h"

#include <iconv.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* policy_parse() applies the real ones. */
static const struct document_limits limits = { SIZE_MAX, SIZE_MAX, SIZE_MAX };

/* The bytes of the line break at this place, as libyaml counts them. */
static size_t break_size(const char *at) {
	static const char *const breaks[] = {
		"\r\n", "\r", "\n", "\xc2\x85", "\xe2\x80\xa8", "\xe2\x80\xa9"
	};
	EACH(one, breaks, COUNT(breaks))
		if (*at == **one && strncmp(at, *one, strlen(*one)) == 0)
			return strlen(*one);
	return 0;
}

static const char *next_line(const char *at) {
	while (*at && !break_size(at))
		at++;
	return at + break_size(at);
}

static const char *start_of(const char *text, const struct value *value) {
	const char *at = text + (strncmp(text, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0);
	for (uint32_t line = 1; line < value->at.line; line++)
		at = next_line(at);
	for (uint32_t column = 1; column < value->at.column && *at; column++)
		do
			at++;
		while ((*at & 0xc0) == 0x80);
	return at;
}

/* Past a collection's anchor and tag: its bracket, its first dash or its first key. */
static const char *opening_of(const char *text, const struct value *value) {
	const char *at = start_of(text, value);
	while (*at && strchr("&!#", *at)) {
		at = *at == '#' ? next_line(at) : at + strcspn(at, " \t\r\n");
		at += strspn(at, " \t\r\n");
	}
	return at;
}

static bool is_flow(const char *text, const struct value *value) {
	return value->kind >= VALUE_LIST &&
	       *opening_of(text, value) == (value->kind == VALUE_MAP ? '{' : '[');
}

static size_t indent_of(const char *text, const struct value *value) {
	if (value->kind == VALUE_MAP)
		return value->entries->key->at.column - 1;
	const char *dash = opening_of(text, value), *at = dash;
	while (at > text && at[-1] == ' ')
		at--;
	return (size_t)(dash - at);
}

/* Before a marker that ends the document, if it has one. */
static const char *end_of(const char *text, const struct value *root) {
	const char *at = next_line(start_of(text, root->entries->key));
	while (*at && strncmp(at, "...", 3) != 0 && strncmp(at, "---", 3) != 0)
		at = next_line(at);
	return at;
}

/* A draft's only numbers are ports and limits. */
static json_t *json_of(const struct value *value) { /* NOLINT(misc-no-recursion) */
	if (value->kind < VALUE_LIST)
		return value->text[strspn(value->text, "0123456789")]
		               ? json_text(value->text)
		               : json_integer(strtoll(value->text, NULL, 10));
	json_t *out = must(value->kind == VALUE_MAP ? json_object() : json_array());
	EACH(entry, value->entries, value->count)
		if (entry->key)
			json_object_set_new(out, entry->key->text, json_of(entry->value));
		else
			json_array_append_new(out, json_of(entry->value));
	return out;
}

/* As JSON, which is good flow style, and keeps a JSON file JSON. */
static void write_flow(const char *yaml, bool comma, FILE *to) {
	const struct policy_file file = { (char *)"draft", (char *)yaml, strlen(yaml) };
	AUTO(document_release) struct document document = { 0 };
	if (!document_parse(&document, &file, &limits, &(struct report){ 0 }))
		return;
	AUTO_JSON json_t *entries = json_of(document.root);
	json_dumpf(entries, to, JSON_EMBED);
	fputs(comma ? ", " : "", to);
}

static char *as_section(const char *key, const char *entries) {
	char *text = NULL;
	size_t size;
	FILE *to = must(open_memstream(&text, &size));
	fprintf(to, "%s:\n", key);
	write_indented(entries, 2, "\n", to);
	fclose(to);
	return text;
}

/* Where entries go, and how they are written there. */
struct slot {
	const char *at;
	bool flow, comma;
	size_t indent;
};

static struct slot slot_of(const char *text, const struct value *root, const struct entry *section) {
	const struct value *value = section ? section->value : root;
	if (is_flow(text, value))
		return (struct slot){ opening_of(text, value) + 1, .flow = true, .comma = value->count };
	if (!section)
		return (struct slot){ end_of(text, root), .indent = indent_of(text, root) };
	return (struct slot){ next_line(start_of(text, section->key)),
		              .indent = value->count ? indent_of(text, value) : indent_of(text, root) + 2 };
}

/* Makes the section if there is none. */
static bool insert(struct policy_file *file, const char *key, const char *entries) {
	AUTO(document_release) struct document document = { 0 };
	if (!*entries)
		return true;
	if (!document_parse(&document, file, &limits, &(struct report){ 0 }))
		return false;
	const char *text = file->text, *newline = strstr(text, "\r\n") ? "\r\n" : "\n";
	const struct entry *section = map_find(document.root, key);
	const struct slot slot = slot_of(text, document.root, section);
	AUTO_FREE char *yaml = section ? must_copy(entries) : as_section(key, entries);
	AUTO_FREE char *old = file->text;
	FILE *to = must(open_memstream(&file->text, &file->size));
	fwrite(old, 1, (size_t)(slot.at - old), to);
	if (slot.flow) {
		write_flow(yaml, slot.comma, to);
	} else {
		fputs(!*slot.at && slot.at[-1] != '\n' ? newline : "", to);
		write_indented(yaml, slot.indent, newline, to);
	}
	fputs(slot.at, to);
	fclose(to);
	return true;
}

static const char *encoding_of(const struct policy_file *file) {
	if (strncmp(file->text, "\xff\xfe", 2) == 0)
		return "UTF-16LE";
	return strncmp(file->text, "\xfe\xff", 2) == 0 ? "UTF-16BE" : "UTF-8";
}

/* A byte order mark is a character like any other here. */
static bool convert(const struct policy_file *file, const char *from, const char *to,
                    struct policy_file *out) {
	size_t left = file->size, room = 2 * left;
	*out = (struct policy_file){ .path = must_copy(file->path), .text = must_alloc(room + 1) };
	char *source = file->text, *target = out->text;
	iconv_t converter = iconv_open(to, from);
	if ((intptr_t)converter == -1)
		return false;
	iconv(converter, &source, &left, &target, &room);
	iconv_close(converter);
	out->size = (size_t)(target - out->text);
	return !left;
}

static void release_policy(struct policy **policy) {
	policy_free(*policy);
}

bool merge_policy(const struct observed *observed, const struct policy_file *file, struct policy_file *out,
                  char **added) {
	AUTO(release_policy) struct policy *before = policy_parse(file, 1, &(struct report){ 0 });
	AUTO(file_release) struct policy_file edited = { 0 };
	AUTO(document_release) struct document document = { 0 };
	if (!before)
		return !fail("cannot add to %s, which has errors\n  fix: `egwd check %s` lists them",
		             file->path, file->path);
	if (!convert(file, encoding_of(file), "UTF-8", &edited))
		return !fail("cannot add to %s: %m\n  fix: save it as UTF-8", file->path);
	document_parse(&document, file, &limits, &(struct report){ 0 });
	const struct draft_base base = { before, edited.text, map_get(document.root, "network_policies"),
		                         map_get(document.root, "network_middlewares") };
	AUTO(draft_release) struct draft draft = draft_additions(observed, &base);
	bool inserted = insert(&edited, "network_policies", draft.rules) &&
	                insert(&edited, "network_middlewares", draft.middlewares) &&
	                convert(&edited, "UTF-8", encoding_of(file), out);
	AUTO(release_policy)
	struct policy *after = inserted ? policy_parse(out, 1, &(struct report){ 0 }) : NULL;
	*added = draft.endpoints ? must_copy(draft.endpoints) : NULL;
	return (after && after->endpoint_count == before->endpoint_count + draft.endpoint_count &&
	        after->budget_count == before->budget_count + draft.budget_count) ||
	       !fail("cannot add to %s without changing what it says\n  fix: where a section is a null or an "
	             "alias, write it out",
	             file->path);
}
