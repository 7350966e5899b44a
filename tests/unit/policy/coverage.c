/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "policy/bound.h"
#include "support.h"

#define ENDPOINTS(list) "network_policies: {r: {endpoints: [" list "]}}\n"
#define BUDGET(selectors, limits)                                                                            \
	"network_middlewares: {m: {middleware: egwd, endpoints: {" selectors "}, config: {budget: {" limits  \
	"}}}}"

/* With one budget in the policy, and none in the configuration. */
enum { OWN = 1, DEFAULT = 2, READ_ONLY = 4 };

TEST(defaults_cover_what_no_byte_budget_does) {
	static const struct {
		const char *name, *policy;
		uint64_t all, some;
	} rows[] = {
		{ "a.example",
		  ENDPOINTS("{host: a.example, port: 1}") BUDGET("include: a.example", "bytes_total: 1"), OWN,
		  OWN },
		{ "a.example",
		  ENDPOINTS("{host: a.example, port: 1}")
		          BUDGET("include: a.example", "connections_per_minute: 1"),
		  OWN | DEFAULT, OWN | DEFAULT },
		{ "a.example",
		  ENDPOINTS("{host: a.example, port: 1, access: read-only}")
		          BUDGET("include: b.example", "bytes_total: 1"),
		  DEFAULT | READ_ONLY, DEFAULT | READ_ONLY },
		{ "a.example",
		  ENDPOINTS("{host: a.example, port: 1, access: read-only}, {host: a.example, port: 2}")
		          BUDGET("include: b.example", "bytes_total: 1"),
		  DEFAULT, DEFAULT },
		{ "*.a.example",
		  ENDPOINTS("{host: '*.a.example', port: 1}")
		          BUDGET("include: x.a.example", "bytes_total: 1"),
		  0, OWN | DEFAULT },
		{ "*.a.example",
		  ENDPOINTS("{host: '*.a.example', port: 1}, {host: x.a.example, port: 1}")
		          BUDGET("include: '**', exclude: x.a.example", "bytes_total: 1"),
		  OWN, OWN },
	};
	struct config *config = config_new(CONFIG_PATH);
	EACH(row, rows, COUNT(rows)) {
		AUTO_POLICY struct policy *policy = parse(row->policy);
		struct coverage coverage =
			coverage_of_name(config, &(struct sandbox_config){ .policy = policy }, row->name);
		if (coverage.all != row->all || coverage.some != row->some || coverage.gap)
			fail_msg("%s", row->policy);
	}
	config_free(config);
}

#define PICK(words, seed) ((words)[(size_t)rand_r(seed) % COUNT(words)])

static const char *const hosts[] = { "a.x.example",   "b.x.example",   "ab.x.example", "a.y.example",
	                             "a.a.x.example", "b.b.x.example", "x.example",    "192.0.2.1" };

static struct policy *random_policy(unsigned *seed) {
	static const char *const names[] = { "a.x.example",  "b.x.example",   "*.x.example", "a*.x.example",
		                             "**.x.example", "*.*.x.example", "a.*.example", "*" };
	static const char *const selectors[] = { "**",           "a.x.example", "*.x.example",
		                                 "**.x.example", "?.x.example", "a.**",
		                                 "*.*.example",  "192.0.2.*",   "other.test" };
	static const char *const accesses[] = { "read-only", "full" }, *const scopes[] = { "host",
		                                                                           "sandbox" };
	static const char *const actions[] = { "deny", "throttle", "refuse", "deny", "finding" };
	AUTO_FREE char *text = NULL;
	size_t size;
	FILE *out = must(open_memstream(&text, &size));
	fputs("network_policies: {r: {endpoints: [", out);
	for (int left = rand_r(seed) % 4; left >= 0; left--)
		fprintf(out, "{host: '%s', port: 1, access: %s},", PICK(names, seed), PICK(accesses, seed));
	fputs("]}}\nnetwork_middlewares: {", out);
	for (int left = rand_r(seed) % 4; left > 0; left--)
		fprintf(out,
		        "m%d: {middleware: egwd, endpoints: {include: '%s', exclude: '%s'}, config: {budget: "
		        "{bytes_per_minute: %dMiB, scope: %s, on_exceed: %s}}},",
		        left, PICK(selectors, seed), rand_r(seed) % 2 ? "other.test" : PICK(selectors, seed),
		        1 + rand_r(seed) % 99, PICK(scopes, seed), PICK(actions, seed));
	fputs("}", out);
	fclose(out);
	return parse(text);
}

