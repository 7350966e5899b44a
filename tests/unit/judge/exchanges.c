/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/exchanges.h"
#include "support.h"

static const struct dns_question question = { .name = "a.example", .id = 7, .type = 1 };

static struct tuple from_port(unsigned port) {
	return (struct tuple){ address_of("192.0.2.10"), address_of("198.51.100.53"), (uint16_t)port, 53,
		               IPPROTO_UDP };
}

/* Returns the source port of the exchange that had to go, or 0. */
static unsigned ask(struct scene *scene, size_t sandbox, unsigned port, const struct dns_question *asked) {
	struct tuple tuple = from_port(port), evicted = { 0 };
	exchange_begin(&scene->state, scene->sandboxes[sandbox], &tuple, asked, &evicted);
	return evicted.source_port;
}

static bool answer(struct scene *scene, size_t sandbox, unsigned port, const struct dns_question *asked) {
	const struct tuple tuple = from_port(port);
	return exchange_answer(&scene->state, scene->sandboxes[sandbox], &tuple, asked);
}

TEST(an_answer_must_match_in_everything) {
	AUTO_SCENE struct scene *scene = scene_new();
	struct dns_question others[] = { question, question, question };
	others[0].id++;
	others[1].type++;
	others[2].name[0]++;
	ask(scene, 0, 1, &question);
	EACH(other, others, COUNT(others))
		assert_false(answer(scene, 0, 1, other));
	assert_false(answer(scene, 0, 2, &question) || answer(scene, 1, 1, &question));
	assert_true(answer(scene, 0, 1, &question));
}

TEST(each_asking_is_answered_once) {
	AUTO_SCENE struct scene *scene = scene_new();
	for (int i = 0; i < 2; i++) {
		ask(scene, 0, 1, &question);
		assert_true(answer(scene, 0, 1, &question));
		assert_false(answer(scene, 0, 1, &question));
	}
}

TEST(an_answer_with_no_question_must_match_in_the_rest) {
	AUTO_SCENE struct scene *scene = scene_new();
	const struct tuple asker = from_port(1), other = from_port(2);
	ask(scene, 0, 1, &question);
	assert_false(exchange_answer_id(&scene->state, scene->sandboxes[0], &other, question.id) ||
	             exchange_answer_id(&scene->state, scene->sandboxes[0], &asker, question.id + 1));
	assert_true(exchange_answer_id(&scene->state, scene->sandboxes[0], &asker, question.id));
	assert_false(answer(scene, 0, 1, &question));
}

TEST(a_late_answer_is_refused_and_old_exchanges_go) {
	AUTO_SCENE struct scene *scene = scene_new();
	ask(scene, 0, 1, &question);
	ask(scene, 0, 2, &question);
	scene->state.now_ms += 30 * SECOND_MS;
	exchanges_expire(&scene->state, scene->sandboxes[0]);
	assert_true(answer(scene, 0, 1, &question));
	scene->state.now_ms++;
	assert_false(answer(scene, 0, 2, &question));
	scene->state.now_ms += 2 * MINUTE_MS;
	exchanges_expire(&scene->state, scene->sandboxes[0]);
	assert_null(scene->sandboxes[0]->exchanges);
}

TEST(a_flood_evicts_only_its_own_oldest) {
	AUTO_SCENE struct scene *scene = scene_new();
	ask(scene, 1, 1, &question);
	for (unsigned port = 1; port <= 2 * EXCHANGES_PER_SANDBOX; port++)
		assert_int_equal(ask(scene, 0, port, &question), less_or_zero(port, EXCHANGES_PER_SANDBOX));
	assert_false(answer(scene, 0, EXCHANGES_PER_SANDBOX, &question));
	assert_true(answer(scene, 0, EXCHANGES_PER_SANDBOX + 1, &question) && answer(scene, 1, 1, &question));
}

TEST(a_socket_in_use_keeps_its_conntrack_entry) {
	AUTO_SCENE struct scene *scene = scene_new();
	struct dns_question next = question;
	for (next.id = 0; next.id < 2 * EXCHANGES_PER_SANDBOX; next.id++)
		assert_int_equal(ask(scene, 0, 1, &next), 0);
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_answer_must_match_in_everything),
		cmocka_unit_test(each_asking_is_answered_once),
		cmocka_unit_test(an_answer_with_no_question_must_match_in_the_rest),
		cmocka_unit_test(a_late_answer_is_refused_and_old_exchanges_go),
		cmocka_unit_test(a_flood_evicts_only_its_own_oldest),
		cmocka_unit_test(a_socket_in_use_keeps_its_conntrack_entry),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
