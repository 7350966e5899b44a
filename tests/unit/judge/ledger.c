/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "support.h"

static enum spend asking(const struct scene *scene, const struct meter *meter, uint64_t bytes) {
	return ledger_assess(&scene->state, meter, (struct cost){ .bytes = bytes }).spend;
}

static void spend_and_save(struct scene *scene, struct meter *meter, uint64_t bytes) {
	ledger_charge(&scene->state, meter, (struct cost){ .bytes = bytes }, scene->state.now_ms);
	ledger_saving(meter);
	ledger_saved(meter);
}

TEST(the_last_byte_fits_and_the_next_does_not) {
	static const enum spend outcomes[] = { [ON_EXCEED_DENY] = SPEND_DENY,
		                               [ON_EXCEED_REFUSE] = SPEND_REFUSE,
		                               [ON_EXCEED_THROTTLE] = SPEND_THROTTLE,
		                               [ON_EXCEED_FINDING] = SPEND_OK };
	for (enum on_exceed on_exceed = 0; on_exceed < COUNT(outcomes); on_exceed++) {
		AUTO_SCENE struct scene *scene = scene_new();
		add_budget(scene, SCOPE_HOST, LIMIT_BYTES_TOTAL, MIB)->on_exceed = on_exceed;
		struct meter *meter = meter_of(scene, 0, "a.example");
		spend_and_save(scene, meter, MIB - 100);
		assert_int_equal(asking(scene, meter, 100), SPEND_OK);
		struct assessment over = ledger_assess(&scene->state, meter, (struct cost){ .bytes = 101 });
		assert_int_equal(over.spend, outcomes[on_exceed]);
		assert_int_equal(over.finding.budget != NULL, on_exceed == ON_EXCEED_FINDING);
	}
}

TEST(a_scope_says_who_shares) {
	for (enum scope scope = SCOPE_HOST; scope <= SCOPE_NODE; scope++) {
		AUTO_SCENE struct scene *scene = scene_new();
		add_budget(scene, scope, LIMIT_BYTES_PER_MINUTE, MIB);
		spend_and_save(scene, meter_of(scene, 0, "x.w.example"), MIB);
		assert_int_equal(asking(scene, meter_of(scene, 0, "y.w.example"), 1), SPEND_DENY);
		assert_int_equal(asking(scene, meter_of(scene, 0, "a.example"), 1),
		                 scope == SCOPE_HOST ? SPEND_OK : SPEND_DENY);
		assert_int_equal(asking(scene, meter_of(scene, 1, "x.w.example"), 1),
		                 scope == SCOPE_NODE ? SPEND_DENY : SPEND_OK);
	}
}

TEST(a_release_does_not_refill_the_node) {
	AUTO_SCENE struct scene *scene = scene_new();
	add_budget(scene, SCOPE_NODE, LIMIT_BYTES_TOTAL, MIB);
	struct meter *meter = meter_of(scene, 0, "a.example");
	spend_and_save(scene, meter, MIB);
	meters_reset(&scene->state, scene->sandboxes[0]);
	assert_int_equal(asking(scene, meter, 1), SPEND_DENY);
}

TEST(a_release_does_not_return_the_credit_that_a_node_lost) {
	AUTO_SCENE struct scene *scene = scene_new();
	add_budget(scene, SCOPE_NODE, LIMIT_BYTES_PER_MINUTE, MIB);
	struct meter *meter = meter_of(scene, 0, "a.example");
	spend_and_save(scene, meter, MIB / 2);
	ledger_lose(&scene->state, meter, ACCOUNT_PAYLOAD, MIB / 2, START_MS);
	meters_reset(&scene->state, scene->sandboxes[0]);
	assert_int_equal(asking(scene, meter, 1), SPEND_DELAY);
}

