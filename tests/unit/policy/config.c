/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "policy/config.h"
#include "support.h"

#include <sys/stat.h>
#include <unistd.h>

#define NODE(fields) "nodes: {n: {interface: sb0,\n" fields "}}\n"
#define SANDBOX(fields) NODE("addresses: [192.0.2.2]") "sandboxes: {s: {policy: p,\n" fields "}}\n"

static const char allow[] =
	"network_policies: {r: {binaries: [], endpoints: [{host: a.example, port: 443}]}}";

static void write_file(const char *path, const char *text) {
	FILE *file = must(fopen(path, "w"));
	fputs(text, file);
	fclose(file);
}

static struct config *load_with(struct config *(*loader)(const char *, struct report *), const char *text) {
	write_file("c", text);
	struct report report = report_open();
	struct config *config = loader("c", &report);
	fclose(report.to);
	assert_true(!config == (report.errors > 0));
	return config;
}

TEST(faults_say_where_and_what) {
	static const char *const rows[][2] = {
		{ "budget: []",
		  "c:1:1: error: unknown key \"budget\" in the configuration\n  fix: did you mean budgets?" },
		{ "mode: watch", "c:1:7: error: mode cannot be" },
		{ "metrics: localhost:9471", "c:1:10: error: metrics cannot be" },
		{ "metrics: 9471", "c:1:10: error: metrics cannot be" },
		{ "wire_factor: 0", "c:1:14: error: wire_factor cannot be" },
		{ "fleet: {bytes_per_minute: 1, on_exceed: deny}", "c:1:41: error: on_exceed cannot be" },
		{ "fleet: {bytes_per_minute: 1, on_exceed: refuse}", "c:1:41: error: on_exceed cannot be" },
		{ "budgets: [{bytes_per_day: 0}]", "c:1:27: error: bytes_per_day cannot be" },
		{ "default_budget: off", "c:1:17: error: default_budget is neither a budget nor none" },
		{ "default_budget: []", "error: default_budget is neither a budget nor none" },
		{ "default_budget:", "error: default_budget is neither a budget nor none" },
		{ "default_budget: {on_exceed: deny}", "error: the budget sets no limit" },
		{ "default_budget: {connections_per_minute: 1}", "c:1:18: error: unknown key" },
		{ "queue: 65535", "c:1:8: error: queue cannot be" },
		{ "marks: {conntrack: 0xf0f0}", "c:1:20: error: the conntrack mark cannot be 0xf0f0" },
		{ "marks: {packet: 3}", "c:1:17: error: the packet mark" },
		{ "hook: {command: [a], also: [flow]}", "c:1:29: error: " },
		{ "hook: {command: [a], retries: 11}", "c:1:31: error: retries " },
		{ "hook: {command: a b}", "c:1:17: error: command must be a list" },
		{ "resolvers: [127.0.0.53]", "c:1:13: error: no sandbox can reach" },
		{ "hosts: {a: [b]}", "c:1:13: error: \"b\" is not an IP address" },
		{ "bridges: {lo: }", "c:1:11: error: the loopback interface" },
		{ "bridges: {'a\"b': }", "c:1:11: error: \"a\"b\" is not a valid interface name" },
		{ NODE("shared: true"), "c:1:12: error: the shared node has no addresses" },
		{ NODE("control_ports: [8472/UDP]"), "c:2:17: error: 8472/udp without an overlay" },
		{ NODE("overlay: [sb0]"), "c:2:11: error: sb0 is already the link of node n" },
		{ NODE("}, m: {interface: sb0"),
		  "c:2:19: error: sb0 is already the link of node n\n  fix: set \"shared" },
		{ NODE("udp: [a.example]"), "c:2:7: error: \"a.example\" is not a valid host and port" },
		{ NODE("budget: {scope: host}"), "c:2:10: error: unknown key \"scope\"" },
		{ NODE("policy: ."), "it is a directory" },
		{ NODE("policy: fifo"), "nothing was written to this pipe" },
		{ NODE("") "sandboxes: {n: }", "c:3:13: error: there is already a node named n" },
		{ SANDBOX(""), "c:3:13: error: the sandbox has no node or interface" },
		{ SANDBOX("node: n, interface: b"), "c:4:21: error: the sandbox has both" },
		{ SANDBOX("node: m"), "c:4:7: error: there is no node named \"m\"" },
		{ SANDBOX("addresses: ['::ffff:192.0.2.2']"),
		  "c:4:13: error: 192.0.2.2 already belongs to n" },
		{ SANDBOX("addresses: [224.0.0.1]"), "c:4:13: error: 224.0.0.1 is a loopback" },
		{ SANDBOX("addresses: [192.0.2.0/28]"),
		  "c:4:13: error: 192.0.2.0/28 overlaps 192.0.2.2, which belongs to n" },
		{ SANDBOX("addresses: [192.0.2.64/28, 192.0.2.79]"),
		  "c:4:28: error: 192.0.2.79 overlaps 192.0.2.64/28, which belongs to s" },
		{ SANDBOX("addresses: ['2001:db8:0:1::/64', '2001:db8::/48']"),
		  "2001:db8::/48 overlaps 2001:db8:0:1::/64" },
		{ SANDBOX("addresses: [192.0.2.2/32]"), "192.0.2.2 already belongs to n" },
		{ SANDBOX("addresses: [192.0.2.70/28]"),
		  "fix: write 192.0.2.70 for that address alone, or 192.0.2.64/28" },
		{ SANDBOX("addresses: [192.0.2.64/33]"), "c:4:13: error: \"192.0.2.64/33\" is not a subnet" },
		{ SANDBOX("addresses: [0.0.0.0/0]"), "0.0.0.0/0 is too wide" },
		{ SANDBOX("addresses: ['fe80::/64']"), "fe80::/64 is too wide, or has loopback, link-local" },
		{ SANDBOX("deny: [a.example/b]"), "c:4:8: error: cannot deny" },
		{ "sandboxes: {s: {interface: b, addresses: [192.0.2.9]}}",
		  "error: the sandbox has no policy" },
		{ SANDBOX("on_quarantine: cut, interface: b"), "c:4:16: error: a sandbox on a local bridge" },
	};
	assert_int_equal(mkfifo("fifo", 0600), 0);
	EACH(row, rows, COUNT(rows)) {
		assert_null(load_with(config_load, (*row)[0]));
		expect_message((*row)[0], (*row)[1]);
	}
}

