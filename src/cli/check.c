/* SPDX-License-Identifier: GPL-2.0-or-later */
/* egwd check: validates policies or the configuration, and names the hosts that no budget covers. */
#include "base/hash.h"
#include "cli/cli.h"
#include "policy/config.h"
#include "policy/overlap.h"
#include "policy/pattern.h"
#include "policy/report.h"

/* Whether the budget covers every host that an endpoint's pattern allows. */
static bool covers_all(const struct budget *budget, const char *host) {
	if (!budget->limits[LIMIT_BYTES_PER_MINUTE] && !budget->limits[LIMIT_BYTES_PER_HOUR] &&
	    !budget->limits[LIMIT_BYTES_TOTAL])
		return false;
	const char *pattern = !*host || strcmp(host, "*") == 0 ? "**" : host;
	EACH(excluded, budget->exclude, budget->exclude_count)
		if (pattern_matches(pattern, *excluded))
			return false;
	/* A selector that matches the pattern's own text matches its hosts, except with more labels. */
	AUTO_FREE char *deeper = must_format("%s%s", strstr(pattern, "**") ? "*.*.*." : "", pattern);
	return budget_covers(budget, pattern) && budget_covers(budget, deeper);
}

static bool any_covers_all(const struct budget *budgets, size_t count, const char *host) {
	EACH(budget, budgets, count)
		if (covers_all(budget, host))
			return true;
	return false;
}

static int by_text(const void *a, const void *b) {
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void name_unbudgeted(const struct policy *policy, const struct config *config, struct report *report) {
	AUTO_FREE const char **hosts = NULL;
	const struct endpoint *first = NULL;
	size_t count = 0;
	EACH(endpoint, policy->endpoints, policy->endpoint_count) {
		if (any_covers_all(policy->budgets, policy->budget_count, endpoint->host) ||
		    (config && any_covers_all(config->budgets, config->budget_count, endpoint->host)))
			continue;
		*APPEND(hosts, count) = *endpoint->host ? endpoint->host : "*";
		first = first ? first : endpoint;
	}
	if (!first)
		return;
	qsort(hosts, count, sizeof *hosts, by_text);
	report_warning(&(struct place){ .report = report, .path = first->file->path }, NULL,
	               "no budget limits the bytes sent to these hosts:");
	for (size_t i = 0; i < count; i++)
		if (!i || strcmp(hosts[i], hosts[i - 1]) != 0)
			fprintf(report->to, "    %s\n", hosts[i]);
	fputs("  fix: add a budget that includes them; see egwd-policy(5)\n", report->to);
}

static void print_count(size_t count, const char *noun, const char *plural) {
	printf(", %zu %s%s", count, noun, count == 1 ? "" : plural);
}

static void print_verdict(const char *path, const struct report *report) {
	AUTO_FREE char *shown = printable(path);
	printf("%s: %s", shown, report->errors ? "not valid" : "ok");
	if (report->errors)
		print_count(report->errors, "error", "s");
	if (report->warnings)
		print_count(report->warnings, "warning", "s");
}

static bool check_policy(const char *path) {
	struct report report = { .to = stderr, .notes = true };
	struct policy *policy = policy_load(&path, 1, &report);
	if (policy) {
		name_unbudgeted(policy, NULL, &report);
		overlap_review(policy, NULL, NULL, &report);
		report_finish(&report, path);
	}
	print_verdict(path, &report);
	if (policy) {
		print_count(policy->endpoint_count, "endpoint", "s");
		print_count(policy->budget_count, "budget", "s");
	}
	putchar('\n');
	fflush(stdout);
	policy_free(policy);
	return !report.errors;
}

/* Once for each policy and node budget, however many share them. */
static void review_budgets(const struct config *config, struct report *report) {
	struct seen {
		struct {
			const struct policy *policy;
			const struct budget *of_node; /* covers all that is behind its link */
		} key;
		UT_hash_handle hh;
	} *table = NULL, *seen;
	size_t count = config->node_count + config->sandbox_count;
	AUTO_FREE struct seen *slots = must_alloc(count * sizeof *slots);
	for (size_t i = 0; i < count; i++) {
		const struct sandbox_config *user = i < config->node_count
		                                            ? &config->nodes[i]->self
		                                            : config->sandboxes[i - config->node_count];
		slots[i].key.policy = user->policy;
		slots[i].key.of_node = user->node ? user->node->budget : NULL;
		HASH_FIND(hh, table, &slots[i].key, sizeof seen->key, seen);
		if (seen)
			continue;
		HASH_ADD(hh, table, key, sizeof seen->key, &slots[i]);
		if (!slots[i].key.of_node)
			name_unbudgeted(user->policy, config, report);
		overlap_review(user->policy, config, user->node, report);
	}
	report_finish(report, config->path);
	HASH_CLEAR(hh, table);
}

static bool check_config(const char *path) {
	struct report report = { .to = stderr, .notes = true };
	struct config *config = config_load(path, &report);
	if (config)
		review_budgets(config, &report);
	print_verdict(path, &report);
	if (config) {
		print_count(config->node_count, "node", "s");
		print_count(config->sandbox_count, "sandbox", "es");
	}
	putchar('\n');
	fflush(stdout);
	config_free(config);
	return !report.errors;
}

int command_check(const struct arguments *arguments) {
	bool valid = true;
	if (arguments->config || !arguments->operand_count)
		valid = check_config(arguments->config ? arguments->config : CONFIG_PATH);
	EACH(path, arguments->operands, arguments->operand_count)
		valid = check_policy(*path) && valid;
	return valid ? EXIT_SUCCESS : EXIT_USAGE;
}
