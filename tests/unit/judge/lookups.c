/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/lookups.h"
#include "judge/bindings.h"
#include "judge/facts.h"
#include "support.h"

static struct dns_question question_of(const char *name, uint16_t type) {
	struct dns_question question = { .type = type, .is_host = *name && !strchr(name, '?') };
	text_copy(question.name, sizeof question.name, name);
	return question;
}

static struct access payer(const struct scene *scene, size_t sandbox, const char *name, uint16_t type) {
	const struct dns_question question = question_of(name, type);
	return lookup_access(&scene->state, scene->sandboxes[sandbox], &question);
}

/* A target with a port is a service's; one without is an alias. */
static void hear(struct scene *scene, const char *name, uint16_t type, const char *target, uint16_t port,
                 bool dnssec_ok) {
	AUTO_FREE struct dns_answer *answer = must_alloc(sizeof *answer);
	answer->question = question_of(name, type);
	answer->dnssec_ok = dnssec_ok;
	answer->target_count = 1;
	answer->alias_count = !port;
	answer->targets[0] = (struct dns_target){ .ttl = 60, .port = port };
	text_copy(answer->targets[0].name, HOST_SIZE, target);
	lookup_bind(&scene->state, scene->sandboxes[0], answer);
}

TEST(a_question_leaves_only_for_an_allowed_name) {
	static const struct {
		const char *name;
		uint16_t type;
		const char *payer;
	} rows[] = {
		{ "a.example", DNS_TYPE_TXT, "a.example" },
		{ "_mongodb._tcp.a.example", DNS_TYPE_SRV, "a.example" },
		{ "_http._tcp.x.w.example", DNS_TYPE_SRV, "x.w.example" },
		{ "_secret._tcp.a.example", DNS_TYPE_SRV, "" },
		{ "_mongodb._secret.a.example", DNS_TYPE_SRV, "" },
		{ "secret._mongodb._tcp.a.example", DNS_TYPE_SRV, "" },
		{ "_mongodb._tcp.secret.a.example", DNS_TYPE_SRV, "" },
		{ "_http._tcp._http._tcp.a.example", DNS_TYPE_SRV, "" },
		{ "_mongodb._tcp.a.example", DNS_TYPE_TXT, "" },
		{ "_grpc_config.a.example", DNS_TYPE_TXT, "a.example" },
		{ "_443._https.a.example", DNS_TYPE_HTTPS, "a.example" },
		{ "_444._https.a.example", DNS_TYPE_HTTPS, "" },
		{ "_0443._https.a.example", DNS_TYPE_HTTPS, "" },
		{ "_65979._https.a.example", DNS_TYPE_HTTPS, "" },
		{ "_0._https.a.example", DNS_TYPE_HTTPS, "" },
		{ "example", DNS_TYPE_DS, "b.example" },
		{ "w.example", DNS_TYPE_SOA, "*.w.example" },
		{ "", DNS_TYPE_DNSKEY, "b.example" },
		{ "", DNS_TYPE_TXT, "" },
		{ "?", DNS_TYPE_DNSKEY, "" },
		{ "example", DNS_TYPE_A, "" },
		{ "xample", DNS_TYPE_DS, "" },
		{ "secret.example", DNS_TYPE_DS, "" },
		{ "secret.a.example", DNS_TYPE_NS, "" },
		/* What the answers below lead to. */
		{ "edge.cdn.test", DNS_TYPE_AAAA, "b.example" },
		{ "last.cdn.test", DNS_TYPE_A, "b.example" },
		{ "_http._tcp.edge.cdn.test", DNS_TYPE_SRV, "b.example" },
		{ "secret.edge.cdn.test", DNS_TYPE_A, "" },
		{ "cdn.test", DNS_TYPE_DNSKEY, "b.example" },
		{ "cdn.test", DNS_TYPE_A, "" },
		{ "web.host.invalid", DNS_TYPE_A, "a.example" },
		{ "host.invalid", DNS_TYPE_DS, "" },
		{ "mail.host.invalid", DNS_TYPE_A, "" },
		{ "for-unlisted.test", DNS_TYPE_A, "" },
	};
	AUTO_SCENE struct scene *scene = scene_new();
	hear(scene, "b.example", DNS_TYPE_A, "edge.cdn.test", 0, true);
	hear(scene, "edge.cdn.test", DNS_TYPE_A, "last.cdn.test", 0, false);
	hear(scene, "_https._tcp.a.example", DNS_TYPE_SRV, "web.host.invalid", 443, false);
	hear(scene, "a.example", DNS_TYPE_MX, "mail.host.invalid", 25, false);
	hear(scene, "unlisted.example", DNS_TYPE_A, "for-unlisted.test", 0, false);
	EACH(row, rows, COUNT(rows)) {
		struct access access = payer(scene, 0, row->name, row->type);
		if (strcmp(access.host, row->payer) != 0 || !access.refusal != (*row->payer != '\0'))
			fail_msg("%s, type %u: \"%s\" pays", row->name, row->type, access.host);
	}
	assert_true(payer(scene, 1, "edge.cdn.test", DNS_TYPE_A).refusal);
	scene->state.now_ms += BINDING_GRACE_MS + 2 * MINUTE_MS;
	assert_true(payer(scene, 0, "edge.cdn.test", DNS_TYPE_A).refusal);
}