TEST(values_arrive) {
	struct config *config = load_with(
		config_load, "mode: Enforce\nwire_factor: 2\nqueue: '9'\nmarks: {conntrack: 0x1fe}\nhook: "
			     "{command: [/h, ''], timeout: 3}\n"
			     "budgets: [{bytes_per_hour: 1GiB, scope: sandbox, exclude: [a.example]}]\n" NODE(
				     "policy: p, udp: ['*.ntp.example:123'], on_quarantine: cut, budget: "
				     "{bytes_total: 5}") "sandboxes: {s: {node: n, addresses: 192.0.2.10, "
							 "policy: p}}");
	assert_non_null(config);
	assert_int_equal(config->queue, 9);
	assert_int_equal(config->conntrack_mask, 0x1fe);
	assert_int_equal(config->packet_bit, 0x1000);
	assert_int_equal(config->hook_timeout_ms, 3000);
	assert_string_equal(config->hook[1], "");
	assert_null(config->hook[2]);
	assert_true(budget_covers(config->budgets, "b.example") &&
	            !budget_covers(config->budgets, "a.example"));
	const struct node_config *node = config->nodes[0];
	const struct sandbox_config *sandbox = config->sandboxes[0];
	assert_true(node->cut_on_trip && sandbox->cut_on_quarantine && node->budget->scope == SCOPE_NODE);
	assert_string_equal(sandbox->interface.name, "sb0");
	struct destination ntp = { .host = "0.ntp.example", .port = 123, .udp = true };
	assert_non_null(policy_ask(node->self.policy, &ntp).endpoint);
	assert_null(policy_ask(sandbox->policy, &ntp).endpoint);
	assert_true(policy_lists(node->self.policy, ntp.host) &&
	            policy_lists(node->self.policy, "a.example"));
	ntp.udp = false;
	assert_null(policy_ask(node->self.policy, &ntp).endpoint);
	assert_null(strstr((char *)must(strstr(messages, "cannot enforce")) + 1, "cannot enforce"));
	config_free(config);
}

