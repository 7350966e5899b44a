/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * STATE_DIR/history.db: usage over time, events, and the detectors' baselines. No verdict depends on it, so
 * it has no digest, and a damaged one is put aside. It uses a rollback journal: WAL maps a file into memory,
 * and damage to that would kill the daemon.
 */
#pragma once

#include "base/util.h"

#include <sqlite3.h>

#define ARCHIVE_NAME "history.db"
#define ARCHIVE_VERSION 1
#define ARCHIVE_BYTES (1024 * MIB)
#define ARCHIVE_SECONDS (90 * DAY_SECONDS)
#define DAY_SECONDS INT64_C(86400)
#define EVENTS_PER_SUBJECT 4096 /* of each class */

/* Every count is added at each of these levels, and at each step, so that a query reads few rows. */
enum archive_level { LEVEL_ALL, LEVEL_SANDBOX, LEVEL_HOST, LEVEL_COUNT };

#define ARCHIVE_STEPS 3
extern const struct archive_step {
	int64_t seconds, kept_seconds;
} archive_steps[ARCHIVE_STEPS]; /* the finest first */

struct archive_file {
	char *path;
	sqlite3 *db; /* NULL while it is closed */
	char *fault; /* the first since it was opened; until it is closed, statements do nothing */
	bool damaged;
	size_t statement_count;
	struct cached_statement {
		const char *sql;
		sqlite3_stmt *statement;
	} * statements;
};

/* A writer creates it. For a reader, a file that does not exist leaves both `db` and `fault` NULL. */
void archive_file_open(struct archive_file *file, const char *state_dir, bool writer);
/* Drops an open transaction. */
void archive_file_close(struct archive_file *file);
void archive_fail(struct archive_file *file, const char *format, ...) PRINTF(2, 3);

/*
 * Starts a statement, whose text must be a constant, and returns it if it gave a row. `types` has a letter
 * for each argument: 'i' for an int64_t, 't' for text, and 'b' for a pointer and a size_t.
 */
sqlite3_stmt *archive_query(struct archive_file *file, const char *sql, const char *types, ...);
/* Likewise for the next row. */
sqlite3_stmt *archive_next(struct archive_file *file, sqlite3_stmt *statement);
/* The first column of that row, or 0 for none. Ends the statement. */
int64_t archive_number(struct archive_file *file, sqlite3_stmt *row);
/* "" for NULL. */
const char *archive_text(sqlite3_stmt *row, int column);

/* NOLINTNEXTLINE(bugprone-macro-parentheses): `row` is being declared */
#define ARCHIVE_EACH(row, file, ...)                                                                         \
	for (sqlite3_stmt *row = archive_query(file, __VA_ARGS__); row; row = archive_next(file, row))
#define ARCHIVE_RUN(file, ...) archive_number(file, archive_query(file, __VA_ARGS__))
