/* SPDX-License-Identifier: GPL-2.0-or-later */
/* From a count to the history on disk, and back. */
#include "archive_support.h"
#include "judge/events.h"
#include "judge/flows.h"
#include "store/archive_events.h"
#include "store/archive_trim.h"
#include "store/archive_usage.h"
#include "support.h"

#define AUTO_ACTIVITY AUTO(activity_free)
#define AUTO_FILE AUTO(archive_file_close)
#define HOUR_SECONDS INT64_C(3600)

static void ignore(void *listener, const struct event *event) {
	(void)listener, (void)event;
}

static struct scene *scene_with(struct activity *activity) {
	struct scene *scene = scene_new();
	activity_init(activity);
	scene->state.activity = activity;
	scene->state.tell = ignore;
	return scene;
}

static struct counts counted(const struct activity *activity, const char *host, uint64_t at_ms) {
	HASH_EACH(sample, activity->samples)
		if (strcmp(sample->host, host) == 0 && sample->minute == at_ms / MINUTE_MS)
			return sample->counts;
	return (struct counts){ 0 };
}

TEST(bytes_are_spread_over_the_minutes_since_the_last_reading) {
	static const struct {
		const char *name;
		uint64_t from_ms, now_ms, want[3];
	} rows[] = {
		{ "within a minute", 10000, 40000, { 6000 } },
		{ "after the reading that ends a minute", 59500, 89500, { 0, 6000 } },
		{ "over three minutes", 29000, 150000, { 1500, 3000, 1500 } },
		{ "in no time", 60000, 60000, { 0, 6000 } },
	};
	EACH(row, rows, COUNT(rows)) {
		AUTO_ACTIVITY struct activity activity;
		AUTO_SCENE struct scene *scene = scene_with(&activity);
		scene->state.now_ms += row->now_ms;
		activity_count(&scene->state, scene->sandboxes[0], "a.example",
		               (struct counts){ .bytes_out = 6000 }, START_MS + row->from_ms);
		for (size_t i = 0; i < COUNT(row->want); i++)
			if (counted(&activity, "a.example", START_MS + i * MINUTE_MS).bytes_out !=
			    row->want[i])
				fail_msg("%s", row->name);
	}
}

/* It sends for ten seconds in one minute, rests for the next, and sends in the first seconds of the third. */
TEST(a_long_connection_is_read_as_each_minute_ends) {
	AUTO_ACTIVITY struct activity activity;
	AUTO_SCENE struct scene *scene = scene_with(&activity);
	struct state *state = &scene->state;
	state->now_ms += 17 * SECOND_MS;
	assert_null(flow_next_due(state));
	assert_true(flow_assign(state, flow_new(state, scene->sandboxes[0], &(struct tuple){ .protocol = 0 }),
	                        "a.example"));
	uint64_t sent = 0, readings = 0;
	for (; state->now_ms < START_MS + 4 * MINUTE_MS; state->now_ms += WHEEL_TICK_MS) {
		uint64_t second = (state->now_ms - START_MS) / SECOND_MS;
		sent += (second >= 49 && second < 59) || (second >= 120 && second < 125) ? 1000 : 0;
		for (struct flow *flow; (flow = flow_next_due(state)); readings++)
			flow_count(state, flow, sent, 0, 0);
	}
	assert_int_equal(counted(&activity, "a.example", START_MS).bytes_out, 80000);
	assert_int_equal(counted(&activity, "a.example", START_MS).connections, 1);
	assert_int_equal(counted(&activity, "a.example", START_MS + MINUTE_MS).bytes_out, 0);
	assert_int_equal(counted(&activity, "a.example", START_MS + 2 * MINUTE_MS).bytes_out, 40000);
	assert_in_range(readings, 8, 12);
}

