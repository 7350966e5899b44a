/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "policy/coverage.h"

#include "policy/pattern.h"
#include "policy/pool.h"

#include <sodium.h>
#include <string.h>

_Static_assert(POLICY_BUDGETS + CONFIG_BUDGETS + 5 <= 64, "a bit for each budget");

const struct budget *budget_at(const struct config *config, const struct sandbox_config *sandbox,
                               size_t index) {
	if (!config)
		return NULL;
	if (sandbox && index < sandbox->policy->budget_count)
		return &sandbox->policy->budgets[index];
	index -= sandbox ? sandbox->policy->budget_count : 0;
	if (index < config->budget_count)
		return &config->budgets[index];
	index -= config->budget_count;
	if (index < 2)
		return index ? &config->read_only_budget : &config->default_budget;
	index -= 2;
	if (config->fleet && index-- == 0)
		return config->fleet;
	if (sandbox && sandbox->pool && index-- == 0)
		return &sandbox->pool->budget;
	return index == 0 && sandbox && sandbox->node ? sandbox->node->budget : NULL;
}

static uint64_t default_bit(const struct config *config, const struct sandbox_config *sandbox) {
	if (!sandbox || !budget_limits_bytes(&config->default_budget))
		return 0;
	return UINT64_C(1) << (sandbox->policy->budget_count + config->budget_count);
}

/* Behind a supervisor, OpenShell itself keeps a host to reading. */
static uint64_t read_only_bit(const struct config *config, const struct sandbox_config *sandbox) {
	return sandbox && !sandbox->lifelines ? default_bit(config, sandbox) << 1 : 0;
}

static bool is_written(const struct config *config, const struct budget *budget) {
	return budget != &config->default_budget && budget != &config->read_only_budget;
}

uint64_t budgets_covering(const struct config *config, const struct sandbox_config *sandbox,
                          const char *host) {
	const struct budget *budget;
	uint64_t budgets = 0;
	bool limited = false;
	for (size_t i = 0; (budget = budget_at(config, sandbox, i)); i++)
		if (is_written(config, budget) && budget_covers(budget, host)) {
			budgets |= UINT64_C(1) << i;
			limited |= budget_displaces_default(budget);
		}
	if (limited || !sandbox)
		return budgets;
	return budgets | default_bit(config, sandbox) |
	       (policy_only_reads(sandbox->policy, host) ? read_only_bit(config, sandbox) : 0);
}

bool has_own_budget(const struct config *config, const struct sandbox_config *sandbox, const char *host) {
	const struct budget *budget;
	for (size_t i = 0; (budget = budget_at(config, sandbox, i)); i++)
		if (is_written(config, budget) && budget->scope != SCOPE_POOL && budget_covers(budget, host))
			return true;
	return false;
}

bool is_ceiling(const struct config *config, const struct budget *budget) {
	EACH(ceiling, config->budgets, config->budget_count)
		if (ceiling == budget)
			return true;
	return budget_is_of_group(budget) || budget->scope == SCOPE_FLEET;
}

static bool is_wild(const char *name) {
	return strchr(name, '*');
}

static const char *pattern_of(const char *name) {
	return !*name || strcmp(name, "*") == 0 ? "**" : name;
}

bool names_overlap(const char *a, const char *b) {
	return patterns_overlap(pattern_of(a), pattern_of(b));
}

enum share { SHARE_NONE, SHARE_SOME, SHARE_ALL };

/* The hosts that `policy` spells out, if one is given, are not the wildcard's. */
static enum share share_selected(char *const *selectors, size_t count, const char *name,
                                 const struct policy *policy) {
	enum share share = SHARE_NONE;
	EACH(selector, selectors, count) {
		if (pattern_contains(*selector, pattern_of(name)))
			return SHARE_ALL;
		if (patterns_overlap(*selector, pattern_of(name)) &&
		    !(policy && !is_wild(*selector) && policy_spells_out(policy, *selector)))
			share = SHARE_SOME;
	}
	return share;
}

static enum share share_covered(const struct budget *budget, const char *name, const struct policy *policy) {
	enum share in = budget->include_count
	                        ? share_selected(budget->include, budget->include_count, name, policy)
	                        : SHARE_ALL;
	enum share out = share_selected(budget->exclude, budget->exclude_count, name, policy);
	return MIN(in, SHARE_ALL - out);
}

static enum share share_read_only(const struct policy *policy, const char *name) {
	bool reads = false, writes = false;
	EACH(wild, policy->wild, policy->wild_count) {
		if (!names_overlap((*wild)->host, name))
			continue;
		if (!(*wild)->read_only && pattern_contains(pattern_of((*wild)->host), pattern_of(name)))
			return SHARE_NONE;
		reads |= (*wild)->read_only;
		writes |= !(*wild)->read_only;
	}
	if (!reads)
		return SHARE_NONE;
	return writes ? SHARE_SOME : SHARE_ALL;
}

static void note_share(struct coverage *coverage, uint64_t bit, enum share share) {
	coverage->all |= share == SHARE_ALL ? bit : 0;
	coverage->some |= share != SHARE_NONE ? bit : 0;
}