TEST(a_lifeline_leads_nowhere_and_no_alias_gives_it_an_address) {
	AUTO_SCENE struct scene *scene = scene_new();
	struct policy *lifelines =
		must(parse("network_policies: {r: {endpoints: [{host: life.test, port: 443}]}}"));
	AUTO_FREE struct dns_answer *answer = must_alloc(sizeof *answer);
	const struct address address = address_of("203.0.113.9");
	scene->sandbox_configs[0].lifelines = lifelines;
	hear(scene, "life.test", DNS_TYPE_A, "a.example", 0, false);
	answer->question = question_of("a.example", DNS_TYPE_A);
	answer->count = answer->target_count = answer->alias_count = 1;
	answer->records[0].address = address;
	text_copy(answer->targets[0].name, HOST_SIZE, "life.test");
	lookup_bind(&scene->state, scene->sandboxes[0], answer);
	assert_true(binding_use(&scene->state, scene->sandboxes[0], "a.example", &address));
	assert_false(binding_use(&scene->state, scene->sandboxes[0], "life.test", &address));
	policy_free(lifelines);
}

static enum parse_outcome claim_target(void *target, enum parse_kind kind, struct cursor bytes,
                                       union facts *out) {
	(void)kind;
	(void)bytes;
	memset(out, 0, sizeof *out);
	out->answer.answer.target_count = 1;
	out->answer.answer.targets[0] = *(const struct dns_target *)target;
	return PARSE_DONE;
}

TEST(the_parser_cannot_make_up_a_target) {
	static const uint8_t message[] = "123456789012\1A\2io\0\1b\300\16\300\26";
	static const struct {
		struct dns_target target;
		bool believed;
	} rows[] = {
		{ { .at = 12, .name = "a.io" }, true },   { { .at = 18, .name = "b.io" }, true },
		{ { .at = 18, .name = "c.io" }, false },  { { .at = 18, .name = "b" }, false },
		{ { .at = 18, .name = "b.io." }, false }, { { .at = 18, .name = "b.io.x" }, false },
		{ { .at = 17, .name = "" }, false },      { { .at = 22, .name = "b.io" }, false },
		{ { .at = 999, .name = "b.io" }, false },
	};
	AUTO_SCENE struct scene *scene = scene_new();
	EACH(row, rows, COUNT(rows)) {
		union facts facts;
		scene->state.parser =
			(struct parser){ .parse = claim_target, .context = (void *)&row->target };
		scene->state.now_ms += MINUTE_MS;
		if (facts_read(&scene->state, scene->sandboxes[0], PARSE_ANSWER,
		               (struct cursor){ message, sizeof message - 1 }, &facts) != row->believed)
			fail_msg("%s at %u", row->target.name, row->target.at);
	}
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_question_leaves_only_for_an_allowed_name),
		cmocka_unit_test(a_lifeline_leads_nowhere_and_no_alias_gives_it_an_address),
		cmocka_unit_test(the_parser_cannot_make_up_a_target),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
