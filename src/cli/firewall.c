/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A rule is read word by word. Interfaces, the sandbox's address, the protocol and the conntrack state are
 * compared with the packet. Any other word makes it a rule that may or may not apply.
 */
#include "cli/firewall.h"

#include <stdlib.h>
#include <string.h>

#define WORD_SIZE 256
#define JUMPS_AT_MOST 16 /* as in the kernel */

static struct chain *add_chain(struct firewall *firewall, const char *table, const char *name) {
	struct chain *chain = APPEND(firewall->chains, firewall->chain_count);
	chain->table = must_copy(table);
	chain->name = must_copy(name);
	return chain;
}

static struct chain *find_chain(const struct firewall *firewall, const char *table, const char *name) {
	EACH(chain, firewall->chains, firewall->chain_count)
		if (strcmp(chain->name, name) == 0 && strcmp(chain->table, table) == 0)
			return chain;
	return NULL;
}

const struct chain *firewall_chain(const struct firewall *firewall, const char *table, const char *name) {
	return find_chain(firewall, table, name);
}

void firewall_read_nft(struct firewall *firewall, FILE *listing) {
	AUTO_FREE char *line = NULL;
	char table[2 * WORD_SIZE] = "", name[WORD_SIZE];
	struct chain *chain = NULL;
	bool dormant = false;
	for (size_t capacity = 0; getline(&line, &capacity, listing) > 0;) {
		line[strcspn(line, "\n")] = '\0';
		if (sscanf(line, "table %511[^{]", table) == 1) {
			table[strlen(table) - 1] = '\0';
			dormant = false;
		} else if (!chain && sscanf(line, " chain %255s", name) == 1) {
			chain = add_chain(firewall, table, name);
		} else if (!chain || strcmp(line, "\t}") == 0) {
			dormant |= strstr(line, "flags dormant") != NULL;
			chain = NULL;
		} else if (sscanf(line, " type %*s hook %255s", name) == 1) {
			chain->forwards = strcmp(name, "forward") == 0 && !dormant;
			chain->drops = strstr(line, "policy drop");
		} else {
			*APPEND(chain->rules, chain->rule_count) = must_copy(line);
		}
	}
}

void firewall_read_iptables(struct firewall *firewall, FILE *listing, const char *table) {
	AUTO_FREE char *line = NULL;
	char name[WORD_SIZE];
	for (size_t capacity = 0; getline(&line, &capacity, listing) > 0;) {
		struct chain *chain;
		line[strcspn(line, "\n")] = '\0';
		if (sscanf(line, ":%255s", name) == 1) {
			chain = add_chain(firewall, table, name);
			chain->forwards = strcmp(name, "FORWARD") == 0;
			chain->drops = strstr(line, " DROP ");
		} else if (sscanf(line, "-A %255s", name) == 1 &&
		           (chain = find_chain(firewall, table, name))) {
			*APPEND(chain->rules, chain->rule_count) =
				must_copy(strstr(line + 2, name) + strlen(name));
		}
	}
}

void firewall_free(struct firewall *firewall) {
	EACH(chain, firewall->chains, firewall->chain_count) {
		EACH(rule, chain->rules, chain->rule_count)
			free(*rule);
		free(chain->rules);
		free(chain->table);
		free(chain->name);
	}
	free(firewall->chains);
	*firewall = (struct firewall){ 0 };
}

/* Takes `words` if they come next. */
static bool take(const char **at, const char *words) {
	const char *start = *at + strspn(*at, " \t");
	size_t length = strlen(words);
	if (strncmp(start, words, length) != 0 || (start[length] && start[length] != ' '))
		return false;
	*at = start + length;
	return true;
}

static bool take_any(const char **at, const char *const *choices) {
	while (*choices)
		if (take(at, *choices++))
			return true;
	return false;
}

#define TAKE_ANY(at, ...) take_any(at, (const char *const[]){ __VA_ARGS__, NULL })

/* A word, or what is between quotes or braces. The caller frees it. */
static char *take_value(const char **at) {
	const char *start = *at + strspn(*at, " \t");
	const char *end = *start == '"' ? "\"" : *start == '{' ? "}" : " ";
	start += *end != ' ';
	size_t length = strcspn(start, end);
	*at = start + length + (*end != ' ' && start[length]);
	return must(strndup(start, length));
}

enum match { NO, MAYBE, YES };
enum field { IN, OUT, STATE, PROTOCOL, SOURCE, DESTINATION, FIELDS };
enum action { GO_ON, ACCEPT, DROP, RETURN, JUMP, GOTO };

struct rule {
	enum match match;
	enum action action;
	char target[WORD_SIZE];
};

static enum match interface_matches(const char *pattern, const char *name) {
	size_t length = strcspn(pattern, "*+");
	if (!*name)
		return MAYBE;
	return strncmp(pattern, name, pattern[length] ? length : WORD_SIZE) == 0 ? YES : NO;
}