/* What a minute's limits have left, kept as the ledger keeps them: by budget, and by name unless it pools. */
struct spending {
	struct spent {
		uint64_t index, bytes;
		const char *name;
	} items[64];
	size_t count;
};

static struct spent *spent_under(struct spending *spending, uint64_t index, const char *name) {
	EACH(spent, spending->items, spending->count)
		if (spent->index == index && strcmp(spent->name, name) == 0)
			return spent;
	spending->items[spending->count] = (struct spent){ index, 0, name };
	return &spending->items[spending->count++];
}

static uint64_t send_all(struct spending *spending, const struct config *config,
                         const struct sandbox_config *sandbox, const char *host) {
	struct spent *charged[8];
	size_t count = 0;
	uint64_t room = UNLIMITED;
	EACH_BIT(index, budgets_covering(config, sandbox, host)) {
		const struct budget *budget = budget_at(config, sandbox, index);
		if (budget->on_exceed == ON_EXCEED_FINDING)
			continue;
		charged[count] = spent_under(
			spending, index,
			budget->scope == SCOPE_HOST ? policy_meter_name(sandbox->policy, host) : "");
		room = MIN(room, budget->limits[LIMIT_BYTES_PER_MINUTE] - charged[count]->bytes);
		count++;
	}
	EACH(spent, charged, count)
		(*spent)->bytes += room;
	return room;
}

TEST(no_sender_passes_the_bound) {
	struct config *config = config_new(CONFIG_PATH);
	unsigned seed = 1, reached = 0;
	for (int i = 0; i < 5000; i++) {
		AUTO_POLICY struct policy *policy = random_policy(&seed);
		const struct sandbox_config sandbox = { .policy = policy };
		struct spending spending = { 0 };
		struct bound sent = { 0 };
		for (int j = 0; j < 30; j++) {
			const char *host = PICK(hosts, &seed), *name = policy_meter_name(policy, host);
			if (!policy_lists(policy, host))
				continue;
			struct coverage coverage = coverage_of_name(config, &sandbox, name);
			uint64_t budgets = budgets_covering(config, &sandbox, host);
			uint64_t bytes = send_all(&spending, config, &sandbox, host);
			if (coverage.all & ~budgets || budgets & ~coverage.some ||
			    bytes > bound_of_name(config, &sandbox, name, MINUTE_MS).payload)
				fail_msg("%s under %s", host, policy->files->text);
			sent = bound_sum(sent, (struct bound){ .payload = bytes });
		}
		uint64_t bound = bound_of_sandbox(config, &sandbox, MINUTE_MS).payload;
		if (sent.payload > bound)
			fail_msg("%s", policy->files->text);
		reached += sent.payload == bound && bound != UNLIMITED;
	}
	assert_true(reached > 2500);
	config_free(config);
}

TEST(a_bound_is_rounded_up) {
	static const struct {
		uint64_t bytes;
		const char *text;
	} rows[] = {
		{ 0, "0 B" },
		{ 1023, "1023 B" },
		{ 1025, "1.1 KiB" },
		{ MIB, "1 MiB" },
		{ 2 * MIB - 1, "2 MiB" },
		{ 1536 * KIB, "1.5 MiB" },
		{ 2880 * MIB, "2.9 GiB" },
		{ INT64_MAX, "8 EiB" },
	};
	EACH(row, rows, COUNT(rows))
		assert_string_equal(bound_text(row->bytes).text, row->text);
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(defaults_cover_what_no_byte_budget_does),
		cmocka_unit_test(no_sender_passes_the_bound),
		cmocka_unit_test(a_bound_is_rounded_up),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
