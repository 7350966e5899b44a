/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Work that is done in steps, while a sandbox goes on sending in between. */
#include "archive_support.h"
#include "judge/aliases.h"
#include "judge/containment.h"
#include "judge/recent.h"
#include "judge/sharing.h"
#include "store/saver.h"
#include "support.h"

static void ignore(void *listener, const struct event *event) {
	(void)listener, (void)event;
}

static void refuse_lookup(struct scene *scene, const char *host) {
	const struct tuple tuple = { 0 };
	announce(&scene->state, &(struct event){ .kind = EVENT_DNS,
	                                         .sandbox = scene->sandboxes[0],
	                                         .host = host,
	                                         .tuple = &tuple,
	                                         .refusal = REASON_QUARANTINED });
}

TEST(refusals_push_nothing_out_of_evidence_that_is_yet_to_be_taken) {
	for (int cut = 0; cut < 2; cut++) {
		AUTO_SCENE struct scene *scene = scene_new();
		struct sandbox *sandbox = scene->sandboxes[0], *contained = cut ? scene->node : sandbox;
		scene->state.tell = ignore;
		refuse_lookup(scene, "before.example");
		containment_set_ending(&scene->state, contained, true);
		refuse_lookup(scene, "meanwhile.example");
		containment_set_ending(&scene->state, contained, false);
		refuse_lookup(scene, "after.example");
		assert_string_equal(recent_get(sandbox, RECENT_REFUSALS, 0)->host, "after.example");
		assert_string_equal(recent_get(sandbox, RECENT_REFUSALS, 1)->host, "before.example");
	}
}

static void change_rows(struct state *state, size_t count) {
	for (size_t i = 0; i < count; i++) {
		AUTO_FREE char *name = must_format("s%zu", i);
		record_change(state, &sandbox_get(state, name)->record);
	}
}

TEST(a_commit_begins_however_fast_rows_change) {
	enum { ROWS = 200, STEPS_AT_MOST = 300 };
	AUTO_FOLDER char *folder = folder_new();
	AUTO_SCENE struct scene *scene = scene_new();
	AUTO(saver_free) struct saver saver;
	size_t steps = 0;
	saver_init(&saver, &scene->state);
	assert_null(saver_open(&saver, folder));
	do
		change_rows(&scene->state, ROWS);
	while (saver_tick(&saver, false) && ++steps < STEPS_AT_MOST);
	assert_in_range(steps, 1, STEPS_AT_MOST - 1);
	assert_true(store_is_busy(saver.store));
	assert_true(TAILQ_EMPTY(&scene->state.changed));
	assert_true(saver_finish(&saver));
	assert_null(saver.fault);
}

#define MEMBERS 3000

struct crowd {
	struct scene *scene;
	struct pool_config pool_config;
	struct pool *pool;
	struct sandbox_config configs[MEMBERS];
	struct sandbox *members[MEMBERS];
};

static struct crowd *crowd_new(void) {
	struct crowd *crowd = must_alloc(sizeof *crowd);
	struct scene *scene = crowd->scene = scene_new();
	crowd->pool_config =
		(struct pool_config){ .name = "all",
		                      .budget = { .scope = SCOPE_POOL, .on_exceed = ON_EXCEED_DENY } };
	crowd->pool_config.budget.limits[LIMIT_BYTES_PER_DAY] = MIB;
	scene->config.pools = &crowd->pool_config;
	scene->config.pool_count = 1;
	pools_configure(&scene->state);
	crowd->pool = pool_named(&scene->state, "all");
	for (size_t i = 0; i < MEMBERS; i++) {
		crowd->configs[i] = scene->node_config.self;
		crowd->configs[i].pool = &crowd->pool_config;
		snprintf(crowd->configs[i].name, NAME_SIZE, "s%zu", i);
		crowd->members[i] = state_attach(&scene->state, &crowd->configs[i]);
	}
	return crowd;
}

static void crowd_free(struct crowd **crowd) {
	scene_free(&(*crowd)->scene);
	free(*crowd);
}

static size_t quarantined_in(const struct crowd *crowd) {
	size_t count = 0;
	EACH(member, crowd->members, MEMBERS)
		count += (*member)->containment.active;
	return count;
}

TEST(nobody_is_blamed_until_the_whole_pool_is_weighed) {
	AUTO(crowd_free) struct crowd *crowd = crowd_new();
	struct state *state = &crowd->scene->state;
	for (size_t i = 0; i < MEMBERS; i++)
		history_add_bytes(crowd->members[i]->member->drawn, state->now_ms,
		                  i == MEMBERS - 1 ? 1000
		                  : i == 7         ? 500
		                                   : 100);
	pool_blame(state, crowd->pool, LIMIT_BYTES_PER_DAY);
	assert_int_equal(quarantined_in(crowd), 0);
	for (size_t steps = 0; steps < MEMBERS && sharing_proceed(state); steps++)
		continue;
	assert_int_equal(quarantined_in(crowd), 2);
	assert_true(crowd->members[7]->containment.active && crowd->members[MEMBERS - 1]->containment.active);
}

