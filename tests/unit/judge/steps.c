/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Work that is done in steps, while a sandbox goes on sending in between. */
#include "archive_support.h"
#include "judge/containment.h"
#include "judge/recent.h"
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
	enum { ROWS = 1000, STEPS_AT_MOST = 50 };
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

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(refusals_push_nothing_out_of_evidence_that_is_yet_to_be_taken),
		cmocka_unit_test(a_commit_begins_however_fast_rows_change),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
