/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "support.h"

#define ENDPOINT(fields) "network_policies: {r: {endpoints: [\n{" fields "}]}}"
#define ENTRY(fields) "network_middlewares: {w: {middleware: egwd,\n" fields "}}"
#define BUDGET(fields) ENTRY("endpoints: {include: ['**']}, config: {budget:\n{" fields "}}")

static const char budgeted[] = "version: 1\n"
			       "process:\n"
			       "  run_as_user: sandbox\n"
			       "network_policies:\n"
			       "  r:\n"
			       "    endpoints:\n"
			       "      - {host: a.example, port: 443}\n"
			       "network_middlewares:\n"
			       "  w:\n"
			       "    middleware: egress-watchdog\n"
			       "    config:\n"
			       "      budget:\n"
			       "        bytes_per_minute: 1MiB\n"
			       "    endpoints:\n"
			       "      include: [a.example]\n";

static bool has_the_budget(const struct policy *policy) {
	return policy && policy->budget_count == 1 &&
	       policy->budgets->limits[LIMIT_BYTES_PER_MINUTE] == MIB &&
	       budget_covers(policy->budgets, "a.example") && !budget_covers(policy->budgets, "b.example");
}

TEST(faults_say_where_and_what) {
	static const char *const rows[][2] = {
		{ "# nothing\n", "p:1:1: error: the policy is empty" },
		{ "[]", "p:1:1: error: a policy must be a map" },
		{ "version: 2", "p:1:10: error: version cannot be \"2\"" },
		{ "version: 1\nversion: 1",
		  "p:2:1: error: duplicate key \"version\"; the first is on line 1" },
		{ "version: 1\nVersion: 1", "p:2:1: error: duplicate key" },
		{ "version: 1\n---\nversion: 1", "p:3:1: error: a second YAML document" },
		{ "process:\n\ta: 1", "p:2:1: error: not valid YAML" },
		{ "```yaml\nversion: 1\n```", "fix: remove the ``` lines" },
		{ "version:\u00a01\nprocess: {}", "fix: replace the file's no-break spaces" },
		{ "version: 1\n# \xff\n", "p:2:3: error: not readable as text" },
		{ "process: {<<: {}}", "p:1:11: error: merge keys" },
		{ "process: &a [*a]", "p:1:14: error: the alias *a names no finished anchor" },
		{ "process: !include x", "p:1:10: error: the tag !include" },
		{ ENDPOINT("host: \"a\\0b\", port: 1"), "p:2:8: error: the text holds a NUL" },
		{ ENDPOINT("host: *.a.example, port: 1"), "fix: put a wildcard in quotes" },
		{ ENDPOINT("host: \"\\e[2J\\n\", port: 1"),
		  "p:2:8: error: \"\\x1b[2J\\x0a\" is not a valid host" },
		{ ENDPOINT("host: a"), "p:2:1: error: the endpoint has no port" },
		{ ENDPOINT("port: 1"), "p:2:1: error: the endpoint has no host" },
		{ ENDPOINT("host: '*.com', port: 65536"), "p:2:23: error: a port cannot be \"65536\"" },
		{ ENDPOINT("port: 1, allowed_ips: [a]"), "p:2:25: error: \"a\" is not an address range" },
		{ BUDGET(""), "p:3:1: error: the budget sets no limit" },
		{ BUDGET("bytes_per_min: 1"), "fix: did you mean bytes_per_minute?" },
		{ BUDGET("bytes_total: 0"), "p:3:15: error: bytes_total cannot be \"0\"" },
		{ BUDGET("bytes_total: 8193TiB"), "p:3:15: error: bytes_total cannot be" },
		{ BUDGET("on_exceed: stop"), "p:3:13: error: on_exceed cannot be \"stop\"" },
		{ BUDGET("writes_per_minute: 0"), "p:3:21: error: writes_per_minute cannot be" },
		{ ENTRY("budget: {bytes_total: 1}"), "p:2:1: error: unknown key \"budget\"" },
		{ ENTRY("endpoints: {include: []}"), "p:2:22: error: include is empty" },
		{ "network_middlewares: [{middleware: egwd}]", "p:1:23: error: the entry has no name" },
		{ "network_middlewares: {w: {middleware: Egress_Watchdog}}",
		  "p:1:39: error: the middleware" },
		{ "deny: [a.example]", "p:1:1: error: unknown key \"deny\"; ignoring it could allow" },
		{ "enabled: false", "p:1:1: error: unknown key \"enabled\"; ignoring it could allow" },
		{ "network_budgets: {}",
		  "p:1:1: error: unknown key \"network_budgets\"; ignoring it could lose" },
		{ "process:\n network_middlewares: {}",
		  "p:2:2: error: \"network_middlewares\" would have no effect" },
	};
	EACH(row, rows, COUNT(rows)) {
		AUTO_POLICY struct policy *policy = parse((*row)[0]);
		expect_message((*row)[0], (*row)[1]);
		assert_null(policy);
	}
}

