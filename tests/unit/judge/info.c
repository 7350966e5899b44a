/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a sandbox is told at egwd.internal, and the exchange that carries it. */
#include "base/info.h"
#include "../wire/support.h"
#include "base/json.h"
#include "core/info_page.h"
#include "judge/events.h"
#include "judge/judge.h"
#include "judge/overruns.h"
#include "judge/throttles.h"
#include "support.h"

static void ignore(void *listener, const struct event *event) {
	(void)listener;
	(void)event;
}

static struct scene *start(void) {
	struct scene *scene = scene_new();
	scene->state.tell = ignore;
	scene->state.describe = info_page;
	return scene;
}

static void spend_and_ask_for_more(struct scene *scene, struct meter *meter, uint64_t bytes) {
	ledger_charge(&scene->state, meter, (struct cost){ .bytes = bytes }, scene->state.now_ms);
	struct assessment assessment = ledger_assess(&scene->state, meter, (struct cost){ .bytes = 1500 });
	budget_act(&scene->state, meter, meter->name, &assessment);
}

TEST(a_throttle_ends_when_it_says) {
	static char name[] = "test";
	static const struct {
		const char *name;
		enum limit limit;
		enum on_exceed on_exceed;
		uint64_t first, half_a_minute_later, left_ms;
	} rows[] = {
		{ "not held back", LIMIT_BYTES_PER_MINUTE, ON_EXCEED_THROTTLE, 0, 600 * KIB, 0 },
		{ "the first must age", LIMIT_BYTES_PER_MINUTE, ON_EXCEED_THROTTLE, 512 * KIB, 512 * KIB,
		  31000 },
		{ "both must age", LIMIT_BYTES_PER_MINUTE, ON_EXCEED_THROTTLE, 424 * KIB, 600 * KIB, 61000 },
		{ "refuse needs little", LIMIT_BYTES_PER_MINUTE, ON_EXCEED_REFUSE, 24 * KIB, 1000 * KIB,
		  31000 },
		{ "an hour", LIMIT_BYTES_PER_HOUR, ON_EXCEED_THROTTLE, 0, MIB, HOUR_MS + 30000 },
		{ "a total", LIMIT_BYTES_TOTAL, ON_EXCEED_THROTTLE, 0, MIB, THROTTLE_ENDLESS },
		{ "deny, nearly spent", LIMIT_BYTES_PER_MINUTE, ON_EXCEED_DENY, 0, MIB - 2000, 0 },
		{ "deny, spent", LIMIT_BYTES_PER_MINUTE, ON_EXCEED_DENY, 0, MIB, 0 },
		{ "only reported", LIMIT_BYTES_PER_MINUTE, ON_EXCEED_FINDING, 0, MIB, 0 },
	};
	EACH(row, rows, COUNT(rows)) {
		AUTO_SCENE struct scene *scene = start();
		struct state *now = &scene->state;
		struct budget *budget = add_budget(scene, SCOPE_HOST, row->limit, MIB);
		budget->name = name;
		budget->on_exceed = row->on_exceed;
		struct meter *meter = meter_of(scene, 0, "a.example");
		spend_and_ask_for_more(scene, meter, row->first);
		now->now_ms += 30 * SECOND_MS;
		spend_and_ask_for_more(scene, meter, row->half_a_minute_later);
		EXPECT(row->name, throttle_of(now, meter).left_ms == row->left_ms);
		if (!row->left_ms || row->left_ms == THROTTLE_ENDLESS)
			continue;
		now->now_ms += row->left_ms - 1;
		EXPECT(row->name, throttle_of(now, meter).left_ms == 1);
		now->now_ms++;
		EXPECT(row->name, !throttle_of(now, meter).left_ms);
		EXPECT(row->name,
		       ledger_assess(now, meter, (struct cost){ .bytes = 1500 }).spend <= SPEND_AWAIT_DISK);
	}
}

/* Sends a segment from agent-1, which never passes. The answer is all zeros if there is none. */
static struct packet ask(struct scene *scene, struct decision *decision, uint16_t port, uint8_t flags,
                         uint32_t ack, uint32_t length) {
	const struct tuple tuple = { address_of("2001:db8::10"), info_address(AF_INET6), 40000, port,
		                     IPPROTO_TCP };
	const struct arrival arrival = { .packet = { .tuple = tuple,
		                                     .payload_length = length,
		                                     .seq = 100,
		                                     .ack = ack,
		                                     .flags = flags },
		                         .well_formed = true,
		                         .interface = "" };
	struct packet answer = { 0 };
	state_add_source(&scene->state, scene->sandboxes[0], &tuple.source);
	judge_packet(&scene->state, NULL, &arrival, decision);
	state_remove_source(&scene->state, &tuple.source);
	assert_true(decision->verdict == VERDICT_DROP && !scene->state.flows);
	const struct reply *reply = &decision->reply;
	assert_true(!reply->length ||
	            packet_parse((struct cursor){ reply->bytes, reply->length }, reply->length, &answer));
	return answer;
}