TEST(lost_credit_delays_for_one_window) {
	AUTO_SCENE struct scene *scene = scene_new();
	add_budget(scene, SCOPE_HOST, LIMIT_BYTES_PER_MINUTE, MIB);
	struct meter *meter = meter_of(scene, 0, "a.example");
	spend_and_save(scene, meter, 0);
	meter->accounts[ACCOUNT_PAYLOAD].lent = MIB;
	assert_int_equal(asking(scene, meter, 1), SPEND_RECLAIM);
	meter->accounts[ACCOUNT_PAYLOAD].lent = 0;
	ledger_lose(&scene->state, meter, ACCOUNT_PAYLOAD, MIB, START_MS);
	for (int losses = 0; losses < 100; losses++) {
		assert_int_equal(asking(scene, meter, MIB), SPEND_DELAY);
		ledger_lose_reserve(&scene->state, scene->sandboxes[0], START_MS);
	}
	scene->state.now_ms += MINUTE_MS + SECOND_MS;
	assert_int_equal(asking(scene, meter, 1500), SPEND_OK);
}

TEST(spending_waits_for_the_disk) {
	AUTO_SCENE struct scene *scene = scene_new();
	add_budget(scene, SCOPE_HOST, LIMIT_BYTES_PER_MINUTE, MIB);
	struct meter *meter = meter_of(scene, 0, "a.example");
	leases_count(&scene->state, meter, ACCOUNT_PAYLOAD, (struct reading){ MIB / 2, 1 });
	assert_int_equal(asking(scene, meter, 1), SPEND_AWAIT_DISK);
	spend_and_save(scene, meter, 0);
	assert_int_equal(asking(scene, meter, 1), SPEND_OK);
}

TEST(a_counter_that_was_reset_is_noticed_after_it_has_grown_again) {
	AUTO_SCENE struct scene *scene = scene_new();
	add_budget(scene, SCOPE_HOST, LIMIT_BYTES_PER_MINUTE, MIB);
	struct meter *meter = meter_of(scene, 0, "a.example");
	assert_true(leases_count(&scene->state, meter, ACCOUNT_PAYLOAD, (struct reading){ 1000, 1000001 }));
	assert_false(leases_count(&scene->state, meter, ACCOUNT_PAYLOAD, (struct reading){ 5000, 5 }));
}

TEST(connections_are_counted_apart_from_bytes) {
	AUTO_SCENE struct scene *scene = scene_new();
	add_budget(scene, SCOPE_HOST, LIMIT_CONNECTIONS_PER_MINUTE, 3);
	struct meter *meter = meter_of(scene, 0, "a.example");
	const struct cost one = { .connections = 1 };
	for (int i = 0; i < 3; i++) {
		assert_int_equal(ledger_assess(&scene->state, meter, one).spend, SPEND_OK);
		ledger_charge(&scene->state, meter, one, START_MS);
	}
	assert_int_equal(ledger_assess(&scene->state, meter, one).spend, SPEND_DENY);
	assert_int_equal(asking(scene, meter, MIB), SPEND_OK);
}

TEST(many_meters_add_up_through_a_review_a_window_and_a_release) {
	AUTO_SCENE struct scene *scene = scene_new();
	const struct budget *budget = add_budget(scene, SCOPE_SANDBOX, LIMIT_BYTES_PER_MINUTE, MIB);
	struct meter *first = meter_of(scene, 0, "a.example");
#define USED ledger_usage(&scene->state, first, budget, LIMIT_BYTES_PER_MINUTE).used
	for (uint64_t count = 1; count <= 50; count++) {
		spend_and_save(scene,
		               meter_new(&scene->state, scene->sandboxes[0], 100 + count, "b.example", false),
		               1000);
		assert_int_equal(USED, 1000 * count);
		scene->state.now_ms += SECOND_MS;
	}
	meters_review(&scene->state, scene->sandboxes[0]);
	assert_int_equal(USED, 50000);
	scene->state.now_ms += 30 * SECOND_MS;
	assert_int_equal(USED, 30000);
	meters_reset(&scene->state, scene->sandboxes[0]);
	assert_int_equal(USED, 0);
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_last_byte_fits_and_the_next_does_not),
		cmocka_unit_test(a_scope_says_who_shares),
		cmocka_unit_test(a_release_does_not_refill_the_node),
		cmocka_unit_test(a_release_does_not_return_the_credit_that_a_node_lost),
		cmocka_unit_test(lost_credit_delays_for_one_window),
		cmocka_unit_test(spending_waits_for_the_disk),
		cmocka_unit_test(a_counter_that_was_reset_is_noticed_after_it_has_grown_again),
		cmocka_unit_test(many_meters_add_up_through_a_review_a_window_and_a_release),
		cmocka_unit_test(connections_are_counted_apart_from_bytes),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