TEST(doubtful_policies_load_with_a_warning) {
	static const char *const rows[][2] = {
		{ "proces: {}",
		  "p:1:1: warning: unknown key \"proces\" is ignored\n  fix: did you mean process?" },
		{ ENDPOINT("host: '*.github.io', port: 1"), "p:2:8: warning: anyone can get a name" },
		{ ENDPOINT("host: '*', port: 1"), "p:2:8: warning: \"*\" allows every public host" },
		{ ENDPOINT("port: 1, allowed_ips: ['::ffff:0:0/96']"),
		  "p:2:25: warning: ::ffff:0:0/96 takes in loopback" },
		{ ENDPOINT("host: a, port: 1") "\n" ENTRY(
			  "endpoints: {include: [b]}, config: {budget: {bytes_total: 1}}"),
		  "p:4:23: warning: \"b\" matches no host" },
	};
	EACH(row, rows, COUNT(rows)) {
		AUTO_POLICY struct policy *policy = parse((*row)[0]);
		expect_message((*row)[0], (*row)[1]);
		assert_non_null(policy);
	}
}

/* A character lost or added anywhere among the budget's keys, indentation included. */
TEST(no_slip_of_the_hand_loses_a_budget) {
	for (const char *at = strstr(budgeted, "network_mid"); at < strstr(budgeted, "[a.example]"); at++) {
		static const char *const slips[] = { "", "x", "X", " ", "  ", "    " };
		for (size_t i = 0; i < 3 * COUNT(slips); i++) {
			AUTO_FREE char *text = must_format("%.*s%s%s", (int)(at - budgeted), budgeted,
			                                   slips[i / 3], at + i % 3);
			AUTO_POLICY struct policy *policy = parse(text);
			if (policy && !policy->budget_count)
				fail_msg("%s\n%s", text, messages);
		}
	}
}

TEST(saved_forms_read_like_the_clean_one) {
	char crlf[2 * sizeof budgeted] = "\xef\xbb\xbf", wide[2 * sizeof budgeted] = "\xff\xfe",
			     *to = crlf + 3;
	for (size_t i = 0; budgeted[i]; i++) {
		wide[2 + 2 * i] = budgeted[i];
		if (budgeted[i] == '\n')
			*to++ = '\r';
		*to++ = budgeted[i];
	}
	struct policy *policies[] = {
		parse(budgeted),
		parse(crlf),
		parse_bytes(wide, sizeof wide),
		parse("Network_Middlewares: [{NAME: w, Middleware: egwd, Endpoints: {Include: A.Example.},\n"
		      "Config: {Budget: {Bytes_Per_Minute: '1048576', On_Exceed: DENY}}}]\n---\n"),
	};
	EACH(policy, policies, COUNT(policies)) {
		assert_true(has_the_budget(*policy));
		policy_free(*policy);
	}
}

static char *repeated(const char *start, const char *part, size_t count, const char *end) {
	char *text = must_alloc(strlen(start) + count * strlen(part) + strlen(end) + 1),
	     *to = stpcpy(text, start);
	while (count--)
		to = stpcpy(to, part);
	stpcpy(to, end);
	return text;
}

TEST(size_and_depth_are_bounded) {
	static const struct {
		const char *start, *part;
		size_t count;
		const char *end, *message;
	} rows[] = {
		{ "process: ", "[", 100000, "", "p:1:73: error: nested more than 64 deep" },
		{ "process: [", "a,", 100000, "]", "more than 100000 values" },
		{ "process: [&a a,", "*a,", 101, "]", "more than 100 aliases" },
		{ "process: [&a [", "a,", 999, "], &b [*a,*a,*a,*a,*a], &c [*b,*b,*b,*b,*b], [*c,*c,*c,*c]]",
		  "more than 100000 values" },
		{ "#", "x", 4 * MIB, "", "larger than 4 MiB" },
		{ "", "%TAG ! a\n", 101, "", "more than 100 %TAG" },
	};
	EACH(row, rows, COUNT(rows)) {
		AUTO_FREE char *text = repeated(row->start, row->part, row->count, row->end);
		assert_null(parse(text));
		expect_message(text, row->message);
	}
}

