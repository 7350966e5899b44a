/* SPDX-License-Identifier: GPL-2.0-or-later */
/* network_middlewares, where a policy keeps its budgets. */
#include "policy/schema.h"

#include <stdlib.h>
#include <string.h>

#define NAME_LENGTH 128

static const char *const own_names[] = { "egress-watchdog", "egwd", NULL };

/* By exact name, as OpenShell finds a middleware. */
static bool is_own(const struct value *entry) {
	const struct value *name = map_get(entry, "middleware");
	return name && (strcmp(name->text, own_names[0]) == 0 || strcmp(name->text, own_names[1]) == 0);
}

static bool hints_at_egwd(const struct value *name) {
	return name && (strcasestr(name->text, "watchdog") || strcasestr(name->text, "egwd"));
}

static void check_foreign(const struct value *label, const struct value *entry, const struct value *name) {
	const struct value *config = map_get(entry, "config");
	const char *meant = word_mistaken_for(name->text, own_names);
	bool budgeted = find_budget_key(config);
	if (!meant && (budgeted || map_find(config, "budget")) &&
	    (hints_at_egwd(name) || hints_at_egwd(label)))
		meant = own_names[0];
	if (meant) {
		AUTO_FREE char *advice = must_format("did you mean %s?", meant);
		report_error(&name->at, advice,
		             "the middleware \"%.80s\" is not egwd, so no budget would apply", name->text);
	} else if (budgeted) {
		report_warning(&name->at, "write \"middleware: egress-watchdog\" if egwd is to enforce it",
		               "the budget of the middleware \"%.80s\" is not enforced by egwd", name->text);
	}
}

static bool name_is_taken(const struct policy *policy, const char *name) {
	/* The accounts are kept by name, and these forms are the configuration's. */
	if (!strchr(name, '#') && (strncmp(name, "budgets[", 8) == 0 || strncmp(name, "nodes.", 6) == 0 ||
	                           strncmp(name, "default_budget", 14) == 0))
		return true;
	EACH(budget, policy->budgets, policy->budget_count)
		if (strcmp(budget->name, name) == 0)
			return true;
	return false;
}

/* Files that add up may each call their entry the same. */
static char *unique_name(const struct policy *policy, const char *label) {
	AUTO_FREE char *cut = must(strndup(label, NAME_LENGTH));
	AUTO_FREE char *base = printable(cut);
	char *name = must_copy(base);
	for (unsigned n = 2; name_is_taken(policy, name); n++) {
		free(name);
		name = must_format("%s#%u", base, n);
	}
	return name;
}

static void read_own(struct policy *policy, const struct value *label, const struct value *entry) {
	const struct report *report = entry->at.report;
	unsigned errors = report->errors;
	struct budget budget = { 0 };
	read_choice(map_get(entry, "on_error"), "on_error", WORDS("fail_closed", "fail_open"), 0);

	static const char remedy[] = "add \"endpoints: {include: [HOST]}\", with \"**\" for every host";
	const struct value *endpoints = map_need(entry, "endpoints", "the entry", remedy);
	if (read_keys(endpoints, "endpoints", WORDS("include", "exclude"), NULL)) {
		if (!map_find(endpoints, "include"))
			report_error(&endpoints->at, remedy, "endpoints has no include");
		budget_read_selectors(endpoints, &budget);
	}

	const struct value *config = map_get(entry, "config"), *limits = map_get(config, "budget");
	read_keys(config, "config", WORDS("budget"), NULL);
	if (limits)
		budget_read(limits, BUDGET_IN_POLICY, &budget);
	else if (report->errors == errors)
		report_warning(&entry->at, "add \"config: {budget: {bytes_per_minute: 1MiB}}\"",
		               "the entry sets no budget, so it limits nothing");

	if (limits && policy->budget_count == POLICY_BUDGETS)
		report_error(&entry->at, "merge entries that have the same limits", "more than %d budgets",
		             POLICY_BUDGETS);
	if (!limits || !label || report->errors != errors) {
		budget_release(&budget);
		return;
	}
	budget.name = unique_name(policy, label->text);
	*APPEND(policy->budgets, policy->budget_count) = budget;
}

static void read_entry(struct policy *policy, const struct value *label, const struct value *entry) {
	const char *const *keys =
		WORDS("middleware", "name", "order", "config", "on_error", "on_uninspectable", "endpoints");
	if (!read_keys(entry, "a middleware entry", keys, is_own(entry) ? NULL : stray_key))
		return;
	if (!label) {
		label = map_need(entry, "name", "the entry", "give each entry of the list a name");
		read_text(label, "name");
	}
	const struct value *name = map_need(entry, "middleware", "the entry",
	                                    "add \"middleware: egress-watchdog\" for a budget");
	EACH(field, entry->entries, entry->count)
		if (word_index(field->key->text, WORDS("name", "order", "on_uninspectable")) >= 0)
			refuse_buried_budget(field->value);
	if (is_own(entry)) {
		read_own(policy, label, entry);
	} else if (read_text(name, "middleware")) {
		check_foreign(label, entry, name);
		refuse_buried_budget(map_get(entry, "endpoints"));
	}
}

void middlewares_read(struct policy *policy, const struct value *middlewares) {
	if (!middlewares ||
	    (middlewares->kind != VALUE_LIST && !read_map(middlewares, "network_middlewares")))
		return;
	EACH(entry, middlewares->entries, middlewares->count)
		read_entry(policy, entry->key, entry->value);
}

void middlewares_review(const struct policy *policy, const struct value *middlewares) {
	if (!middlewares || !policy->endpoint_count)
		return;
	EACH(entry, middlewares->entries, middlewares->count) {
		if (!is_own(entry->value) || !map_get(map_get(entry->value, "config"), "budget"))
			continue;
		const struct value *include = map_get(map_get(entry->value, "endpoints"), "include");
		for (size_t i = 0, n = read_list(include, "include", SELECTORS); i < n; i++) {
			char selector[HOST_SIZE];
			const struct value *item = list_item(include, i);
			if (read_host(item, PATTERN_SELECTOR, selector) && strcmp(selector, "*") != 0 &&
			    !policy_may_allow(policy, selector))
				report_warning(&item->at, "check its spelling; a budget allows no host",
				               "\"%s\" matches no host that the policy allows", selector);
		}
	}
}
