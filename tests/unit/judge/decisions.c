/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the judge decides about packets, about connections older than the daemon, and about what is old. */
#include "base/marks.h"
#include "judge/bindings.h"
#include "judge/containment.h"
#include "judge/facts.h"
#include "judge/membership.h"
#include "judge/resync.h"
#include "model.h"

#define SANDBOX "192.0.2.10"
#define SERVER "203.0.113.0" /* a.example */
#define RESOLVER "198.51.100.53"
#define TEXT(text) ((struct cursor){ (const uint8_t *)(text), sizeof(text) - 1 })
#define GET(host) TEXT("GET / HTTP/1.1\r\nHost: " host "\r\n\r\n")
#define QUERY(label) TEXT("\x12\x34\1\0\0\1\0\0\0\0\0\0\1" label "\7example\0\0\1\0\1")

static enum reason last_refusal;

static void note(void *listener, const struct event *event) {
	(void)listener;
	last_refusal = event->refusal;
}

static struct model *start(void) {
	struct model *model =
		model_new(&(struct settings){ .more_endpoints = "{host: a.example, port: 80}," });
	model->state.tell = note;
	last_refusal = REASON_NONE;
	return model;
}

static struct tuple tuple_to(const char *source, const char *address, uint16_t port, uint16_t protocol) {
	return (struct tuple){ address_of(source), address_of(address), 40000, port, protocol };
}

static struct arrival arrival_of(struct tuple tuple, uint8_t flags, uint32_t seq, struct cursor payload) {
	return (struct arrival){ .packet = { tuple, payload, payload, 40 + (uint32_t)payload.left,
		                             (uint32_t)payload.left, seq, .flags = flags },
		                 .well_formed = true,
		                 .interface = "sb0" };
}

static struct decision judge(struct model *model, struct arrival arrival) {
	struct decision decision;
	const struct tuple *tuple = &arrival.packet.tuple, reversed = tuple_reversed(tuple);
	struct flow *flow = flow_find(&model->state, arrival.returning ? &reversed : tuple);
	judge_packet(&model->state, flow && judge_belongs_to(flow, &arrival) ? flow : NULL, &arrival,
	             &decision);
	return decision;
}

TEST(a_first_packet_is_judged_by_its_sender_and_its_destination) {
	const struct {
		const char *name, *source, *address;
		uint16_t port, protocol;
		struct cursor payload;
		enum reason refusal;
		bool answered;
	} rows[] = {
		{ "allowed", SANDBOX, SERVER, 80, IPPROTO_TCP, { 0 }, REASON_NONE, false },
		{ "another port", SANDBOX, SERVER, 81, IPPROTO_TCP, { 0 }, REASON_PORT_NOT_ALLOWED, true },
		{ "no lookup",
		  SANDBOX,
		  "203.0.113.99",
		  80,
		  IPPROTO_TCP,
		  { 0 },
		  REASON_ADDRESS_NOT_RESOLVED,
		  true },
		{ "unknown source",
		  "192.0.2.99",
		  SERVER,
		  80,
		  IPPROTO_TCP,
		  { 0 },
		  REASON_SOURCE_UNKNOWN,
		  false },
		{ "QUIC", SANDBOX, SERVER, 80, IPPROTO_UDP, TEXT("x"), REASON_PROTOCOL_NOT_ALLOWED, true },
		{ "listed name", SANDBOX, RESOLVER, 53, IPPROTO_UDP, QUERY("a"), REASON_NONE, false },
		{ "in capitals", SANDBOX, RESOLVER, 53, IPPROTO_UDP, QUERY("A"), REASON_NONE, false },
		{ "unlisted name", SANDBOX, RESOLVER, 53, IPPROTO_UDP, QUERY("z"), REASON_HOST_NOT_ALLOWED,
		  true },
		{ "another resolver", SANDBOX, SERVER, 53, IPPROTO_UDP, QUERY("a"),
		  REASON_RESOLVER_NOT_ALLOWED, true },
		{ "not a query", SANDBOX, RESOLVER, 53, IPPROTO_UDP, TEXT("x"), REASON_QUERY_MALFORMED,
		  true },
	};
	EACH(row, rows, COUNT(rows)) {
		AUTO_MODEL struct model *model = start();
		struct decision decision =
			judge(model, arrival_of(tuple_to(row->source, row->address, row->port, row->protocol),
		                                row->protocol == IPPROTO_TCP ? TH_SYN : 0, 0, row->payload));
		if (last_refusal != row->refusal || (decision.verdict == VERDICT_ACCEPT) != !row->refusal ||
		    (decision.reply.length != 0) != row->answered)
			fail_msg("%s: %s", row->name, reason_code(last_refusal));
	}
}