TEST(files_add_up) {
	struct policy_file file = { (char *)"p", (char *)budgeted, strlen(budgeted) };
	AUTO_POLICY struct policy *both =
		policy_parse((struct policy_file[]){ file, file }, 2, &(struct report){ 0 });
	assert_int_equal(both->endpoint_count, 2);
	assert_string_equal(both->budgets[1].name, "w#2");
	AUTO_POLICY struct policy *none = policy_parse(NULL, 0, &(struct report){ 0 });
	assert_false(policy_lists(none, "a.example"));
	assert_string_equal(none->sha256, "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
}

TEST(an_endpoint_may_limit_its_host_to_reading) {
	static const struct {
		const char *keys;
		bool read_only;
	} rows[] = {
		{ "protocol: rest", false },
		{ "access: read-only", true },
		{ "Access: Read-Only, protocol: rest, enforcement: enforce", true },
		{ "access: read-write", false },
		{ "access: full", false },
		{ "rules: []", false },
		{ "rules: [allow: {method: GET, path: /a}]", true },
		{ "access: null, rules: [allow: {method: get}]", true },
		{ "rules: [allow: {method: HEAD}, allow: {method: OPTIONS}]", true },
		{ "rules: [allow: {method: GET}, allow: {method: POST}]", false },
		{ "rules: [allow: {method: '*'}]", false },
		{ "rules: [allow: {path: /a}]", false },
		{ "rules: [allow: {method: GET}, allow: {method: WEBSOCKET_TEXT}]", false },
		{ "access: read-only, rules: [allow: {method: POST}]", false },
		{ "access: full, rules: [allow: {method: GET}]", false },
		{ "access: full, deny_rules: [method: POST]", false },
	};
	EACH(row, rows, COUNT(rows)) {
		AUTO_FREE char *text = must_format(
			"network_policies: {a: {endpoints: [{host: a.example.com, port: 443, %s}]}}",
			row->keys);
		AUTO_POLICY struct policy *policy = parse(text);
		if (!policy || policy->endpoint_count != 1 || policy->endpoints->read_only != row->read_only)
			fail_msg("%s\n%s", row->keys, messages);
	}
}

TEST(what_may_have_been_meant_to_restrict_voids_its_endpoint_or_rule) {
	static const struct {
		const char *in_endpoint, *in_rule, *message;
	} rows[] = {
		{ "action: deny", "", "unknown key \"action\", so the endpoint allows nothing" },
		{ "enabled: false", "", "unknown key \"enabled\", so the endpoint allows nothing" },
		{ "allowed_ip: 192.0.2.1", "", "allows nothing\n  fix: did you mean allowed_ips?" },
		{ "access: none", "", "unknown access \"none\", so the endpoint allows nothing" },
		{ "access: readonly", "", "allows nothing\n  fix: did you mean read-only?" },
		{ "rules: [{allow: {}, allowed_ips: [192.0.2.1]}]", "", "allowed_ips would have no effect" },
		{ "", "enabled: false", "unknown key \"enabled\", so the rule allows nothing" },
		{ "", "allowed_ips: [192.0.2.1]", "unknown key \"allowed_ips\", so the rule allows nothing" },
		{ "", "binaries: [{path: /a, allowed_ips: []}]", "allowed_ips would have no effect" },
	};
	EACH(row, rows, COUNT(rows)) {
		AUTO_FREE char *text =
			must_format("network_policies:\n"
		                    "  first: {endpoints: [{host: a, port: 1, %s}, {host: b, port: 1}], %s}\n"
		                    "  second: {endpoints: [{host: c, port: 1}]}",
		                    row->in_endpoint, row->in_rule);
		AUTO_POLICY struct policy *policy = parse(text);
		expect_message(text, row->message);
		assert_false(policy_lists(policy, "a"));
		assert_true(policy_lists(policy, "b") == !*row->in_rule);
		assert_true(policy_lists(policy, "c"));
	}
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(faults_say_where_and_what),
		cmocka_unit_test(doubtful_policies_load_with_a_warning),
		cmocka_unit_test(no_slip_of_the_hand_loses_a_budget),
		cmocka_unit_test(saved_forms_read_like_the_clean_one),
		cmocka_unit_test(size_and_depth_are_bounded),
		cmocka_unit_test(files_add_up),
		cmocka_unit_test(an_endpoint_may_limit_its_host_to_reading),
		cmocka_unit_test(what_may_have_been_meant_to_restrict_voids_its_endpoint_or_rule),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