static struct coverage coverage_of(const struct config *config, const struct sandbox_config *sandbox,
                                   const char *name, const struct policy *policy) {
	struct coverage coverage = { 0 };
	enum share limited = SHARE_NONE;
	const struct budget *budget;
	for (size_t i = 0; (budget = budget_at(config, sandbox, i)); i++) {
		if (!is_written(config, budget))
			continue;
		enum share share = is_wild(name) ? share_covered(budget, name, policy)
		                                 : SHARE_ALL * budget_covers(budget, name);
		note_share(&coverage, UINT64_C(1) << i, share);
		if (budget_displaces_default(budget))
			limited = MAX(limited, share);
	}
	if (!sandbox)
		return coverage;
	enum share rest = SHARE_ALL - limited;
	enum share reading = is_wild(name) ? share_read_only(sandbox->policy, name)
	                                   : SHARE_ALL * policy_only_reads(sandbox->policy, name);
	note_share(&coverage, default_bit(config, sandbox), rest);
	note_share(&coverage, read_only_bit(config, sandbox), MIN(rest, reading));
	coverage.gap = rest != SHARE_NONE && !default_bit(config, sandbox);
	return coverage;
}

struct coverage coverage_of_name(const struct config *config, const struct sandbox_config *sandbox,
                                 const char *name) {
	return coverage_of(config, sandbox, name, sandbox ? sandbox->policy : NULL);
}

struct coverage coverage_of_pattern(const struct config *config, const struct sandbox_config *sandbox,
                                    const char *name) {
	return coverage_of(config, sandbox, name, NULL);
}

/* The result is stored, so the key is fixed. Only the operator chooses the text. */
static uint64_t digest_of(const char *text, uint64_t role) {
	unsigned char key[crypto_shorthash_KEYBYTES] = { 0 };
	uint64_t digest;
	memcpy(key, &role, sizeof role);
	crypto_shorthash((unsigned char *)&digest, (const unsigned char *)text, strlen(text), key);
	return digest;
}

static uint64_t digest_of_list(char *const *selectors, size_t count, const char *name, uint64_t role) {
	uint64_t sum = 0;
	EACH(selector, selectors, count)
		sum += patterns_overlap(*selector, pattern_of(name)) ? digest_of(*selector, role) : 0;
	return sum;
}

uint64_t name_digest(const struct config *config, const struct sandbox_config *sandbox, const char *name) {
	enum { EARLIER = 1, READ_ONLY = 2, INCLUDE = 4, EXCLUDE = 8 };
	const struct policy *policy = sandbox ? sandbox->policy : NULL;
	uint64_t sum = 0;
	bool earlier = true;
	if (!policy || !is_wild(name))
		return 0;
	EACH(exact, policy->exact, policy->exact_count)
		if ((exact == policy->exact || strcmp(exact[-1]->host, (*exact)->host) != 0) &&
		    names_overlap((*exact)->host, name))
			sum += digest_of((*exact)->host, 0);
	EACH(wild, policy->wild, policy->wild_count) {
		bool same = strcmp(pattern_of((*wild)->host), pattern_of(name)) == 0;
		earlier &= !same;
		if (!same && names_overlap((*wild)->host, name))
			sum += digest_of((*wild)->host, earlier * EARLIER | (*wild)->read_only * READ_ONLY);
	}
	struct coverage coverage = coverage_of_name(config, sandbox, name);
	EACH_BIT(index, coverage.some & ~coverage.all) {
		const struct budget *budget = budget_at(config, sandbox, index);
		uint64_t selectors = digest_of_list(budget->include, budget->include_count, name, INCLUDE) +
		                     digest_of_list(budget->exclude, budget->exclude_count, name, EXCLUDE);
		sum += selectors ? digest_of("", selectors) : 0;
	}
	return sum >> 1; /* the store has no unsigned numbers */
}

bool is_backstop(const struct sandbox_config *sandbox, const struct budget *budget) {
	return sandbox && sandbox->lifelines && !budget_is_of_group(budget) && !budget->is_default;
}

/* Packets carry more than the bodies of requests, so a backstop has slack. */
uint64_t packet_limit(const struct config *config, const struct sandbox_config *sandbox,
                      const struct budget *budget, enum limit limit) {
	uint64_t value = budget->limits[limit];
	return limit_counts_bytes(limit) && is_backstop(sandbox, budget)
	               ? MIN(value * config->wire_factor, LIMIT_MAX)
	               : value;
}

uint64_t granted_packet_limit(const struct config *config, const struct sandbox_config *sandbox,
                              uint64_t bytes) {
	return packet_limit(config, sandbox, &(struct budget){ .limits[LIMIT_BYTES_TOTAL] = bytes },
	                    LIMIT_BYTES_TOTAL);
}

uint64_t overhead_limit(const struct config *config, const struct sandbox_config *sandbox,
                        const struct budget *budget, enum limit limit) {
	uint64_t limits[LIMIT_COUNT] = { 0 };
	for (enum limit each = 0; limit_counts_bytes(each) && budget->scope != SCOPE_FLEET; each++)
		limits[each] = packet_limit(config, sandbox, budget, each);
	return overhead_of_limits(limits, limit);
}
