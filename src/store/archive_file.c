/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "store/archive_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define APPLICATION_ID 1701279592 /* "egwh" */
#define PATIENCE_MS 5000

/* Each is kept a little longer than is promised, since a query begins at the start of a step. */
const struct archive_step archive_steps[ARCHIVE_STEPS] = {
	{ 60, DAY_SECONDS + 3600 },
	{ 3600, ARCHIVE_SECONDS + DAY_SECONDS },
	{ DAY_SECONDS, ARCHIVE_SECONDS + DAY_SECONDS },
};

/* Times are Unix time. Usage is ordered by time, so that new rows share pages and old ones leave together. */
static const char schema[] =
	"CREATE TABLE sandboxes (id INTEGER PRIMARY KEY, name TEXT UNIQUE NOT NULL, alias TEXT, day INTEGER);"
	"CREATE TABLE hosts (id INTEGER PRIMARY KEY, name TEXT UNIQUE NOT NULL, day INTEGER);"
	"CREATE TABLE usage (level INTEGER, step INTEGER, time INTEGER, sandbox INTEGER, host INTEGER,"
	" bytes_out INTEGER, bytes_in INTEGER, connections INTEGER, refusals INTEGER,"
	" PRIMARY KEY (level, step, time, sandbox, host)) WITHOUT ROWID;"
	/* Rows of that step before that time were removed to make room. */
	"CREATE TABLE trimmed (step INTEGER PRIMARY KEY, time INTEGER);"
	/* Each subject has a ring of slots for each class. */
	"CREATE TABLE rings (class INTEGER, subject TEXT, count INTEGER, day INTEGER,"
	" PRIMARY KEY (class, subject)) WITHOUT ROWID;"
	"CREATE TABLE events (id INTEGER PRIMARY KEY AUTOINCREMENT, class INTEGER, subject TEXT, slot "
	"INTEGER,"
	" time INTEGER, run INTEGER, number INTEGER, skipped INTEGER, line TEXT, UNIQUE (class, subject, "
	"slot));"
	/* These two times are in minutes. */
	"CREATE TABLE baselines (name TEXT PRIMARY KEY, first_used INTEGER, last_used INTEGER,"
	" busy_minutes INTEGER, hosts BLOB);";

void archive_fail(struct archive_file *file, const char *format, ...) {
	FORMAT_ARGUMENTS(text, format);
	if (!file->fault)
		file->fault = must_format("%s: %s", file->path, text);
}

static void note_error(struct archive_file *file) {
	int code = sqlite3_errcode(file->db);
	if (!file->fault)
		file->damaged = code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR;
	archive_fail(file, "%s", sqlite3_errmsg(file->db));
}

static sqlite3_stmt *prepare(struct archive_file *file, const char *sql) {
	sqlite3_stmt *statement;
	EACH(cached, file->statements, file->statement_count)
		if (cached->sql == sql)
			return cached->statement;
	if (sqlite3_prepare_v2(file->db, sql, -1, &statement, NULL) != SQLITE_OK) {
		note_error(file);
		return NULL;
	}
	*APPEND(file->statements, file->statement_count) = (struct cached_statement){ sql, statement };
	return statement;
}

sqlite3_stmt *archive_next(struct archive_file *file, sqlite3_stmt *statement) {
	int result = sqlite3_step(statement);
	if (result == SQLITE_ROW)
		return statement;
	if (result != SQLITE_DONE)
		note_error(file);
	sqlite3_reset(statement);
	return NULL;
}

sqlite3_stmt *archive_query(struct archive_file *file, const char *sql, const char *types, ...) {
	sqlite3_stmt *statement = file->db && !file->fault ? prepare(file, sql) : NULL;
	if (!statement)
		return NULL;
	va_list arguments;
	va_start(arguments, types);
	for (int at = 1; *types; types++, at++) {
		if (*types == 'i') {
			sqlite3_bind_int64(statement, at, va_arg(arguments, int64_t));
		} else if (*types == 't') {
			sqlite3_bind_text(statement, at, va_arg(arguments, const char *), -1, SQLITE_STATIC);
		} else {
			const void *bytes = va_arg(arguments, const void *);
			sqlite3_bind_blob64(statement, at, bytes, va_arg(arguments, size_t), SQLITE_STATIC);
		}
	}
	va_end(arguments);
	return archive_next(file, statement);
}

