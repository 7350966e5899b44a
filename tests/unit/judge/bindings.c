/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/bindings.h"
#include "support.h"

static struct address place(unsigned number) {
	struct address address = address_of("2001:db8::");
	address.bytes[14] = (uint8_t)(number >> 8);
	address.bytes[15] = (uint8_t)number;
	return address;
}

static struct words name(unsigned number) {
	struct words out;
	snprintf(out.text, sizeof out.text, "n%u.example", number);
	return out;
}

static struct binding *add(struct scene *scene, size_t sandbox, unsigned host, unsigned at) {
	const struct address address = place(at);
	return binding_add(&scene->state, scene->sandboxes[sandbox], name(host).text, &address,
	                   scene->state.now_ms + BINDING_GRACE_MS);
}

static bool use(struct scene *scene, size_t sandbox, unsigned host, unsigned at) {
	const struct address address = place(at);
	return binding_use(&scene->state, scene->sandboxes[sandbox], name(host).text, &address);
}

static void count_name(const char *text, void *count) {
	(void)text;
	++*(size_t *)count;
}

static size_t names_at(const struct scene *scene, unsigned at) {
	const struct address address = place(at);
	size_t count = 0;
	bindings_visit(&scene->state, scene->sandboxes[0], &address, count_name, &count);
	return count;
}

TEST(a_binding_ties_one_name_to_one_address_for_one_sandbox) {
	AUTO_SCENE struct scene *scene = scene_new();
	add(scene, 0, 1, 1);
	add(scene, 0, 2, 2);
	assert_true(use(scene, 0, 1, 1));
	assert_false(use(scene, 0, 1, 2) || use(scene, 0, 2, 1) || use(scene, 1, 1, 1));
}

TEST(it_expires_on_time_even_before_it_is_swept) {
	AUTO_SCENE struct scene *scene = scene_new();
	add(scene, 0, 1, 1)->record.row = 9;
	scene->state.now_ms += BINDING_GRACE_MS - 1;
	bindings_expire(&scene->state, scene->sandboxes[0]);
	assert_int_equal(names_at(scene, 1), 1);
	scene->state.now_ms++;
	assert_int_equal(names_at(scene, 1), 0);
	assert_false(use(scene, 0, 1, 1));
	bindings_expire(&scene->state, scene->sandboxes[0]);
	assert_null(scene->sandboxes[0]->bound);
	assert_int_equal(scene->state.dropped_count, 1);
	assert_int_equal(scene->state.dropped[0].row, 9);
}

TEST(use_renews_it_and_seldom_reaches_the_disk) {
	AUTO_SCENE struct scene *scene = scene_new();
	struct binding *binding = add(scene, 0, 1, 1);
	size_t writes = 0;
	for (int second = 0; second < 3 * 3600; second++) {
		scene->state.now_ms += SECOND_MS;
		assert_true(use(scene, 0, 1, 1));
		writes += binding->record.changed;
		record_saved(&scene->state, &binding->record);
	}
	assert_in_range(writes, 3, 180);
}

TEST(a_shorter_answer_does_not_shorten_it) {
	AUTO_SCENE struct scene *scene = scene_new();
	const struct address address = place(1);
	add(scene, 0, 1, 1);
	binding_add(&scene->state, scene->sandboxes[0], name(1).text, &address, START_MS + 1);
	scene->state.now_ms += MINUTE_MS * 30;
	assert_true(use(scene, 0, 1, 1));
}

TEST(a_full_address_loses_its_least_used_name) {
	AUTO_SCENE struct scene *scene = scene_new();
	for (unsigned host = 0; host < BINDINGS_PER_ADDRESS; host++)
		add(scene, 0, host, 1);
	assert_true(use(scene, 0, 0, 1));
	add(scene, 0, BINDINGS_PER_ADDRESS, 1);
	assert_int_equal(names_at(scene, 1), BINDINGS_PER_ADDRESS);
	assert_true(use(scene, 0, 0, 1) && use(scene, 0, 2, 1) && use(scene, 0, BINDINGS_PER_ADDRESS, 1));
	assert_false(use(scene, 0, 1, 1));
}

TEST(a_full_sandbox_loses_its_least_used_binding_and_its_neighbour_nothing) {
	AUTO_SCENE struct scene *scene = scene_new();
	add(scene, 1, 1, 1);
	for (unsigned at = 0; at < 2 * BINDINGS_PER_SANDBOX; at++) {
		add(scene, 0, 1, at);
		assert_true(use(scene, 0, 1, 0));
	}
	assert_int_equal(scene->sandboxes[0]->binding_count, BINDINGS_PER_SANDBOX);
	assert_int_equal(HASH_COUNT(scene->sandboxes[0]->bound), BINDINGS_PER_SANDBOX);
	assert_false(use(scene, 0, 1, BINDINGS_PER_SANDBOX));
	assert_true(use(scene, 0, 1, BINDINGS_PER_SANDBOX + 1) && use(scene, 1, 1, 1));
}

TEST(a_static_host_never_expires) {
	AUTO_SCENE struct scene *scene = scene_new();
	struct words host = name(1);
	struct static_host fixed = { host.text, place(1) };
	scene->config.hosts = &fixed;
	scene->config.host_count = 1;
	scene->state.now_ms += 1000 * HOUR_MS;
	assert_true(use(scene, 0, 1, 1) && use(scene, 1, 1, 1));
	assert_false(use(scene, 0, 2, 1) || use(scene, 0, 1, 2));
	assert_int_equal(names_at(scene, 1), 1);
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_binding_ties_one_name_to_one_address_for_one_sandbox),
		cmocka_unit_test(it_expires_on_time_even_before_it_is_swept),
		cmocka_unit_test(use_renews_it_and_seldom_reaches_the_disk),
		cmocka_unit_test(a_shorter_answer_does_not_shorten_it),
		cmocka_unit_test(a_full_address_loses_its_least_used_name),
		cmocka_unit_test(a_full_sandbox_loses_its_least_used_binding_and_its_neighbour_nothing),
		cmocka_unit_test(a_static_host_never_expires),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