/* `ack` is what the server acknowledges of a SYN with sequence number 0. */
static void shake_hands(struct model *model, struct tuple tuple, uint32_t ack) {
	struct arrival answer = arrival_of(tuple_reversed(&tuple), TH_SYN | TH_ACK, 0, (struct cursor){ 0 });
	answer.returning = true;
	answer.packet.ack = ack;
	assert_int_equal(judge(model, arrival_of(tuple, TH_SYN, 0, (struct cursor){ 0 })).verdict,
	                 VERDICT_ACCEPT);
	assert_int_equal(judge(model, answer).verdict, VERDICT_ACCEPT);
}

TEST(a_first_payload_is_judged_by_its_name) {
	const struct {
		const char *name;
		uint32_t acknowledged, seq;
		uint8_t flags;
		bool quarantined;
		struct cursor payload;
		enum verdict verdict;
		enum reason refusal;
	} rows[] = {
		{ "its own name", 1, 1, TH_ACK, false, GET("a.example"), VERDICT_ACCEPT, REASON_NONE },
		{ "an unlisted name", 1, 1, TH_ACK, false, GET("z.example"), VERDICT_DROP,
		  REASON_HOST_NOT_ALLOWED },
		{ "no name", 1, 1, TH_ACK, false, TEXT("\0\1\2"), VERDICT_DROP, REASON_NAME_MISSING },
		{ "half a head", 1, 1, TH_ACK, false, TEXT("GET / HTTP/1.1\r\nHo"), VERDICT_HOLD,
		  REASON_NONE },
		{ "after a gap", 1, 9, TH_ACK, false, GET("a.example"), VERDICT_HOLD, REASON_NONE },
		{ "urgent", 1, 1, TH_ACK | TH_URG, false, GET("a.example"), VERDICT_DROP,
		  REASON_PACKET_MALFORMED },
		{ "another SYN was answered", 7, 1, TH_ACK, false, GET("a.example"), VERDICT_DROP,
		  REASON_FLOW_UNKNOWN },
		{ "quarantined meanwhile", 1, 1, TH_ACK, true, GET("a.example"), VERDICT_DROP,
		  REASON_QUARANTINED },
	};
	EACH(row, rows, COUNT(rows)) {
		AUTO_MODEL struct model *model = start();
		const struct tuple tuple = tuple_to(SANDBOX, SERVER, 80, IPPROTO_TCP);
		shake_hands(model, tuple, row->acknowledged);
		if (row->quarantined)
			contain(&model->state, sandbox_named(&model->state, "s0"), "test", REASON_NONE, NULL,
			        "");
		struct decision decision =
			judge(model, arrival_of(tuple, row->flags, row->seq, row->payload));
		if (decision.verdict != row->verdict || last_refusal != row->refusal ||
		    decision.mark != (row->verdict == VERDICT_ACCEPT))
			fail_msg("%s: %s", row->name, reason_code(last_refusal));
	}
}

static union facts lie;

static enum parse_outcome tell_lie(void *context, enum parse_kind kind, struct cursor bytes,
                                   union facts *out) {
	(void)context, (void)kind, (void)bytes;
	*out = lie;
	return PARSE_DONE;
}