TEST(a_pools_order_holds_at_once_and_reaches_every_member) {
	AUTO(crowd_free) struct crowd *crowd = crowd_new();
	struct state *state = &crowd->scene->state;
	pool_obey(state, crowd->pool, &(struct pool_order){ .number = 1, .quarantine = true });
	assert_true(pools_enact(state, 10));
	assert_int_equal(quarantined_in(crowd), 10);
	assert_int_equal(containment_refusal(crowd->members[MEMBERS - 1]), REASON_QUARANTINED);
	pool_join(state, crowd->members[10], NULL);
	assert_true(pools_enact(state, SIZE_MAX));
	assert_int_equal(quarantined_in(crowd), MEMBERS - 1);

	containment_set_ending(state, crowd->members[0], true);
	pool_obey(state, crowd->pool, &(struct pool_order){ .number = 2 });
	assert_true(!pools_enact(state, SIZE_MAX) && pools_have_orders(state));
	containment_set_ending(state, crowd->members[0], false);
	assert_true(pools_enact(state, 10) && crowd->pool->releasing);

	crowd->pool->unordered = NULL; /* as after a crash */
	pools_configure(state);
	assert_true(pools_enact(state, SIZE_MAX) && !pools_have_orders(state) && !crowd->pool->releasing);
	assert_int_equal(quarantined_in(crowd), 0);
}

TEST(a_member_that_a_reload_takes_out_never_meets_the_pools_new_terms) {
	for (uint64_t limit = KIB; limit <= KIB * MIB; limit *= MIB) {
		AUTO(crowd_free) struct crowd *crowd = crowd_new();
		struct state *state = &crowd->scene->state;
		struct sandbox *leaves = crowd->members[0], *stays = crowd->members[1];
		struct pool_config pool = crowd->pool_config;
		struct config config = crowd->scene->config;
		struct sandbox_config outside = crowd->configs[0], inside = crowd->configs[1];
		pool.budget.limits[LIMIT_BYTES_PER_DAY] = limit;
		config.pools = &pool;
		outside.pool = NULL;
		inside.pool = &pool;
		leaves->next = &outside;
		stays->next = &inside;
		state_switch(state, &config);
		for (size_t i = 0; i < 2; i++) {
			struct meter *meter;
			assert_true(meter_for(state, crowd->members[i], "a.example", &meter));
			assert_int_equal(
				ledger_usage(state, meter, &crowd->pool_config.budget, LIMIT_BYTES_PER_DAY)
					.value,
				crowd->members[i] == leaves ? MIB : limit);
			history_add_bytes(crowd->members[i]->member->drawn, state->now_ms, 2 * KIB);
		}
		pool_blame(state, crowd->pool, LIMIT_BYTES_PER_DAY);
		for (size_t steps = 0; steps < MEMBERS && sharing_proceed(state); steps++)
			continue;
		assert_true(stays->containment.active && !leaves->containment.active);
		leaves->next = stays->next = NULL;
		state_switch(state, &crowd->scene->config);
	}
}

TEST(the_quarantine_of_one_that_a_reload_is_about_to_add_cuts_its_node) {
	AUTO_SCENE struct scene *scene = scene_new();
	struct sandbox *sandbox = scene->sandboxes[0];
	state_detach(&scene->state, sandbox);
	scene->sandbox_configs[0].cut_on_quarantine = true;
	sandbox->next = &scene->sandbox_configs[0];
	contain(&scene->state, sandbox, "root", REASON_NONE, NULL, "a test");
	assert_true(sandbox->containment.active && scene->node->containment.active);
}

TEST(an_alias_names_a_sandbox_only_while_no_other_has_it) {
	AUTO_SCENE struct scene *scene = scene_new();
	struct state *state = &scene->state;
	EACH(config, scene->sandbox_configs, COUNT(scene->sandbox_configs)) {
		text_copy(config->alias, sizeof config->alias, "demo");
		state_attach(state, config);
	}
	assert_null(sandbox_called(state, "demo"));
	state_detach(state, scene->sandboxes[1]);
	assert_ptr_equal(sandbox_called(state, "demo"), scene->sandboxes[0]);
	state_detach(state, scene->sandboxes[0]);
	assert_null(sandbox_called(state, "demo"));
	assert_null(sandbox_called(state, ""));
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(refusals_push_nothing_out_of_evidence_that_is_yet_to_be_taken),
		cmocka_unit_test(a_commit_begins_however_fast_rows_change),
		cmocka_unit_test(nobody_is_blamed_until_the_whole_pool_is_weighed),
		cmocka_unit_test(a_pools_order_holds_at_once_and_reaches_every_member),
		cmocka_unit_test(a_member_that_a_reload_takes_out_never_meets_the_pools_new_terms),
		cmocka_unit_test(the_quarantine_of_one_that_a_reload_is_about_to_add_cuts_its_node),
		cmocka_unit_test(an_alias_names_a_sandbox_only_while_no_other_has_it),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