int64_t archive_number(struct archive_file *file, sqlite3_stmt *row) {
	int64_t number = row ? sqlite3_column_int64(row, 0) : 0;
	if (row && sqlite3_reset(row) != SQLITE_OK)
		note_error(file);
	return number;
}

const char *archive_text(sqlite3_stmt *row, int column) {
	return (const char *)sqlite3_column_text(row, column) ?: "";
}

static void run_script(struct archive_file *file, const char *format, ...) PRINTF(2, 3);
static void run_script(struct archive_file *file, const char *format, ...) {
	FORMAT_ARGUMENTS(sql, format);
	if (!file->fault && sqlite3_exec(file->db, sql, NULL, NULL, NULL) != SQLITE_OK)
		note_error(file);
}

static void check_version(struct archive_file *file, bool writer) {
	int64_t id = ARCHIVE_RUN(file, "PRAGMA application_id", "");
	int64_t version = ARCHIVE_RUN(file, "PRAGMA user_version", "");
	bool empty = !id && !ARCHIVE_RUN(file, "SELECT count(*) FROM sqlite_schema", "");
	if (file->fault)
		return;
	if (empty && writer) {
		run_script(file, "BEGIN; %s PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT",
		           schema, APPLICATION_ID, ARCHIVE_VERSION);
	} else if (empty) {
		archive_file_close(file);
	} else if (id == APPLICATION_ID && version > ARCHIVE_VERSION) {
		archive_fail(file, "it is in format %lld, from a newer egwd; this one reads format %d",
		             (long long)version, ARCHIVE_VERSION);
	} else if (id != APPLICATION_ID || version < 1) {
		file->damaged = true;
		archive_fail(file, "it is not egwd's history");
	}
}

void archive_file_open(struct archive_file *file, const char *state_dir, bool writer) {
	*file = (struct archive_file){ .path = must_format("%s/" ARCHIVE_NAME, state_dir) };
	int fd = open(file->path,
	              (writer ? O_RDWR | O_CREAT : O_RDONLY) | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
	if (fd < 0) {
		if (writer || errno != ENOENT)
			archive_fail(file, "%s", strerror(errno));
		return;
	}
	close(fd);
	/* A reader writes only to undo a commit that a crash cut short. It may be root, so it follows no link
	 * that has taken the file's place meanwhile. SQLite would also refuse a link among the folders. */
	AUTO_FREE char *folder = realpath(state_dir, NULL);
	AUTO_FREE char *path = must_format("%s/" ARCHIVE_NAME, folder ?: state_dir);
	if (sqlite3_open_v2(path, &file->db,
	                    SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_NOFOLLOW,
	                    NULL) != SQLITE_OK) {
		note_error(file);
		return;
	}
	sqlite3_busy_timeout(file->db, PATIENCE_MS);
	/* Root opens what the daemon's user wrote. */
	sqlite3_db_config(file->db, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
	run_script(file,
	           "PRAGMA trusted_schema = OFF; PRAGMA temp_store = MEMORY; PRAGMA cell_size_check = ON");
	if (writer)
		run_script(
			file,
			"PRAGMA page_size = 4096; PRAGMA max_page_count = %d; PRAGMA journal_mode = TRUNCATE;"
			"PRAGMA synchronous = NORMAL; PRAGMA secure_delete = OFF",
			(int)(ARCHIVE_BYTES / 4096));
	check_version(file, writer);
}

void archive_file_close(struct archive_file *file) {
	EACH(cached, file->statements, file->statement_count)
		sqlite3_finalize(cached->statement);
	sqlite3_close(file->db);
	free(file->statements);
	free(file->fault);
	free(file->path);
	*file = (struct archive_file){ 0 };
}