TEST(ten_thousand_sandboxes_share_one_policy) {
	AUTO_FREE char *text = must_alloc(MIB);
	char *to = stpcpy(text, "sandboxes:\n");
	for (int i = 0; i < 10000; i++)
		to += sprintf(to, "  s%d: {interface: br0, addresses: ['2001:db8::%x'], policy: %sp}\n", i, i,
		              i % 2 ? "./" : "");
	struct config *config = load_with(config_load, text);
	assert_int_equal(config->sandbox_count, 10000);
	assert_int_equal(config->bridge_count, 1);
	assert_ptr_equal(config->sandboxes[0]->policy, config->sandboxes[9999]->policy);
	config_free(config);
}

TEST(attaching_is_all_or_nothing) {
	struct config *config = load_with(config_load, NODE("addresses: [192.0.2.2]"));
	struct address addresses[] = { address_of("192.0.2.10"), address_of("192.0.2.2"),
		                       address_of("192.0.2.11") };
	struct policy_file file = { (char *)"p", (char *)allow, strlen(allow) };
	struct attachment a = { "a", NULL, "br0", addresses, 2, .files = &file, .file_count = 1 };
	struct report report = { 0 };
	assert_null(config_attach(config, &a, &report));
	assert_int_equal(config->sandbox_count + config->bridge_count, 0);
	a.address_count = 1;
	const struct sandbox_config *first = must((void *)config_attach(config, &a, &report));
	struct attachment b = { "a", "n", NULL, &addresses[2], 1, .files = &file, .file_count = 1 };
	assert_null(config_attach(config, &b, &report));
	b.name = "b";
	const struct sandbox_config *second = must((void *)config_attach(config, &b, &report));
	assert_ptr_equal(first->policy, second->policy);
	config_detach(config, first);
	assert_true(policy_lists(second->policy, "a.example"));
	assert_int_equal(config->bridge_count, 1);
	assert_non_null(config_attach(config, &a, &report));
	config_free(config);
}

TEST(the_socket_is_found_despite_other_faults) {
	struct config *config = load_with(config_load_paths, "socket: /s\nnodes: {a: 1, a: 2}\nsandboxes: [");
	assert_string_equal(config->socket, "/s");
	assert_string_equal(config->state_dir, "/var/lib/egwd");
	config_free(config);
	assert_null(load_with(config_load_paths, "a: b: c\nsocket: /s"));
}

TEST(a_faulty_policy_closes_only_those_who_have_it) {
	static const char text[] =
		"mode: audit\n"
		"nodes: {n: {interface: sb0, policy: broken, udp: ['ntp.example:123']}}\n"
		"sandboxes:\n"
		"  sound: {node: n, addresses: [192.0.2.10], policy: p}\n"
		"  broken: {node: n, addresses: [192.0.2.11], policy: [p, broken]}\n"
		"  missing: {node: n, addresses: [192.0.2.12], policy: [p, missing.yaml]}\n";
	write_file("broken", "network_policies: [");
	assert_null(load_with(config_load, text));
	struct config *config = load_with(config_load_closing, text);
	struct sandbox_config **sandboxes = config->sandboxes;
	assert_true(sandboxes[0]->audit && policy_lists(sandboxes[0]->policy, "a.example"));
	assert_false(sandbox_is_closed(sandboxes[0]));
	assert_non_null(strstr(sandboxes[1]->policy->fault, "broken:2:1: error: not valid YAML"));
	assert_non_null(strstr(sandboxes[2]->policy->fault, "missing.yaml: No such file"));

	struct address address = address_of("192.0.2.13");
	struct attachment attachment = { .name = "attached",
		                         .node = "n",
		                         .addresses = &address,
		                         .address_count = 1,
		                         .files = &(struct policy_file){ (char *)"old", (char *)"version: 2",
		                                                         10 },
		                         .file_count = 1 };
	assert_null(config_attach(config, &attachment, &(struct report){ 0 }));
	attachment.stored = true;
	const struct sandbox_config *closed[] = { &config->nodes[0]->self, sandboxes[1], sandboxes[2],
		                                  config_attach(config, &attachment, &(struct report){ 0 }) };
	EACH(each, closed, COUNT(closed))
		assert_true(sandbox_is_closed(*each) && !(*each)->audit && !(*each)->policy->endpoint_count);
	config_detach(config, closed[3]);
	config_free(config);
	assert_null(load_with(config_load_closing, NODE("policy: broken, udp: [nonsense]")));
	unlink("broken");
}