TEST(facts_that_cannot_be_are_not_believed) {
	static const struct {
		const char *name;
		enum parse_kind kind;
		bool believed;
		union facts facts;
	} rows[] = {
		{ "a name",
		  PARSE_FIRST_PAYLOAD,
		  true,
		  { .first_payload = { FIRST_PAYLOAD_NAMED, { .host = "a.example" } } } },
		{ "a name with a quote",
		  PARSE_FIRST_PAYLOAD,
		  false,
		  { .first_payload = { FIRST_PAYLOAD_NAMED, { .host = "a\"" } } } },
		{ "named, with no name",
		  PARSE_FIRST_PAYLOAD,
		  false,
		  { .first_payload = { .result = FIRST_PAYLOAD_NAMED } } },
		{ "no such result", PARSE_FIRST_PAYLOAD, false, { .first_payload = { .result = 99 } } },
		{ "the name asked",
		  PARSE_QUERY,
		  true,
		  { .query = { .readable = true, .question = { .is_host = true, .name = "a.example" } } } },
		{ "another name",
		  PARSE_QUERY,
		  false,
		  { .query = { .readable = true, .question = { .is_host = true, .name = "b.example" } } } },
		{ "the start of the name",
		  PARSE_QUERY,
		  false,
		  { .query = { .readable = true, .question = { .is_host = true, .name = "a" } } } },
		{ "a refusal too long",
		  PARSE_QUERY,
		  false,
		  { .query = { .refusal_size = DNS_QUERY_SIZE + 1 } } },
		{ "too many addresses",
		  PARSE_ANSWER,
		  false,
		  { .answer = { .answer.count = DNS_ADDRESSES + 1 } } },
		{ "an invented address",
		  PARSE_ANSWER,
		  false,
		  { .answer = { .answer = { .count = 1,
		                            .records = { { { AF_INET, { 203, 0, 113, 9 } }, 1 } } } } } },
	};
	EACH(row, rows, COUNT(rows)) {
		AUTO_MODEL struct model *model = start();
		struct sandbox *sender = sandbox_named(&model->state, "s0");
		union facts facts;
		lie = row->facts;
		model->state.parser = (struct parser){ .parse = tell_lie };
		if (facts_read(&model->state, sender, row->kind, QUERY("a"), &facts) != row->believed ||
		    (sender->barred_until_ms == 0) != row->believed)
			fail_msg("%s", row->name);
	}
}

TEST(a_saved_flow_is_taken_over_only_if_its_mark_agrees) {
	static const struct {
		const char *name, *host;
		uint8_t mark;
		bool taken;
	} rows[] = {
		{ "admitted", "a.example", 1, true },
		{ "unanswered", "a.example", 1 | MARK_UNANSWERED, true },
		{ "gone", "a.example", 0, false },
		{ "its ports were used again", "a.example", MARK_PENDING, false },
		{ "waiting for a name", "", MARK_PENDING, true },
		{ "admitted since", "", 1, false },
	};
	EACH(row, rows, COUNT(rows)) {
		AUTO_MODEL struct model *model = start();
		const struct tuple tuple = tuple_to(SANDBOX, SERVER, 80, IPPROTO_TCP);
		struct saved_flow *saved =
			saved_flow_add(&model->state, sandbox_named(&model->state, "s0"), &tuple, row->host);
		struct takeover takeover = resync_saved(&model->state, saved, row->mark);
		if ((takeover.flow != NULL) != row->taken || model->state.saved_flows ||
		    (takeover.flow && (strcmp(takeover.host, row->host) != 0 ||
		                       takeover.flow->unanswered != !!(row->mark & MARK_UNANSWERED))))
			fail_msg("%s", row->name);
	}
}