TEST(each_segment_is_answered_by_what_it_acknowledges) {
	enum { PAGE = TH_FIN | TH_PUSH | TH_ACK };
	static const struct {
		const char *name;
		uint16_t port;
		uint8_t flags, answer;
		uint32_t acknowledged, length, ack;
	} rows[] = {
		{ "a SYN with data", 80, TH_SYN, TH_SYN | TH_ACK, 0, 50, 101 },
		{ "another port", 443, TH_SYN, TH_RST | TH_ACK, 0, 0, 101 },
		{ "the handshake's end", 80, TH_ACK, 0, 0, 0, 0 },
		{ "a request", 80, TH_ACK, PAGE, 0, 50, 150 },
		{ "the request again", 80, TH_ACK | TH_FIN, PAGE, 0, 50, 151 },
		{ "more, after the page", 80, TH_ACK, TH_ACK, 300, 50, 150 },
		{ "the close", 80, TH_ACK | TH_FIN, TH_ACK, 300, 0, 101 },
		{ "no handshake", 80, TH_ACK, TH_RST, 1 << 20, 50, 0 },
		{ "a reset", 80, TH_RST | TH_ACK, 0, 0, 50, 0 },
	};
	AUTO_SCENE struct scene *scene = start();
	struct decision decision;
	uint32_t first = ask(scene, &decision, 80, TH_SYN, 0, 0).seq + 1;
	EACH(row, rows, COUNT(rows)) {
		struct packet answer =
			ask(scene, &decision, row->port, row->flags, first + row->acknowledged, row->length);
		EXPECT(row->name, answer.flags == row->answer && answer.ack == row->ack);
		EXPECT(row->name, !answer.payload_length == (row->answer != PAGE));
	}
}

static void note_refusal(struct scene *scene, const char *host, enum reason reason) {
	const struct tuple tuple = { address_of("2001:db8::10"), address_of("2001:db8::1"), 40000, 443,
		                     IPPROTO_TCP };
	announce(&scene->state, &(struct event){ EVENT_FLOW, scene->sandboxes[0], .host = host,
	                                         .tuple = &tuple, .refusal = reason });
}

TEST(a_page_fits_one_segment_whatever_was_refused) {
	for (size_t length = 1; length < HOST_SIZE; length++) {
		AUTO_SCENE struct scene *scene = start();
		char host[HOST_SIZE] = "";
		memset(host, length % 8 ? 'a' : '\1', length);
		for (enum reason reason = REASON_COUNT - 1; reason; reason--)
			note_refusal(scene, host, reason);
		AUTO_FREE char *text = info_page(&scene->state, scene->sandboxes[0]);
		AUTO_JSON json_t *page = json_loads(text, 0, NULL);
		const json_t *newest = json_array_get(json_object_get(page, "refusals"), 0);
		assert_true(strlen(text) < REPLY_BODY_SIZE && json_is_true(json_object_get(page, "more")));
		assert_true(*host != 'a' || strcmp(get_text(newest, "reason_code"), "host_not_allowed") == 0);
	}
	char body[REPLY_BODY_SIZE] = "";
	const struct packet cause = { .tuple = { address_of("2001:db8::10"), info_address(AF_INET6), 1, 80,
		                                 IPPROTO_TCP },
		                      .flags = TH_ACK,
		                      .options.has_timestamp = true };
	struct reply reply;
	memset(body, 'a', sizeof body - 1);
	reply_http(&reply, &cause, 0, "200 OK", body);
	assert_true(reply.length > sizeof body);
}

TEST(repeats_and_old_refusals_are_left_out) {
	AUTO_SCENE struct scene *scene = start();
	note_refusal(scene, "old.example", REASON_HOST_NOT_ALLOWED);
	scene->state.now_ms += HOUR_MS;
	for (size_t i = 0; i < 3; i++, scene->state.now_ms += SECOND_MS) {
		note_refusal(scene, NULL, REASON_ADDRESS_NOT_RESOLVED);
		note_refusal(scene, "new.example", REASON_HOST_NOT_ALLOWED);
	}
	AUTO_FREE char *text = info_page(&scene->state, scene->sandboxes[0]);
	AUTO_JSON json_t *page = json_loads(text, 0, NULL);
	const json_t *refusals = json_object_get(page, "refusals");
	assert_int_equal(json_array_size(refusals), 2);
	assert_string_equal(get_text(json_array_get(refusals, 0), "host"), "new.example");
	assert_int_equal(get_number(json_array_get(refusals, 0), "seconds_ago"), 1);
	assert_string_equal(get_text(json_array_get(refusals, 1), "address"), "2001:db8::1");
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_throttle_ends_when_it_says),
		cmocka_unit_test(each_segment_is_answered_by_what_it_acknowledges),
		cmocka_unit_test(a_page_fits_one_segment_whatever_was_refused),
		cmocka_unit_test(repeats_and_old_refusals_are_left_out),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