TEST(a_sandbox_adds_only_so_many_names_a_day) {
	AUTO_ACTIVITY struct activity activity;
	AUTO_SCENE struct scene *scene = scene_with(&activity);
	struct state *state = &scene->state;
	const struct counts connection = { .connections = 1 };
	for (size_t i = 0; i < 1000; i++) {
		AUTO_FREE char *refused = must_format("n%zu.example.net", i);
		AUTO_FREE char *allowed = must_format("n%zu.w.example", i);
		announce(state, &(struct event){ EVENT_DNS, scene->sandboxes[0], .host = refused,
		                                 .tuple = &(struct tuple){ .protocol = 0 },
		                                 .refusal = REASON_HOST_NOT_ALLOWED });
		activity_count(state, scene->sandboxes[0], allowed, connection, state->now_ms);
	}
	activity_count(state, scene->sandboxes[0], "a.example", connection, state->now_ms);
	activity_count(state, scene->sandboxes[1], "neighbour.w.example", connection, state->now_ms);
	assert_int_equal(HASH_COUNT(activity.samples), DAILY_HOSTS + DAILY_REFUSED_HOSTS + 4);
	assert_int_equal(counted(&activity, OTHER_HOSTS, START_MS).refusals, 1000 - DAILY_REFUSED_HOSTS);
	assert_int_equal(counted(&activity, "*.w.example", START_MS).connections, 1000 - DAILY_HOSTS);
	assert_int_equal(counted(&activity, "a.example", START_MS).connections, 1);
	assert_int_equal(counted(&activity, "neighbour.w.example", START_MS).connections, 1);
	state->now_ms += DAY_MS;
	activity_count(state, scene->sandboxes[0], "n999.w.example", connection, state->now_ms);
	assert_int_equal(counted(&activity, "n999.w.example", state->now_ms).connections, 1);
}

/* For 100 days, each of two sandboxes sends a byte every 20 minutes. Returns the time of the last. */
static int64_t write_100_days(const char *folder) {
	AUTO_ACTIVITY struct activity activity;
	AUTO_SCENE struct scene *scene = scene_with(&activity);
	int64_t now = (int64_t)unix_time() / DAY_SECONDS * DAY_SECONDS + 10 * HOUR_SECONDS + 1200;
	struct archive *archive = archive_open(folder);
	await_written(archive);
	for (int64_t time = now - 100 * DAY_SECONDS; time <= now; time += 1200) {
		scene->state.now_ms = (uint64_t)time * SECOND_MS;
		EACH(sandbox, &scene->sandboxes[0], 2)
			activity_count(&scene->state, *sandbox, "a.example",
			               (struct counts){ .bytes_out = 1 }, scene->state.now_ms);
	}
	HASH_EACH(sample, activity.samples)
		assert_true(archive_put_sample(archive, sample));
	archive_close(archive);
	return now;
}

/* Every way of asking must agree with what was sent since the time that the answer gives. */
static void expect_usage(struct archive_file *file, int64_t now, int64_t span, uint64_t step,
                         int64_t *since) {
	static const char *const names[] = { NULL, "agent-1" };
	EACH(name, names, COUNT(names)) {
		AUTO_JSON json_t *usage =
			archive_usage(file, &(struct usage_query){ *name, NULL, now - span, now });
		uint64_t in_series = 0;
		*since = (int64_t)get_number(usage, "since");
		JSON_EACH(point, json_object_get(usage, "series"))
			in_series += get_number(point, "bytes_out");
		assert_null(file->fault);
		assert_int_equal(get_number(usage, "step_seconds"), step);
		assert_int_equal(
			get_number(json_array_get(json_object_get(usage, "sandboxes"), 0), "bytes_out"),
			(now - *since) / 1200 + 1);
		assert_int_equal(in_series, ((now - *since) / 1200 + 1) * (*name ? 1 : 2));
	}
}

