/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "store/archive_trim.h"

#include "judge/baselines.h"

#define TRIMS_AT_ONCE 256

/* Of traffic, refusals and notices. One sandbox can hold at most EVENTS_PER_SUBJECT of each. */
static const int64_t events_in_all[] = { 200000, 200000, 100000 };

static void remove_usage(struct archive_file *file, int64_t step, int64_t before) {
	ARCHIVE_RUN(file, "DELETE FROM usage WHERE level IN (0, 1, 2) AND step = ? AND time < ?", "ii", step,
	            before);
}

void archive_expire_events(struct archive_file *file, int64_t now) {
	for (size_t class = 0; class < COUNT(events_in_all); class ++) {
		int64_t count = ARCHIVE_RUN(file, "SELECT count(*) FROM events WHERE class = ?", "i",
		                            (int64_t) class);
		if (count > events_in_all[class])
			ARCHIVE_RUN(file,
			            "DELETE FROM events WHERE id IN"
			            " (SELECT id FROM events WHERE class = ? ORDER BY +id LIMIT ?)",
			            "ii", (int64_t) class, count - events_in_all[class]);
	}
	/* The first that is young enough is found without reading the others. */
	ARCHIVE_RUN(
		file,
		"DELETE FROM events WHERE id < (SELECT id FROM events WHERE time >= ? ORDER BY id LIMIT 1)",
		"i", now - ARCHIVE_SECONDS);
}

void archive_expire(struct archive_file *file, int64_t now) {
	EACH(step, &archive_steps[0], ARCHIVE_STEPS)
		remove_usage(file, step->seconds, now - step->kept_seconds);
	archive_expire_events(file, now);
	/* A name goes with the last row that can refer to it. */
	int64_t oldest = ARCHIVE_RUN(file, "SELECT min(time) FROM usage WHERE level = 0 AND step = ?", "i",
	                             DAY_SECONDS);
	int64_t hour = ARCHIVE_RUN(file, "SELECT min(time) FROM usage WHERE level = 0 AND step = 3600", "");
	int64_t day = (hour ? MIN(oldest, hour) : oldest) / DAY_SECONDS;
	ARCHIVE_RUN(file, "DELETE FROM sandboxes WHERE day < ?", "i", day);
	ARCHIVE_RUN(file, "DELETE FROM hosts WHERE day < ?", "i", day);
	ARCHIVE_RUN(file,
	            "DELETE FROM rings WHERE day < ? AND NOT EXISTS"
	            " (SELECT 1 FROM events WHERE class = rings.class AND subject = rings.subject)",
	            "i", now / DAY_SECONDS);
	ARCHIVE_RUN(file,
	            "DELETE FROM baselines WHERE last_used < ? OR"
	            " rowid IN (SELECT rowid FROM baselines ORDER BY last_used DESC LIMIT -1 OFFSET ?)",
	            "ii", (now - ARCHIVE_SECONDS) / 60, (int64_t)BASELINES_AT_MOST);
}

static uint64_t bytes_in_use(struct archive_file *file) {
	int64_t pages =
		ARCHIVE_RUN(file, "PRAGMA page_count", "") - ARCHIVE_RUN(file, "PRAGMA freelist_count", "");
	return (uint64_t)(pages * ARCHIVE_RUN(file, "PRAGMA page_size", ""));
}

/* From the step that reaches furthest back for its kind, so that they all shrink alike. */
static bool trim_oldest(struct archive_file *file, int64_t now) {
	int64_t chosen = 0, end = 0;
	double furthest = 0;
	EACH(step, &archive_steps[0], ARCHIVE_STEPS) {
		int64_t oldest = ARCHIVE_RUN(file, "SELECT min(time) FROM usage WHERE level = 0 AND step = ?",
		                             "i", step->seconds);
		double reach =
			((double)now - (double)oldest - (double)step->seconds) / (double)step->kept_seconds;
		if (oldest > 0 && reach > furthest) {
			furthest = reach;
			chosen = step->seconds;
			end = oldest + step->seconds;
		}
	}
	if (!chosen)
		return false;
	remove_usage(file, chosen, end);
	ARCHIVE_RUN(file, "REPLACE INTO trimmed VALUES (?, ?)", "ii", chosen, end);
	return true;
}

void archive_make_room(struct archive_file *file, int64_t now, uint64_t bytes) {
	for (size_t i = 0; i < TRIMS_AT_ONCE && bytes_in_use(file) > bytes; i++)
		if (!trim_oldest(file, now))
			return;
}