static enum match value_matches(enum field field, const char *value, const struct crossing *crossing) {
	struct range range;
	if (*value == '@')
		return MAYBE;
	if (field == IN || field == OUT)
		return interface_matches(value, field == IN ? crossing->in : crossing->out);
	if (field == STATE)
		return strcasecmp(value, crossing->reply ? "established" : "new") == 0 ? YES : NO;
	if (field == PROTOCOL)
		return strcmp(value, "tcp") == 0 || strcmp(value, "6") == 0 ? YES : NO;
	if (!range_parse(value, &range))
		return MAYBE;
	if (field == (crossing->reply ? DESTINATION : SOURCE))
		return range_holds(&range, &crossing->sandbox) ? YES : NO;
	return range.base.family == crossing->sandbox.family ? MAYBE : NO;
}

static enum field take_field(const char **at) {
	static const char *const names[FIELDS][5] = {
		[IN] = { "iifname", "iif", "-i" },
		[OUT] = { "oifname", "oif", "-o" },
		[STATE] = { "ct state", "--ctstate", "--state" },
		[PROTOCOL] = { "meta l4proto", "ip protocol", "ip6 nexthdr", "-p" },
		[SOURCE] = { "ip saddr", "ip6 saddr", "-s" },
		[DESTINATION] = { "ip daddr", "ip6 daddr", "-d" },
	};
	enum field field = 0;
	while (field < FIELDS && !take_any(at, names[field]))
		field++;
	return field;
}

static bool take_action(const char **at, struct rule *rule) {
	if (TAKE_ANY(at, "accept", "-j ACCEPT"))
		rule->action = ACCEPT;
	else if (TAKE_ANY(at, "drop", "reject", "-j DROP", "-j REJECT", "xt target REJECT",
	                  "xt target \"REJECT\""))
		rule->action = DROP;
	else if (TAKE_ANY(at, "return", "-j RETURN"))
		rule->action = RETURN;
	else if (TAKE_ANY(at, "jump", "-j"))
		rule->action = JUMP;
	else if (TAKE_ANY(at, "goto", "-g"))
		rule->action = GOTO;
	AUTO_FREE char *target = rule->action >= JUMP ? take_value(at) : NULL;
	text_copy(rule->target, sizeof rule->target, target ? target : "");
	return rule->action;
}

/* The entries of a verdict map, such as "established : accept, invalid : drop". */
static void read_map(char *entries, enum field field, const struct crossing *crossing, struct rule *rule) {
	if (*entries == '@')
		*rule = (struct rule){ MIN(rule->match, MAYBE), .action = ACCEPT };
	for (const char *entry; !rule->action && (entry = strsep(&entries, ","));) {
		AUTO_FREE char *key = take_value(&entry);
		enum match match = value_matches(field, key, crossing);
		if (match && take(&entry, ":") && take_action(&entry, rule))
			rule->match = MIN(rule->match, match);
	}
}

static void read_condition(const char **at, enum field field, bool negated, const struct crossing *crossing,
                           struct rule *rule) {
	bool is_map = take(at, "vmap");
	negated |= take(at, "!=");
	AUTO_FREE char *values = take_value(at);
	enum match match = strcmp(values, ".") == 0 ? MAYBE : NO; /* the first part of a longer key */
	if (is_map) {
		read_map(values, field, crossing, rule);
		return;
	}
	for (char *rest = values, *value; (value = strsep(&rest, ", \""));)
		if (*value)
			match = MAX(match, value_matches(field, value, crossing));
	rule->match = MIN(rule->match, negated ? YES - match : match);
}

static struct rule read_rule(const char *at, const struct crossing *crossing) {
	struct rule rule = { .match = YES };
	while (rule.match && !rule.action && at[strspn(at, " \t")] && !take_action(&at, &rule)) {
		bool negated = take(&at, "!");
		enum field field = take_field(&at);
		if (field < FIELDS) {
			read_condition(&at, field, negated, crossing, &rule);
		} else if (TAKE_ANY(&at, "udp", "icmp", "icmpv6", "ct status dnat")) {
			rule.match = NO;
		} else {
			if (!TAKE_ANY(&at, "counter packets", "bytes", "comment", "--comment", "-m",
			              "log prefix"))
				rule.match = MAYBE;
			free(take_value(&at));
		}
	}
	return rule;
}

/* Returns ACCEPT, DROP or RETURN by the rules that surely apply. Sets `unsure` if another might pass it. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static enum action walk(const struct firewall *firewall, const struct chain *chain,
                        const struct crossing *crossing, unsigned depth, bool *unsure) {
	bool may_return = false;
	if (!chain || depth > JUMPS_AT_MOST)
		return RETURN;
	EACH(text, chain->rules, chain->rule_count) {
		const struct rule rule = read_rule(*text, crossing);
		enum action action = rule.match ? rule.action : GO_ON;
		if (action >= JUMP)
			action = walk(firewall, find_chain(firewall, chain->table, rule.target), crossing,
			              depth + 1, unsure);
		if (action == GO_ON || (action == RETURN && rule.action == JUMP))
			continue;
		if (rule.match == YES) {
			*unsure |= may_return && action == DROP;
			return action;
		}
		*unsure |= action == ACCEPT;
		may_return |= action == RETURN;
	}
	return RETURN;
}

enum fate firewall_fate(const struct firewall *firewall, const struct chain *chain,
                        const struct crossing *crossing) {
	bool unsure = false;
	enum action action = walk(firewall, chain, crossing, 0, &unsure);
	if (action == ACCEPT || (action == RETURN && !chain->drops))
		return FATE_PASSES;
	return unsure ? FATE_UNSURE : FATE_DROPPED;
}
