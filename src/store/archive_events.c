/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "store/archive_events.h"

#define ROWS_AT_ONCE INT64_C(4096)

json_t *archive_events(struct archive_file *file, struct event_query *query) {
	json_t *events = must(json_array());
	int64_t first = ARCHIVE_RUN(file, "SELECT min(id) FROM events WHERE id > ?", "i", query->after);
	query->done = first <= query->after || first > INT64_MAX - ROWS_AT_ONCE;
	if (query->done)
		return events;
	query->after = MIN(first + ROWS_AT_ONCE, ARCHIVE_RUN(file, "SELECT max(id) FROM events", ""));
	ARCHIVE_EACH(row, file,
	             "SELECT run, number, skipped, line FROM events WHERE id BETWEEN ? AND ? AND time >= ?"
	             " AND +class >= ? AND instr(line, ?) AND instr(line, ?) ORDER BY id",
	             "iiiitt", first, query->after, query->since, (int64_t)query->first_class,
	             query->words[0] ?: "{", query->words[1] ?: "{") {
		json_t *event = append_object(events);
		put_number(event, "run", (uint64_t)sqlite3_column_int64(row, 0));
		put_number(event, "number", (uint64_t)sqlite3_column_int64(row, 1));
		put_number(event, "skipped", (uint64_t)sqlite3_column_int64(row, 2));
		put_text(event, "line", archive_text(row, 3));
	}
	return events;
}