TEST(a_stray_goes_on_only_if_nothing_is_in_doubt) {
	static const struct {
		const char *name, *source, *address;
		uint8_t mark;
		bool closed, from_control_node, stray, taken;
	} rows[] = {
		{ "admitted", SANDBOX, SERVER, 1, false, false, true, true },
		{ "unanswered", SANDBOX, SERVER, 1 | MARK_UNANSWERED, false, false, true, false },
		{ "pending", SANDBOX, SERVER, MARK_PENDING, false, false, true, false },
		{ "closed", SANDBOX, SERVER, 1, true, false, true, false },
		{ "no longer allowed", SANDBOX, "203.0.113.99", 1, false, false, true, false },
		{ "unmarked, so the judge will see it", SANDBOX, SERVER, 0, false, false, false, false },
		{ "opened from outside", SERVER, SANDBOX, 0, false, false, true, false },
		{ "opened by the control node", "192.0.2.1", SANDBOX, 0, false, true, false, false },
		{ "nobody's", "198.51.100.7", SERVER, 1, false, false, false, false },
	};
	EACH(row, rows, COUNT(rows)) {
		AUTO_MODEL struct model *model = start();
		const struct tracked connection = { tuple_to(row->source, row->address, 80, IPPROTO_TCP),
			                            address_of(row->address),
			                            row->mark,
			                            row->closed,
			                            false,
			                            row->from_control_node };
		if (resync_is_stray(&model->state, &connection) != row->stray ||
		    (resync_stray(&model->state, &connection).flow != NULL) != row->taken)
			fail_msg("%s", row->name);
	}
}

TEST(only_what_is_absent_free_and_a_day_old_is_forgotten) {
	static const struct {
		const char *name;
		uint64_t after_ms;
		bool absent, quarantined, kept;
	} rows[] = {
		{ "present", 2 * DAY_MS, false, false, true },
		{ "absent for a day", DAY_MS, true, false, true },
		{ "absent for longer", DAY_MS + 1, true, false, false },
		{ "quarantined", 2 * DAY_MS, true, true, true },
	};
	EACH(row, rows, COUNT(rows)) {
		AUTO_MODEL struct model *model = start();
		struct sandbox *sandbox = sandbox_named(&model->state, "s0");
		const struct address address = address_of("203.0.113.9");
		binding_add(&model->state, sandbox, "a.example", place_of_address(&address).text,
		            model->state.now_ms + HOUR_MS);
		if (row->quarantined)
			contain(&model->state, sandbox, "test", REASON_NONE, NULL, "");
		if (row->absent)
			state_detach(&model->state, sandbox);
		model->state.now_ms += row->after_ms;
		walk_begin(&model->state, WALK_EXPIRY);
		assert_false(state_expire(&model->state));
		sandbox = sandbox_named(&model->state, "s0");
		if ((sandbox != NULL) != row->kept || (sandbox && sandbox->bindings))
			fail_msg("%s", row->name);
	}
}

static uint64_t lent_to(struct model *model, const char *name) {
	const struct meter *meter =
		meter_find(&model->state, sandbox_named(&model->state, name), "a.example");
	return meter->accounts[ACCOUNT_PAYLOAD].lent;
}

TEST(a_new_address_gets_no_lease_while_its_last_owner_may_have_flows) {
	AUTO_MODEL struct model *model = model_new(&(struct settings){ .budget = "bytes_per_minute: 1MiB" });
	struct state *state = &model->state;
	struct sandbox *gone = sandbox_get(state, "gone");
	model->disk_is_quick = true;
	state->reviewed_placements = sandbox_named(state, "s0")->placement;
	sandbox_set_in_review(state, gone, true);
	assert_int_equal(model_send(model, 0, 0, ACCOUNT_PAYLOAD, 100), 100);
	assert_int_equal(model_send(model, HOSTS, 0, ACCOUNT_PAYLOAD, 100), 100);
	model_wait(model, 2 * SECOND_MS);
	assert_true(lent_to(model, "s0") && !lent_to(model, "s1"));
	sandbox_set_in_review(state, gone, false);
	model_wait(model, 2 * SECOND_MS);
	assert_true(lent_to(model, "s1"));
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_first_packet_is_judged_by_its_sender_and_its_destination),
		cmocka_unit_test(a_first_payload_is_judged_by_its_name),
		cmocka_unit_test(facts_that_cannot_be_are_not_believed),
		cmocka_unit_test(a_saved_flow_is_taken_over_only_if_its_mark_agrees),
		cmocka_unit_test(a_stray_goes_on_only_if_nothing_is_in_doubt),
		cmocka_unit_test(only_what_is_absent_free_and_a_day_old_is_forgotten),
		cmocka_unit_test(a_new_address_gets_no_lease_while_its_last_owner_may_have_flows),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
