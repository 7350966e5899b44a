/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "store/archive_usage.h"

#include "judge/detectors.h"

#define COUNTS "bytes_out, bytes_in, connections, refusals"

/* Of one sandbox or host. */
struct total {
	UT_hash_handle hh;
	int64_t id;
	struct counts counts;
};

static struct counts counts_of(sqlite3_stmt *row) {
	return (struct counts){ (uint64_t)sqlite3_column_int64(row, 1),
		                (uint64_t)sqlite3_column_int64(row, 2),
		                (uint64_t)sqlite3_column_int64(row, 3),
		                (uint64_t)sqlite3_column_int64(row, 4) };
}

static void put_counts(json_t *object, struct counts counts) {
	put_number(object, "bytes_out", counts.bytes_out);
	put_number(object, "bytes_in", counts.bytes_in);
	put_number(object, "connections", counts.connections);
	put_number(object, "refusals", counts.refusals);
}

static void add_point(json_t *series, int64_t time, struct counts counts) {
	json_t *point = append_object(series);
	put_number(point, "time", (uint64_t)time);
	put_counts(point, counts);
}

static void add_row(struct total **totals, sqlite3_stmt *row) {
	int64_t id = sqlite3_column_int64(row, 0);
	struct total *total;
	HASH_FIND(hh, *totals, &id, sizeof id, total);
	if (!total) {
		total = must_alloc(sizeof *total);
		total->id = id;
		HASH_ADD(hh, *totals, id, sizeof id, total);
	}
	counts_add(&total->counts, counts_of(row));
}

static int most_sent_first(const struct total *a, const struct total *b) {
	if (a->counts.bytes_out != b->counts.bytes_out)
		return a->counts.bytes_out < b->counts.bytes_out ? 1 : -1;
	return (a->counts.refusals < b->counts.refusals) - (a->counts.refusals > b->counts.refusals);
}

/* Frees the totals. `sql` gives the name and alias for an id. */
static void put_totals(struct archive_file *file, json_t *list, struct total *totals, const char *key,
                       const char *sql) {
	HASH_SORT(totals, most_sent_first);
	HASH_EACH(total, totals) {
		ARCHIVE_EACH(row, file, sql, "i", total->id) {
			json_t *entry = append_object(list);
			put_text(entry, key, archive_text(row, 0));
			put_text(entry, "alias", archive_text(row, 1));
			put_counts(entry, total->counts);
		}
		HASH_DEL(totals, total);
		free(total);
	}
}

static int64_t round_up(int64_t time, int64_t step) {
	return (time + step - 1) / step * step;
}

/* Takes each step only up to where a longer one begins. */
static void put_sandboxes(struct archive_file *file, json_t *out, const struct archive_step *first,
                          int64_t since) {
	struct total *totals = NULL;
	int64_t from = since;
	for (const struct archive_step *step = first; step < archive_steps + ARCHIVE_STEPS; step++) {
		int64_t until = step + 1 < archive_steps + ARCHIVE_STEPS ? round_up(from, step[1].seconds)
		                                                         : INT64_MAX;
		ARCHIVE_EACH(row, file,
		             "SELECT sandbox, " COUNTS
		             " FROM usage WHERE level = 1 AND step = ? AND time >= ? AND time < ?",
		             "iii", step->seconds, from, until)
		add_row(&totals, row);
		from = until;
	}
	put_totals(file, put_array(out, "sandboxes"), totals, "name",
	           "SELECT name, alias FROM sandboxes WHERE id = ?");
	json_t *series = put_array(out, "series");
	ARCHIVE_EACH(row, file,
	             "SELECT time, " COUNTS " FROM usage WHERE level = 0 AND step = ? AND time >= ?", "ii",
	             first->seconds, since)
	add_point(series, sqlite3_column_int64(row, 0), counts_of(row));
}

static void put_sandbox(struct archive_file *file, json_t *out, const struct usage_query *query, int64_t step,
                        int64_t since) {
	int64_t id = ARCHIVE_RUN(file, "SELECT id FROM sandboxes WHERE name = ?", "t", query->sandbox);
	int64_t host =
		query->host ? ARCHIVE_RUN(file, "SELECT id FROM hosts WHERE name = ?", "t", query->host) : 0;
	json_t *entry = append_object(put_array(out, "sandboxes")), *series = put_array(out, "series");
	struct total *totals = NULL;
	struct counts sum = { 0 };
	ARCHIVE_EACH(point, file, "SELECT time FROM usage WHERE level = 0 AND step = ? AND time >= ?", "ii",
	             step, since) {
		int64_t time = sqlite3_column_int64(point, 0);
		struct counts then = { 0 };
		ARCHIVE_EACH(row, file,
		             "SELECT host, " COUNTS
		             " FROM usage WHERE level = 2 AND step = ? AND time = ? AND sandbox = ?",
		             "iii", step, time, id) {
			if (query->host && sqlite3_column_int64(row, 0) != host)
				continue;
			add_row(&totals, row);
			counts_add(&then, counts_of(row));
		}
		if (then.bytes_out || then.bytes_in || then.connections || then.refusals)
			add_point(series, time, then);
		counts_add(&sum, then);
	}
	put_text(entry, "name", query->sandbox);
	put_counts(entry, sum);
	put_totals(file, put_array(entry, "hosts"), totals, "host",
	           "SELECT name, NULL FROM hosts WHERE id = ?");
}

static int64_t kept_since(struct archive_file *file, const struct archive_step *step, int64_t now) {
	int64_t trimmed = ARCHIVE_RUN(file, "SELECT time FROM trimmed WHERE step = ?", "i", step->seconds);
	return MAX(MIN(trimmed, now), round_up(MAX(now - step->kept_seconds, 0), step->seconds));
}

json_t *archive_usage(struct archive_file *file, const struct usage_query *query) {
	json_t *out = must(json_object());
	const struct archive_step *step = archive_steps, *last = archive_steps + ARCHIVE_STEPS - 1;
	int64_t since = MAX(query->since, MAX(query->now - ARCHIVE_SECONDS, 0));
	ARCHIVE_RUN(file, "BEGIN", "");
	while (step < last && kept_since(file, step, query->now) > since)
		step++;
	since = MAX(since - since % step->seconds, kept_since(file, step, query->now));
	put_number(out, "since", (uint64_t)since);
	put_number(out, "step_seconds", (uint64_t)step->seconds);
	if (query->sandbox)
		put_sandbox(file, out, query, step->seconds, since);
	else
		put_sandboxes(file, out, step, since);
	ARCHIVE_RUN(file, "COMMIT", "");
	return out;
}

struct words archive_sandbox_called(struct archive_file *file, const char *name) {
	struct words found = { "" };
	ARCHIVE_EACH(row, file,
	             "SELECT coalesce((SELECT name FROM sandboxes WHERE name = ?1),"
	             " (SELECT max(name) FROM sandboxes WHERE alias = ?1 AND ?1 != '' HAVING count(*) = 1))",
	             "t", name)
	text_copy(found.text, sizeof found.text, archive_text(row, 0));
	return found;
}
