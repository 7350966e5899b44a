/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "support.h"

static const char text[] = "network_policies: {r: {endpoints: [\n"
			   "{host: a.example, ports: [443, 22, 6443]},\n"
			   "{host: '*.w.example', ports: [443, 6443]},\n"
			   "{host: exact.w.example, port: 8080},\n"
			   "{host: '**.in.example', ports: [443, 2379], allowed_ips: [10.0.0.0/8]},\n"
			   "{host: raw.example, port: 443, protocol: TCP},\n"
			   "{host: dead.example, port: 443, allowed_ips: [192.0.2.0/24, 0.0.0.0/0]},\n"
			   "{host: high.example, port: 443, allowed_ips: [192.0.0.0/2]},\n"
			   "{host: '2001:DB8:0::5', port: 80}, {host: 192.0.2.5, port: 80}]}}";

struct row {
	const char *host, *address;
	uint16_t port;
	enum reason refusal;
	bool needs_name, control_node;
};

static void expect_answers(const char *source, const struct row *rows, size_t count) {
	AUTO_POLICY struct policy *policy = parse(source);
	assert_non_null(policy);
	EACH(row, rows, count) {
		struct address address = address_of(row->address ? row->address : "::");
		struct destination to = { row->host, row->address ? &address : NULL, row->port, false,
			                  row->control_node };
		struct policy_answer answer = policy_ask(policy, &to);
		if (answer.refusal != row->refusal || answer.needs_name != row->needs_name ||
		    !answer.endpoint != (row->refusal != REASON_NONE))
			fail_msg("row %td: \"%s\"", row - rows, reason_code(answer.refusal));
		to.udp = true;
		assert_null(policy_ask(policy, &to).endpoint);
	}
}

TEST(host_port_and_address_must_all_fit) {
	static const struct row rows[] = {
		{ "a.example", NULL, 443, REASON_NONE, true, false },
		{ "a.example", "10.0.0.1", 22, REASON_NONE, false, true },
		{ "a.example", "127.0.0.1", 22, REASON_ADDRESS_NOT_ALLOWED, false, false },
		{ "a.example", NULL, 80, REASON_PORT_NOT_ALLOWED, false, false },
		{ "a.example", NULL, 6443, REASON_PORT_NOT_ALLOWED, false, false },
		{ "b.example", NULL, 443, REASON_HOST_NOT_ALLOWED, false, false },
		{ "x.w.example", "192.0.2.1", 6443, REASON_NONE, false, false },
		{ "x.w.example", "::ffff:10.0.0.1", 443, REASON_ADDRESS_NOT_ALLOWED, false, false },
		{ "x.w.example", "192.0.2.1", 443, REASON_CONTROL_NODE, false, true },
		{ "exact.w.example", "192.0.2.1", 443, REASON_NONE, true, false },
		{ "exact.w.example", "10.0.0.1", 443, REASON_ADDRESS_NOT_ALLOWED, false, false },
		{ "x.y.in.example", "::ffff:10.0.0.1", 443, REASON_NONE, true, false },
		{ "x.in.example", "192.0.2.1", 443, REASON_ADDRESS_NOT_ALLOWED, false, false },
		{ "x.in.example", "10.0.0.1", 2379, REASON_PORT_NOT_ALLOWED, false, false },
		{ NULL, "10.0.0.1", 443, REASON_HOST_NOT_ALLOWED, false, false },
		{ "raw.example", NULL, 443, REASON_NONE, false, false },
		{ "dead.example", "192.0.2.1", 443, REASON_HOST_NOT_ALLOWED, false, false },
		{ "high.example", "192.0.2.1", 443, REASON_NONE, true, false },
		{ "high.example", "224.0.0.1", 443, REASON_ADDRESS_NOT_ALLOWED, false, false },
		{ NULL, "2001:db8::5", 80, REASON_NONE, false, false },
		{ NULL, "192.0.2.5", 81, REASON_PORT_NOT_ALLOWED, false, false },
		{ "192.0.2.5", "192.0.2.6", 80, REASON_ADDRESS_NOT_ALLOWED, false, false },
	};
	expect_answers(text, rows, COUNT(rows));
}

TEST(open_endpoints_allow_addresses_too) {
	static const struct row rows[] = {
		{ "any.example", "192.0.2.1", 443, REASON_NONE, false, false },
		{ "any.example", "10.0.0.1", 443, REASON_ADDRESS_NOT_ALLOWED, false, false },
		{ NULL, "192.0.2.1", 443, REASON_NONE, false, false },
		{ NULL, "192.0.2.1", 443, REASON_CONTROL_NODE, false, true },
		{ NULL, "10.1.0.1", 80, REASON_NONE, false, false },
		{ NULL, "10.2.0.1", 80, REASON_HOST_NOT_ALLOWED, false, false },
		{ "any.example", "10.2.0.1", 80, REASON_ADDRESS_NOT_ALLOWED, false, false },
	};
	expect_answers("network_policies: {r: {endpoints: [{host: '*', port: 443},"
	               "{port: 80, allowed_ips: [10.1.0.0/16]}]}}",
	               rows, COUNT(rows));
}

TEST(hosts_of_one_wildcard_share_a_meter) {
	AUTO_POLICY struct policy *policy = parse(text);
	assert_string_equal(policy_meter_name(policy, "exact.w.example"), "exact.w.example");
	assert_string_equal(policy_meter_name(policy, "other.w.example"), "*.w.example");
	assert_string_equal(policy_meter_name(policy, "b.example"), "*");
	assert_true(policy_lists(policy, "other.w.example"));
	assert_false(policy_lists(policy, "w.example"));
	assert_false(policy_lists(policy, "dead.example"));
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(host_port_and_address_must_all_fit),
		cmocka_unit_test(open_endpoints_allow_addresses_too),
		cmocka_unit_test(hosts_of_one_wildcard_share_a_meter),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
