/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "policy/number.h"
#include "policy/schema.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define BYTE_KEYS "bytes_per_minute", "bytes_per_hour", "bytes_per_day", "bytes_total"
#define LIMIT_KEYS BYTE_KEYS, "connections_per_minute", "requests_per_minute", "writes_per_minute"

/* In the order of enum limit.  */
const char *const limit_keys[] = { LIMIT_KEYS, NULL };
static const char *const on_exceed_keys[] = { "deny", "refuse", "throttle", "finding", NULL };

const char *limit_key(enum limit limit) {
	return limit_keys[limit];
}

uint64_t limit_period_ms(enum limit limit) {
	switch (limit) {
	case LIMIT_BYTES_PER_HOUR:
		return HOUR_MS;
	case LIMIT_BYTES_PER_DAY:
		return DAY_MS;
	case LIMIT_BYTES_TOTAL:
		return UINT64_MAX;
	default:
		return MINUTE_MS;
	}
}

const char *on_exceed_key(enum on_exceed on_exceed) {
	return on_exceed_keys[on_exceed];
}

static bool any_matches(char *const *patterns, size_t count, const char *host) {
	EACH(pattern, patterns, count)
		if (strcmp(*pattern, "**") == 0 || pattern_matches(*pattern, host))
			return true;
	return false;
}

bool budget_covers(const struct budget *budget, const char *host) {
	return (!budget->include_count || any_matches(budget->include, budget->include_count, host)) &&
	       !any_matches(budget->exclude, budget->exclude_count, host);
}

bool budget_limits_bytes(const struct budget *budget) {
	for (enum limit limit = 0; limit_counts_bytes(limit); limit++)
		if (budget->limits[limit])
			return true;
	return false;
}

/* The fleet's budget holds only in a crowd, and a pool's is there besides each member's own. */
bool budget_displaces_default(const struct budget *budget) {
	return budget->scope != SCOPE_FLEET && budget->scope != SCOPE_POOL && budget_limits_bytes(budget);
}

uint64_t overhead_of_limits(const uint64_t limits[LIMIT_COUNT], enum limit limit) {
	uint64_t value = limit > LIMIT_BYTES_PER_DAY ? 0 : limits[limit], total = limits[LIMIT_BYTES_TOTAL];
	if (limit == LIMIT_BYTES_PER_DAY && total && (!value || total < value))
		value = total;
	return value ? MAX(value, OVERHEAD_LIMIT_MIN) : 0;
}

struct words limit_amount_text(enum limit limit, uint64_t amount) {
	struct words out;
	if (limit_counts_bytes(limit))
		return size_text(amount);
	snprintf(out.text, sizeof out.text, "%" PRIu64, amount);
	return out;
}

static uint64_t read_size(const struct value *value, const char *what) {
	const char *text = read_text(value, what);
	uint64_t bytes;
	if (!text)
		return 0;
	if (size_parse(text, &bytes) && bytes && bytes <= LIMIT_MAX)
		return bytes;
	report_error(&value->at, "use a size from 1 byte to 8192 TiB, such as 1048576, 500 kB or 1.5 MiB",
	             "%s cannot be \"%.80s\"", what, text);
	return 0;
}

static void read_selectors(const struct value *list, const char *what, char ***patterns, size_t *count) {
	for (size_t i = 0, n = read_list(list, what, SELECTORS); i < n; i++) {
		char pattern[HOST_SIZE];
		if (read_host(list_item(list, i), PATTERN_SELECTOR, pattern))
			*APPEND(*patterns, *count) = must_copy(pattern);
	}
}