TEST(usage_is_by_the_minute_for_a_day_and_by_the_hour_for_90) {
	static const struct {
		int64_t span, step, reach;
	} rows[] = {
		{ 600, 60, 600 },
		{ DAY_SECONDS, 60, DAY_SECONDS },
		{ 7 * DAY_SECONDS, 3600, 7 * DAY_SECONDS + 1200 },
		{ 90 * DAY_SECONDS, 3600, 90 * DAY_SECONDS + 1200 },
		{ 365 * DAY_SECONDS, 3600, 90 * DAY_SECONDS + 1200 },
	};
	AUTO_FOLDER char *folder = folder_new();
	int64_t now = write_100_days(folder), since;
	AUTO_FILE struct archive_file file;
	archive_file_open(&file, folder, true);
	archive_expire(&file, now);
	EACH(row, rows, COUNT(rows)) {
		expect_usage(&file, now, row->span, (uint64_t)row->step, &since);
		assert_int_equal(now - since, row->reach);
	}
	EACH(step, &archive_steps[0], ARCHIVE_STEPS)
		assert_true(ARCHIVE_RUN(&file, "SELECT min(time) FROM usage WHERE step = ?", "i",
		                        step->seconds) >= now - step->kept_seconds);
}

TEST(a_full_history_loses_its_oldest_and_says_so) {
	AUTO_FOLDER char *folder = folder_new();
	int64_t now = write_100_days(folder), since;
	AUTO_FILE struct archive_file file;
	archive_file_open(&file, folder, true);
	ARCHIVE_RUN(&file, "BEGIN", "");
	archive_expire(&file, now);
	for (size_t i = 0; i < 20; i++)
		archive_make_room(&file, now, 160 * KIB);
	ARCHIVE_RUN(&file, "COMMIT", "");
	assert_in_range(ARCHIVE_RUN(&file, "PRAGMA page_count", "") -
	                        ARCHIVE_RUN(&file, "PRAGMA freelist_count", ""),
	                35, 40);
	expect_usage(&file, now, HOUR_SECONDS, 60, &since);
	expect_usage(&file, now, DAY_SECONDS, 3600, &since);
	expect_usage(&file, now, 90 * DAY_SECONDS, DAY_SECONDS, &since);
	assert_in_range(now - since, 7 * DAY_SECONDS, 60 * DAY_SECONDS);
}

TEST(a_flood_of_events_replaces_only_its_own_kind) {
	AUTO_FOLDER char *folder = folder_new();
	struct archive *archive = archive_open(folder);
	archive_put_event(archive, &(struct archived_event){ "quiet", "{neighbour}", .class = 0 }, false);
	archive_put_event(archive, &(struct archived_event){ "loud", "{quarantine}", .class = 2 }, true);
	for (uint64_t i = 0; i < 3 * (uint64_t)EVENTS_PER_SUBJECT; i++)
		assert_true(archive_put_event(archive, &(struct archived_event){ "loud", "{}", .number = i },
		                              false));
	archive_close(archive);
	AUTO_FILE struct archive_file file;
	archive_file_open(&file, folder, false);
	AUTO_JSON json_t *events = must(json_array());
	for (struct event_query query = { 0 }; !query.done;) {
		AUTO_JSON json_t *more = archive_events(&file, &query);
		json_array_extend(events, more);
	}
	assert_int_equal(json_array_size(events), 2 + EVENTS_PER_SUBJECT);
	assert_string_equal(get_text(json_array_get(events, 0), "line"), "{neighbour}");
	assert_string_equal(get_text(json_array_get(events, 1), "line"), "{quarantine}");
	assert_int_equal(get_number(json_array_get(events, 2), "number"), 2 * EVENTS_PER_SUBJECT);
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(bytes_are_spread_over_the_minutes_since_the_last_reading),
		cmocka_unit_test(a_long_connection_is_read_as_each_minute_ends),
		cmocka_unit_test(a_sandbox_adds_only_so_many_names_a_day),
		cmocka_unit_test(usage_is_by_the_minute_for_a_day_and_by_the_hour_for_90),
		cmocka_unit_test(a_full_history_loses_its_oldest_and_says_so),
		cmocka_unit_test(a_flood_of_events_replaces_only_its_own_kind),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
