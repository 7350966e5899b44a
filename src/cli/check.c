/* SPDX-License-Identifier: GPL-2.0-or-later */
/* egwd check: validates policies or the configuration, and names the hosts with no budget of their own. */
#include "base/hash.h"
#include "cli/cli.h"
#include "policy/bound.h"
#include "policy/deny.h"
#include "policy/overlap.h"
#include "policy/report.h"

enum cover { COVER_OWN, COVER_DEFAULT, COVER_NONE, COVER_DENIED };

static enum cover cover_of(const struct config *config, const struct sandbox_config *sandbox,
                           const char *name) {
	if (deny_covers(config, sandbox, name))
		return COVER_DENIED;
	if (!budgets_limit_name(config, sandbox, name))
		return COVER_NONE;
	EACH_BIT(index, coverage_of_name(config, sandbox, name).some)
		if (budget_at(config, sandbox, index)->is_default)
			return COVER_DEFAULT;
	return COVER_OWN;
}

static void name_hosts(const struct config *config, const struct sandbox_config *sandbox, enum cover cover,
                       const char *heading, const char *remedy, struct report *report) {
	size_t count;
	AUTO_FREE const char **names = bound_names(sandbox->policy, &count);
	bool any = false;
	EACH(name, names, count) {
		if (cover_of(config, sandbox, *name) != cover)
			continue;
		if (!any)
			report_note(&(struct place){ .report = report,
			                             .path = sandbox->policy->endpoints->file->path },
			            "%s", heading);
		fprintf(report->to, "    %s\n", *name);
		any = true;
	}
	if (any)
		fprintf(report->to, "  fix: %s\n", remedy);
}

static void name_unbudgeted(const struct config *config, const struct sandbox_config *sandbox,
                            struct report *report) {
	name_hosts(config, sandbox, COVER_NONE, "no budget limits the bytes sent to these hosts:",
	           "give them a byte budget whose on_exceed is not finding; see egwd-policy(5)", report);
	name_hosts(config, sandbox, COVER_DEFAULT,
	           "with no byte budget of their own, these hosts fall under default_budget:",
	           "see what that allows with `egwd bound`, and add a budget if it does not fit", report);
	name_hosts(config, sandbox, COVER_DENIED, "deny overrides these hosts of the policy:",
	           "if they should be reached, take them out of deny", report);
}

static void print_count(size_t count, const char *noun, const char *plural) {
	printf(", %zu %s%s", count, noun, count == 1 ? "" : plural);
}

static bool passes(const struct report *report, bool strict) {
	return !report->errors && (!strict || report->warnings == report->notes_given);
}

static void print_verdict(const char *path, const struct report *report, bool strict) {
	AUTO_FREE char *shown = printable(path);
	printf("%s: %s", shown,
	       report->errors           ? "not valid"
	       : passes(report, strict) ? "ok"
	                                : "not valid under --strict");
	if (report->errors)
		print_count(report->errors, "error", "s");
	if (report->warnings)
		print_count(report->warnings, "warning", "s");
}

static bool check_policy(const struct arguments *arguments, const char *name) {
	AUTO_FREE char *path = locate_policy(arguments, name);
	bool strict = arguments->strict;
	if (!path)
		return false;
	struct report report = { .to = stderr, .notes = true };
	struct policy *policy = policy_load((const char *[]){ path }, 1, &report);
	if (policy) {
		struct config *defaults = config_new(CONFIG_PATH);
		name_unbudgeted(defaults, &(struct sandbox_config){ .policy = policy }, &report);
		config_free(defaults);
		overlap_review(policy, NULL, NULL, &report);
		report_finish(&report, path);
	}
	print_verdict(path, &report, strict);
	if (policy) {
		print_count(policy->endpoint_count, "endpoint", "s");
		print_count(policy->budget_count, "budget", "s");
	}
	putchar('\n');
	fflush(stdout);
	policy_free(policy);
	return passes(&report, strict);
}

/* Once for each policy, deny list and node budget, however many share them. */
static void review_budgets(const struct config *config, struct report *report) {
	struct seen {
		struct {
			const struct policy *policy;
			const struct deny_list *deny;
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
		slots[i].key.deny = user->deny;
		slots[i].key.of_node = user->node ? user->node->budget : NULL;
		HASH_FIND(hh, table, &slots[i].key, sizeof seen->key, seen);
		if (seen)
			continue;
		HASH_ADD(hh, table, key, sizeof seen->key, &slots[i]);
		name_unbudgeted(config, user, report);
		overlap_review(user->policy, config, user->node, report);
	}
	report_finish(report, config->path);
	HASH_CLEAR(hh, table);
}

static bool check_config(const char *path, bool strict) {
	struct report report = { .to = stderr, .notes = true };
	struct config *config = config_load(path, &report);
	if (config)
		review_budgets(config, &report);
	print_verdict(path, &report, strict);
	if (config) {
		print_count(config->node_count, "node", "s");
		print_count(config->sandbox_count, "sandbox", "es");
	}
	putchar('\n');
	fflush(stdout);
	config_free(config);
	return passes(&report, strict);
}

int command_check(const struct arguments *arguments) {
	bool valid = true;
	if (arguments->config || !arguments->operand_count)
		valid = check_config(arguments->config ? arguments->config : CONFIG_PATH, arguments->strict);
	EACH(path, arguments->operands, arguments->operand_count)
		valid = check_policy(arguments, *path) && valid;
	return valid ? EXIT_SUCCESS : EXIT_USAGE;
}