TEST(the_default_budget_is_replaced_whole) {
	static const struct {
		const char *text;
		uint64_t minute, day, read_only_day;
		enum scope scope;
		enum on_exceed on_exceed;
	} rows[] = {
		{ "mode: enforce", 64 * MIB, 8192 * MIB, 256 * MIB, SCOPE_SANDBOX, ON_EXCEED_THROTTLE },
		{ "default_budget: None", 0, 0, 0, SCOPE_SANDBOX, ON_EXCEED_THROTTLE },
		{ "default_budget: {bytes_per_day: 1GiB}", 0, 1024 * MIB, 256 * MIB, SCOPE_SANDBOX,
		  ON_EXCEED_THROTTLE },
		{ "default_budget: {bytes_per_minute: 5, scope: host, on_exceed: refuse}", 5, 0, 256 * MIB,
		  SCOPE_HOST, ON_EXCEED_REFUSE },
	};
	EACH(row, rows, COUNT(rows)) {
		struct config *config = load_with(config_load, row->text);
		const struct budget *budget = &config->default_budget;
		if (budget->limits[LIMIT_BYTES_PER_MINUTE] != row->minute ||
		    budget->limits[LIMIT_BYTES_PER_DAY] != row->day || budget->scope != row->scope ||
		    budget->on_exceed != row->on_exceed ||
		    config->read_only_budget.limits[LIMIT_BYTES_PER_DAY] != row->read_only_day)
			fail_msg("%s", row->text);
		config_free(config);
	}
}

TEST(every_budget_takes_a_day_and_refuse) {
#define DAILY "{bytes_per_day: 3MiB, on_exceed: refuse}"
	struct config *config = load_with(config_load, "budgets: [" DAILY "]\n" NODE("budget: " DAILY));
	AUTO_POLICY struct policy *policy =
		parse("network_middlewares: {m: {middleware: egwd, "
	              "endpoints: {include: '**'}, config: {budget: " DAILY "}}}");
	const struct budget *budgets[] = { config->budgets, config->nodes[0]->budget, policy->budgets };
	EACH(budget, budgets, COUNT(budgets)) {
		assert_int_equal((*budget)->limits[LIMIT_BYTES_PER_DAY], 3 * MIB);
		assert_int_equal((*budget)->on_exceed, ON_EXCEED_REFUSE);
	}
	config_free(config);
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(faults_say_where_and_what),
		cmocka_unit_test(values_arrive),
		cmocka_unit_test(ten_thousand_sandboxes_share_one_policy),
		cmocka_unit_test(attaching_is_all_or_nothing),
		cmocka_unit_test(the_socket_is_found_despite_other_faults),
		cmocka_unit_test(a_faulty_policy_closes_only_those_who_have_it),
		cmocka_unit_test(the_default_budget_is_replaced_whole),
		cmocka_unit_test(every_budget_takes_a_day_and_refuse),
	};
	char folder[] = "/tmp/egwd-test-XXXXXX";
	if (!mkdtemp(folder) || chdir(folder) < 0)
		return EXIT_FAILURE;
	write_file("p", allow);
	int failed = cmocka_run_group_tests(tests, NULL, NULL);
	unlink("p");
	unlink("c");
	unlink("fifo");
	rmdir(folder);
	return failed;
}
