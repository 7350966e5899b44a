/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A policy's unknown keys are not errors, since OpenShell's schema keeps growing. But such a key may have
 * been meant to restrict, so the rule or endpoint that has one allows nothing. And a misspelt or misplaced
 * budget must never mean no budget, so whatever egwd passes over is searched for one first.
 */
#include "policy/schema.h"

#include <stdlib.h>
#include <string.h>

static const char where_it_belongs[] =
	"a budget belongs at network_middlewares.NAME.config.budget; check the "
	"spelling and indentation of each of those keys";

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than DOCUMENT_DEPTH */
const struct value *find_budget_key(const struct value *value) {
	if (!value)
		return NULL;
	EACH(entry, value->entries, value->count) {
		const struct value *key = entry->key;
		if (key && (word_mistaken_for(key->text, limit_keys) ||
		            word_mistaken_for(key->text, WORDS("network_middlewares"))))
			return key;
		key = find_budget_key(entry->value);
		if (key)
			return key;
	}
	return NULL;
}

void refuse_buried_budget(const struct value *value) {
	const struct value *key = find_budget_key(value);
	if (key)
		report_error(&key->at, where_it_belongs, "\"%.80s\" would have no effect here", key->text);
}

static bool holds_budget(const struct entry *entry) {
	const char *key = entry->key->text;
	return strcasestr(key, "budget") || strcasestr(key, "middleware") || strcasestr(key, "watchdog") ||
	       word_mistaken_for(key, WORDS("budget", "network_middlewares", "on_exceed")) ||
	       word_mistaken_for(key, limit_keys) || find_budget_key(entry->value) ||
	       map_find(entry->value, "budget") || map_find(entry->value, "middleware");
}

static void tell(const struct entry *entry, const char *const *known, const char *outcome) {
	const struct value *key = entry->key;
	AUTO_FREE char *advice = word_advice(key->text, known);
	if (holds_budget(entry))
		report_error(&key->at, strchr(advice, '?') ? advice : where_it_belongs,
		             "unknown key \"%.80s\"; ignoring it could lose a budget", key->text);
	else
		report_warning(&key->at, advice, "unknown key \"%.80s\"%s", key->text, outcome);
}

void stray_key(const struct entry *entry, const char *const *known) {
	tell(entry, known, " is ignored");
}

static bool may_restrict(const char *key) {
	const char *const *parts = WORDS("deny", "denied", "block", "forbid", "exclu", "except", "disable",
	                                 "enabled", "allowed_ip");
	for (; *parts; parts++)
		if (strcasestr(key, *parts))
			return true;
	return false;
}

void stray_key_at_top(const struct entry *entry, const char *const *known) {
	if (may_restrict(entry->key->text))
		report_error(&entry->key->at,
		             "remove it, and list under network_policies only what is to be allowed",
		             "unknown key \"%.80s\"; ignoring it could allow what it forbids",
		             entry->key->text);
	else
		stray_key(entry, known);
}

void stray_key_in_rule(const struct entry *entry, const char *const *known) {
	tell(entry, known, ", so the rule allows nothing");
}

void stray_key_in_endpoint(const struct entry *entry, const char *const *known) {
	tell(entry, known, ", so the endpoint allows nothing");
}

bool has_stray_key(const struct value *map, const char *const *known) {
	EACH(entry, map->entries, map->count)
		if (word_index(entry->key->text, known) < 0)
			return true;
	return false;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than DOCUMENT_DEPTH */
const struct value *find_key(const struct value *value, const char *name) {
	EACH(entry, value->entries, value->count) {
		const struct value *key = entry->key;
		if (!key || strcasecmp(key->text, name) != 0)
			key = find_key(entry->value, name);
		if (key)
			return key;
	}
	return NULL;
}
