/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/bindings.h"
#include "support.h"

#define EXACT 1000000 /* the number of a name that the policy spells out; a wildcard has the others */

static struct address place(unsigned number) {
	struct address address = address_of("2001:db8::");
	address.bytes[14] = (uint8_t)(number >> 8);
	address.bytes[15] = (uint8_t)number;
	return address;
}

static struct words name(unsigned number) {
	struct words out;
	snprintf(out.text, sizeof out.text, number == EXACT ? "a.example" : "n%u.w.example", number);
	return out;
}

static struct binding *add(struct scene *scene, size_t sandbox, unsigned host, unsigned at) {
	const struct address address = place(at);
	return binding_add(&scene->state, scene->sandboxes[sandbox], name(host).text,
	                   place_of_address(&address).text, scene->state.now_ms + BINDING_GRACE_MS);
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
	assert_null(scene->sandboxes[0]->bound.places);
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
	binding_add(&scene->state, scene->sandboxes[0], name(1).text, place_of_address(&address).text,
	            START_MS + 1);
	scene->state.now_ms += MINUTE_MS * 30;
	assert_true(use(scene, 0, 1, 1));
}

static void note_exact(const char *text, void *seen) {
	*(bool *)seen |= strcmp(text, name(EXACT).text) == 0;
}

static bool is_tried(const struct scene *scene, unsigned at) {
	const struct address address = place(at);
	bool seen = false;
	bindings_visit(&scene->state, scene->sandboxes[0], &address, note_exact, &seen);
	return seen;
}

TEST(many_names_at_one_address_all_work_and_hide_no_other_entry) {
	AUTO_SCENE struct scene *scene = scene_new();
	add(scene, 0, EXACT, 1);
	for (unsigned host = 0; host < 4 * NAMES_PER_PLACE; host++)
		add(scene, 0, host, 1);
	assert_int_equal(names_at(scene, 1), NAMES_PER_PLACE);
	for (unsigned host = 0; host < 4 * NAMES_PER_PLACE; host++)
		assert_true(use(scene, 0, host, 1));
	assert_true(is_tried(scene, 1));
}

TEST(a_flood_takes_nothing_from_a_quiet_name) {
	static const struct {
		const char *name;
		unsigned quiet, its_addresses, names, addresses_each;
	} rows[] = {
		{ "one name, under the same wildcard", 0, 40, 1, 20000 },
		{ "large answers, under the same wildcard", 0, 8, 80, 256 },
		{ "many names", EXACT, 40, 20000, 1 },
		{ "many names with large answers", EXACT, 256, 80, 256 },
	};
	EACH(row, rows, COUNT(rows)) {
		AUTO_SCENE struct scene *scene = scene_new();
		unsigned at = 0;
		while (at < row->its_addresses)
			add(scene, 0, row->quiet, at++);
		for (unsigned host = 1; host <= row->names; host++)
			for (unsigned i = 0; i < row->addresses_each; i++)
				add(scene, 0, host, at++);
		assert_int_equal(HASH_COUNT(scene->sandboxes[0]->bindings), BINDINGS_PER_SANDBOX);
		for (unsigned i = 0; i < row->its_addresses; i++)
			if (!use(scene, 0, row->quiet, i))
				fail_msg("%s: the quiet name lost address %u", row->name, i);
		for (unsigned i = 1; i <= MIN(row->addresses_each, 256); i++)
			if (!use(scene, 0, row->names, at - i))
				fail_msg("%s: the last answer is not whole", row->name);
	}
}

TEST(what_was_loaded_before_the_policy_is_sorted_when_that_comes) {
	AUTO_SCENE struct scene *scene = scene_new();
	state_detach(&scene->state, scene->sandboxes[0]);
	add(scene, 0, EXACT, 1);
	for (unsigned host = 0; host < 2 * NAMES_PER_PLACE; host++)
		add(scene, 0, host, 1);
	state_attach(&scene->state, &scene->sandbox_configs[0]);
	for (unsigned host = 0; host < 2 * BINDINGS_PER_SANDBOX; host++)
		add(scene, 0, host, 2);
	assert_true(is_tried(scene, 1));
}

static void lead(struct scene *scene, unsigned from, unsigned to, uint64_t for_ms) {
	binding_add(&scene->state, scene->sandboxes[0], name(from).text, place_of_target(name(to).text).text,
	            scene->state.now_ms + for_ms);
}

TEST(a_name_has_the_addresses_of_its_targets_while_it_leads_there) {
	AUTO_SCENE struct scene *scene = scene_new();
	lead(scene, EXACT, 1, MINUTE_MS);
	lead(scene, 1, 2, HOUR_MS);
	lead(scene, 2, 1, HOUR_MS);
	add(scene, 0, 2, 1);
	add(scene, 0, 2, 2);
	add(scene, 0, EXACT, 3);
	assert_int_equal(names_at(scene, 1), 3);
	assert_true(use(scene, 0, EXACT, 1));
	assert_false(use(scene, 0, 1, 3) || use(scene, 1, EXACT, 1));
	scene->state.now_ms += MINUTE_MS;
	assert_false(use(scene, 0, EXACT, 2));
}

TEST(a_tangle_of_aliases_is_followed_only_so_far) {
	AUTO_SCENE struct scene *scene = scene_new();
	add(scene, 0, 0, 1);
	for (unsigned host = 1; host < 4000; host++)
		lead(scene, host, host / 50, HOUR_MS);
	assert_int_equal(names_at(scene, 1), NAMES_PER_VISIT);
}

TEST(a_full_sandbox_loses_its_least_used_binding_and_its_neighbour_nothing) {
	AUTO_SCENE struct scene *scene = scene_new();
	add(scene, 1, 1, 1);
	for (unsigned at = 0; at < 2 * BINDINGS_PER_SANDBOX; at++) {
		add(scene, 0, 1, at);
		assert_true(use(scene, 0, 1, 0));
	}
	assert_int_equal(HASH_COUNT(scene->sandboxes[0]->bindings), BINDINGS_PER_SANDBOX);
	assert_false(use(scene, 0, 1, BINDINGS_PER_SANDBOX));
	assert_true(use(scene, 0, 1, 2 * BINDINGS_PER_SANDBOX - 256) && use(scene, 1, 1, 1));
}

TEST(a_static_host_never_expires) {
	AUTO_SCENE struct scene *scene = scene_new();
	struct words host = name(1);
	struct static_host fixed = { host.text, place(1), 0 };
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
		cmocka_unit_test(many_names_at_one_address_all_work_and_hide_no_other_entry),
		cmocka_unit_test(a_flood_takes_nothing_from_a_quiet_name),
		cmocka_unit_test(what_was_loaded_before_the_policy_is_sorted_when_that_comes),
		cmocka_unit_test(a_name_has_the_addresses_of_its_targets_while_it_leads_there),
		cmocka_unit_test(a_tangle_of_aliases_is_followed_only_so_far),
		cmocka_unit_test(a_full_sandbox_loses_its_least_used_binding_and_its_neighbour_nothing),
		cmocka_unit_test(a_static_host_never_expires),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