void budget_read_selectors(const struct value *map, struct budget *budget) {
	const struct value *include = map_get(map, "include");
	if (include && include->kind != VALUE_TEXT && !include->count)
		report_error(&include->at, "list the hosts, or \"**\" for all", "include is empty");
	read_selectors(include, "include", &budget->include, &budget->include_count);
	read_selectors(map_get(map, "exclude"), "exclude", &budget->exclude, &budget->exclude_count);
	/* Taken strictly, "*" picks only names without a dot, which would leave next to nothing budgeted. */
	EACH(pattern, budget->include, budget->include_count) {
		if (strcmp(*pattern, "*") != 0)
			continue;
		report_warning(&include->at, "write \"**\"",
		               "\"*\" is taken for every host, but to OpenShell it is a single label");
		free(*pattern);
		*pattern = must_copy("**");
	}
}

static enum scope read_scope(const struct value *map, enum budget_place place) {
	switch (place) {
	case BUDGET_OF_POOL:
		return SCOPE_POOL;
	case BUDGET_ON_NODE:
		return SCOPE_NODE;
	case BUDGET_OF_FLEET:
		return SCOPE_FLEET;
	default:
		return read_choice(map_get(map, "scope"), "scope", WORDS("host", "sandbox"),
		                   place == BUDGET_BY_DEFAULT ? SCOPE_SANDBOX : SCOPE_HOST);
	}
}

bool budget_read(const struct value *map, enum budget_place place, struct budget *budget) {
	const char *const *const known[] = {
		[BUDGET_IN_POLICY] = WORDS(LIMIT_KEYS, "scope", "on_exceed"),
		[BUDGET_IN_CONFIG] = WORDS(LIMIT_KEYS, "scope", "on_exceed", "include", "exclude"),
		[BUDGET_ON_NODE] = WORDS(BYTE_KEYS, "on_exceed"),
		[BUDGET_BY_DEFAULT] = WORDS(BYTE_KEYS, "scope", "on_exceed"),
		[BUDGET_OF_POOL] =
			WORDS(BYTE_KEYS, "connections_per_minute", "on_exceed", "include", "exclude"),
		[BUDGET_OF_FLEET] = WORDS("sandboxes", "bytes_per_minute", "on_exceed", "include", "exclude"),
	};
	const struct report *report = map->at.report;
	unsigned errors = report->errors;
	if (!read_keys(map, "a budget", known[place], NULL))
		return false;

	bool limited = false;
	for (size_t i = 0; limit_keys[i]; i++) {
		const struct entry *entry = map_find(map, limit_keys[i]);
		if (!entry || word_index(limit_keys[i], known[place]) < 0)
			continue;
		limited = true;
		if (i >= LIMIT_REQUESTS_PER_MINUTE)
			report_note(&entry->key->at,
			            "packets cannot enforce %s: it holds only behind `egwd middleware`",
			            limit_keys[i]);
		if (limit_counts_bytes((enum limit)i))
			budget->limits[i] = read_size(entry->value, limit_keys[i]);
		else
			budget->limits[i] = read_number(entry->value, limit_keys[i], 1, LIMIT_MAX, 0);
	}
	if (!limited && report->errors == errors)
		report_error(&map->at, "put a limit such as \"bytes_per_minute: 1MiB\" inside it",
		             "the budget sets no limit");

	if (place == BUDGET_OF_FLEET)
		budget->on_exceed = ON_EXCEED_THROTTLE + read_choice(map_get(map, "on_exceed"), "on_exceed",
		                                                     on_exceed_keys + ON_EXCEED_THROTTLE, 1);
	else
		budget->on_exceed =
			read_choice(map_get(map, "on_exceed"), "on_exceed", on_exceed_keys,
		                    place == BUDGET_BY_DEFAULT ? ON_EXCEED_THROTTLE : ON_EXCEED_DENY);
	budget->scope = read_scope(map, place);
	if (place == BUDGET_IN_CONFIG || place == BUDGET_OF_FLEET || place == BUDGET_OF_POOL)
		budget_read_selectors(map, budget);
	return report->errors == errors;
}

void budget_release(struct budget *budget) {
	EACH(pattern, budget->include, budget->include_count)
		free(*pattern);
	EACH(pattern, budget->exclude, budget->exclude_count)
		free(*pattern);
	free(budget->include);
	free(budget->exclude);
	free(budget->name);
}
