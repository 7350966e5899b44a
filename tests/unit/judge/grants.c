/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a grant opens, and which refusals are pending. spending.c has what its bytes do. */
#include "judge/grants.h"
#include "judge/events.h"
#include "judge/pending.h"
#include "model.h"

static struct grant *give(struct model *model, const char *host, uint16_t port, uint64_t bytes) {
	struct grant terms = { .port = port,
		               .until_ms = model->now_ms + HOUR_MS,
		               .by = (char *)"",
		               .reason = (char *)"",
		               .bytes = bytes };
	text_copy(terms.host, sizeof terms.host, host);
	return grant_add(&model->state, sandbox_named(&model->state, "s0"), terms);
}

TEST(what_a_grant_reaches) {
	static const struct {
		const char *name, *granted, *host, *address;
		uint16_t granted_port, port;
		bool udp, control_node;
		enum reason want;
	} rows[] = {
		{ "any port", "n.example", "n.example", "203.0.113.9", 0, 22, .want = REASON_NONE },
		{ "another name", "n.example", "x.n.example", "203.0.113.9", 0, 22,
		  .want = REASON_HOST_NOT_ALLOWED },
		{ "another port", "n.example", "n.example", "203.0.113.9", 443, 22,
		  .want = REASON_PORT_NOT_ALLOWED },
		{ "UDP", "n.example", "n.example", "203.0.113.9", 0, 443, .udp = true,
		  .want = REASON_PORT_NOT_ALLOWED },
		{ "a control plane", "n.example", "n.example", "203.0.113.9", 0, 6443,
		  .want = REASON_PORT_NOT_ALLOWED },
		{ "internal, no port", "n.example", "n.example", "10.0.0.9", 0, 443,
		  .want = REASON_ADDRESS_NOT_ALLOWED },
		{ "internal, with port", "n.example", "n.example", "10.0.0.9", 443, 443,
		  .want = REASON_NONE },
		{ "link-local", "n.example", "n.example", "fe80::9", 80, 80,
		  .want = REASON_ADDRESS_NOT_ALLOWED },
		{ "control node by name", "n.example", "n.example", "192.0.2.1", 22, 22, .control_node = true,
		  .want = REASON_CONTROL_NODE },
		{ "control node, no port", "192.0.2.1", NULL, "192.0.2.1", 0, 22, .control_node = true,
		  .want = REASON_CONTROL_NODE },
		{ "control node, spelt out", "192.0.2.1", NULL, "192.0.2.1", 22, 22, .control_node = true,
		  .want = REASON_NONE },
		{ "a name is no address", "n.example", NULL, "203.0.113.9", 0, 22,
		  .want = REASON_HOST_NOT_ALLOWED },
	};
	EACH(row, rows, COUNT(rows)) {
		AUTO_MODEL struct model *model = model_new(&(struct settings){ 0 });
		struct address address;
		assert_true(address_parse(row->address, &address));
		const struct grant *grant = give(model, row->granted, row->granted_port, 0);
		struct policy_answer answer = grants_ask(
			grant->sandbox, &(struct destination){ .host = row->host,
		                                               .address = &address,
		                                               .port = row->port,
		                                               .udp = row->udp,
		                                               .control_node = row->control_node });
		if (answer.refusal != row->want || answer.needs_name != (!row->want && row->port == 443))
			fail_msg("%s: \"%s\"", row->name, reason_code(answer.refusal));
	}
}

TEST(bytes_open_no_more_than_they_must) {
	AUTO_MODEL struct model *model = model_new(&(struct settings){ 0 });
	assert_false(give(model, "a.example", 0, MIB)->allows);
	assert_false(give(model, "a.example", 9000, MIB)->allows);
	assert_true(give(model, "a.example", 22, MIB)->allows);
	assert_true(give(model, "n.example", 443, 0)->allows);
	assert_int_equal(give(model, "n.example", 0, MIB)->port, 443);
}

TEST(grants_are_capped) {
	AUTO_MODEL struct model *model = model_new(&(struct settings){ 0 });
	for (uint16_t port = 1; port <= GRANTS_PER_SANDBOX; port++)
		assert_non_null(give(model, "n.example", port, 0));
	assert_null(give(model, "n.example", 9000, 0));
	assert_non_null(give(model, "n.example", 1, 0));
}

static void refuse_lookup(struct model *model, const char *host) {
	model->state.now_ms++;
	announce(&model->state, &(struct event){ .kind = EVENT_DNS,
	                                         .sandbox = sandbox_named(&model->state, "s0"),
	                                         .host = host,
	                                         .tuple = &(struct tuple){ .protocol = IPPROTO_UDP },
	                                         .dns_type = 1,
	                                         .refusal = REASON_HOST_NOT_ALLOWED });
}

TEST(pending_is_capped_and_keeps_what_is_still_asked_for) {
	AUTO_MODEL struct model *model = model_new(&(struct settings){ 0 });
	const struct sandbox *sandbox = sandbox_named(&model->state, "s0");
	const struct pending *entry;
	size_t count = 0;
	for (int i = 0; i < 1000; i++) {
		AUTO_FREE char *host = must_format("n%d.example", i);
		refuse_lookup(model, "wanted.example");
		refuse_lookup(model, host);
	}
	TAILQ_FOREACH(entry, &sandbox->pending, link)
		count += pending_holds(&model->state, sandbox, entry);
	assert_int_equal(count, PENDING_PER_SANDBOX);
	entry = TAILQ_FIRST(&sandbox->pending);
	assert_string_equal(entry->host, "wanted.example");
	assert_int_equal(entry->lookups, 1000);
	model->state.now_ms += PENDING_KEEP_MS;
	assert_false(pending_holds(&model->state, sandbox, entry));
}

TEST(only_plain_hosts_are_grantable) {
	static const char *const hostile[] = { "",          "-rf.example",  "a b.example",  "a;b.example",
		                               "$(id)",     "*.a.example",  "a\n.example",  "a\\046b",
		                               "A.example", "a.example:22", "[2001:db8::1]" };
	EACH(host, hostile, COUNT(hostile))
		if (host_is_grantable(*host))
			fail_msg("%s", *host);
	assert_true(host_is_grantable("a-b_c.example") && host_is_grantable("2001:db8::1"));
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(what_a_grant_reaches),
		cmocka_unit_test(bytes_open_no_more_than_they_must),
		cmocka_unit_test(grants_are_capped),
		cmocka_unit_test(pending_is_capped_and_keeps_what_is_still_asked_for),
		cmocka_unit_test(only_plain_hosts_are_grantable),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
