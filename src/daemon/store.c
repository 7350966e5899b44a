/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/store.h"

#include "base/thread.h"
#include "daemon/schema.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

struct store {
	char *path;
	sqlite3 *db;
	sqlite3_stmt *puts[TABLE_COUNT], *deletes[TABLE_COUNT];
	uint64_t digest;
	json_t *pending, *batch; /* of [table, row] and [table, key] */
	bool settle;
	char *fault;
	int done_fd;
	pthread_t thread;
};

int store_lock(const char *state_dir) {
	if (make_folders(state_dir, 0700) < 0)
		return -errno;
	int fd = open(state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC), error = 0;
	if (fd < 0)
		return -errno;
	/* A command that works without the daemon holds it for a moment only. */
	for (int tries = 0; tries < 100; tries++) {
		if (flock(fd, LOCK_EX | LOCK_NB) == 0)
			return fd;
		error = -errno;
		usleep(20000);
	}
	close(fd);
	return error;
}

static char *damaged(const struct store *store, const char *cause) {
	return must_format("%s is damaged: %s\n  fix: restore it from a backup, or move it aside, which "
	                   "forgets what it holds",
	                   store->path, cause);
}

static char *describe_fault(const struct store *store) {
	int code = sqlite3_errcode(store->db), system = sqlite3_system_errno(store->db);
	if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR)
		return damaged(store, sqlite3_errmsg(store->db));
	bool by_system = system && (code == SQLITE_IOERR || code == SQLITE_CANTOPEN);
	return must_format("%s: %s\n  fix: check that its disk has room, and that this user may write there",
	                   store->path, by_system ? strerror(system) : sqlite3_errmsg(store->db));
}

static bool run(struct store *store, const char *sql) {
	return sqlite3_exec(store->db, sql, NULL, NULL, NULL) == SQLITE_OK;
}

/* Under another name first, so that an empty or half-made state.db can only mean damage. */
static char *create(struct store *store, const char *state_dir) {
	AUTO_FREE char *draft = must_format("%s.new", store->path);
	AUTO_FD int folder = open(state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	unlink(draft);
	bool made = sqlite3_open(draft, &store->db) == SQLITE_OK && schema_bind(store->db, &store->digest) &&
	            run(store, "PRAGMA journal_mode = OFF; BEGIN") && schema_create(store->db) &&
	            run(store, "COMMIT");
	char *fault = made ? NULL : describe_fault(store);
	sqlite3_close(store->db);
	store->db = NULL;
	for (int i = 0; i < 2; i++) { /* what a store that was moved aside left behind */
		AUTO_FREE char *log = must_format("%s-%s", store->path, i ? "wal" : "shm");
		unlink(log);
	}
	/* Root may come first, but the daemon's user owns the folder. */
	struct stat owner;
	if (!fault &&
	    (fstat(folder, &owner) < 0 || chmod(draft, 0600) < 0 ||
	     (geteuid() == 0 && owner.st_uid != 0 && lchown(draft, owner.st_uid, owner.st_gid) < 0) ||
	     rename(draft, store->path) < 0 || fsync(folder) < 0))
		fault = must_format("%s: %m", store->path);
	return fault;
}

static int keep_first(void *out, int count, char **values, char **names) {
	struct words *words = out;
	(void)names;
	if (count && values[0] && !words->text[0])
		text_copy(words->text, sizeof words->text, values[0]);
	return 0;
}

static char *verify(struct store *store, long *format) {
	struct words id = { "" }, version = { "" }, check = { "" };
	if (sqlite3_exec(store->db, "PRAGMA application_id", keep_first, &id, NULL) != SQLITE_OK ||
	    sqlite3_exec(store->db, "PRAGMA user_version", keep_first, &version, NULL) != SQLITE_OK)
		return describe_fault(store);
	*format = strtol(version.text, NULL, 10);
	if (*format > SCHEMA_VERSION)
		return must_format("%s is in format %s, from a newer egwd; this one reads format %d\n  fix: "
		                   "run that version or a later one",
		                   store->path, version.text, SCHEMA_VERSION);
	if (strtol(id.text, NULL, 10) != SCHEMA_APPLICATION_ID || *format < 1)
		return damaged(store, "it is empty, or not egwd's");
	if (sqlite3_exec(store->db, "PRAGMA integrity_check(1)", keep_first, &check, NULL) != SQLITE_OK)
		return describe_fault(store);
	if (strcmp(check.text, "ok") != 0)
		return damaged(store, "it fails SQLite's integrity check");
	bool sound = true;
	bool has_digest = *format > 1 || run(store, "SELECT 1 FROM digest");
	if (has_digest && !(run(store, "BEGIN") && schema_check(store->db, &sound) && run(store, "COMMIT")))
		return describe_fault(store);
	if (!sound || (has_digest && *format == 1))
		return damaged(store, "its rows are not the ones that egwd saved");
	return NULL;
}

static bool prepare(struct store *store, enum table table) {
	AUTO_FREE char *put = schema_put_sql(table);
	AUTO_FREE char *delete = must_format("DELETE FROM %s WHERE key = ?", schema_table_name(table));
	return sqlite3_prepare_v2(store->db, put, -1, &store->puts[table], NULL) == SQLITE_OK &&
	       sqlite3_prepare_v2(store->db, delete, -1, &store->deletes[table], NULL) == SQLITE_OK;
}

/* Only a writer migrates: a reader holds no lock, so an earlier egwd may still be running. */
static char *prepare_writes(struct store *store, long format) {
	bool ready = run(store,
	                 "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY");
	if (ready && format < SCHEMA_VERSION)
		ready = run(store, "BEGIN IMMEDIATE") && schema_migrate(store->db) && run(store, "COMMIT");
	ready = ready && schema_follow_writes(store->db);
	for (enum table table = 0; table < TABLE_COUNT; table++)
		ready = ready && prepare(store, table);
	return ready ? NULL : describe_fault(store);
}

static char *connect_to(struct store *store) {
	if (sqlite3_open_v2(store->path, &store->db, SQLITE_OPEN_READWRITE, NULL) != SQLITE_OK ||
	    !schema_bind(store->db, &store->digest))
		return describe_fault(store);
	sqlite3_busy_timeout(store->db, 5000);
	sqlite3_db_config(store->db, SQLITE_DBCONFIG_DEFENSIVE, 1,
	                  NULL); /* root opens what the daemon's user wrote */
	return NULL;
}

static struct store *store_new(const char *state_dir) {
	struct store *store = must_alloc(sizeof *store);
	*store = (struct store){ .path = must_format("%s/state.db", state_dir),
		                 .pending = must(json_array()),
		                 .done_fd = eventfd(0, EFD_CLOEXEC) };
	return store;
}

struct store *store_open(const char *state_dir, bool writer, char **fault) {
	struct store *store = store_new(state_dir);
	bool absent = access(store->path, F_OK) < 0 && errno == ENOENT;
	long format = 0;
	*fault = absent && writer ? create(store, state_dir) : NULL;
	if (!*fault && (writer || !absent)) {
		*fault = connect_to(store);
		if (!*fault)
			*fault = verify(store, &format);
		if (!*fault && writer)
			*fault = prepare_writes(store, format);
		if (!*fault)
			return store;
	}
	store_close(store);
	return NULL;
}

struct store *store_open_unchecked(const char *state_dir) {
	struct store *store = store_new(state_dir);
	AUTO_FREE char *fault = connect_to(store);
	if (!fault)
		return store;
	store_close(store);
	return NULL;
}

void store_close(struct store *store) {
	if (!store)
		return;
	if (store_is_busy(store))
		free(store_finish(store));
	for (enum table table = 0; table < TABLE_COUNT; table++) {
		sqlite3_finalize(store->puts[table]);
		sqlite3_finalize(store->deletes[table]);
	}
	sqlite3_close(store->db);
	release_fd(&store->done_fd);
	json_decref(store->pending);
	free(store->path);
	free(store);
}

/* What is not a number or a string is kept as JSON, in a blob. */
static json_t *column(sqlite3_stmt *statement, int at) {
	switch (sqlite3_column_type(statement, at)) {
	case SQLITE_INTEGER:
		return json_integer(sqlite3_column_int64(statement, at));
	case SQLITE_TEXT:
		return json_string((const char *)sqlite3_column_text(statement, at));
	case SQLITE_BLOB: {
		const void *bytes = sqlite3_column_blob(statement, at);
		return json_loadb(bytes, (size_t)sqlite3_column_bytes(statement, at), JSON_ALLOW_NUL, NULL);
	}
	default:
		return json_null();
	}
}

static void bind_value(sqlite3_stmt *statement, int at, const json_t *value) {
	if (json_is_integer(value)) {
		sqlite3_bind_int64(statement, at, json_integer_value(value));
	} else if (json_is_string(value)) {
		sqlite3_bind_text(statement, at, json_string_value(value), -1, SQLITE_STATIC);
	} else if (json_is_null(value)) {
		sqlite3_bind_null(statement, at);
	} else {
		char *text = json_line(value);
		sqlite3_bind_blob64(statement, at, text, strlen(text) - 1, free);
	}
}

static char *read_rows(struct store *store, const char *sql, const char *name, row_reader *take,
                       void *context) {
	sqlite3_stmt *statement;
	if (sqlite3_prepare_v2(store->db, sql, -1, &statement, NULL) != SQLITE_OK)
		return describe_fault(store);
	if (name)
		sqlite3_bind_text(statement, 1, name, -1, SQLITE_STATIC);
	int step;
	bool sound = true;
	while (sound && (step = sqlite3_step(statement)) == SQLITE_ROW) {
		AUTO_JSON json_t *row = must(json_array());
		for (int at = 0; at < sqlite3_column_count(statement); at++)
			sound = sound && json_array_append_new(row, column(statement, at)) == 0;
		sound = sound && take(row, context);
	}
	char *fault = NULL;
	if (!sound)
		fault = damaged(store, "a row makes no sense");
	else if (step != SQLITE_DONE)
		fault = describe_fault(store);
	sqlite3_finalize(statement);
	return fault;
}

char *store_read(struct store *store, enum table table, row_reader *take, void *context) {
	AUTO_FREE char *sql = must_format("SELECT * FROM %s ORDER BY rowid", schema_table_name(table));
	return read_rows(store, sql, NULL, take, context);
}

char *store_read_evidence(struct store *store, const char *name, row_reader *take, void *context) {
	return read_rows(store, "SELECT * FROM evidence WHERE name = ? ORDER BY key DESC", name, take,
	                 context);
}

void store_put(struct store *store, enum table table, json_t *row) {
	json_array_append_new(store->pending, must(json_pack("[io]", (int)table, row)));
}

void store_delete(struct store *store, enum table table, json_t *key) {
	store_put(store, table, key);
}

static bool write_change(struct store *store, const json_t *change) {
	json_int_t table = json_integer_value(json_array_get(change, 0));
	const json_t *row = json_array_get(change, 1);
	sqlite3_stmt *statement = json_is_array(row) ? store->puts[table] : store->deletes[table];
	if (!json_is_array(row))
		bind_value(statement, 1, row);
	for (size_t i = 0; i < json_array_size(row); i++)
		bind_value(statement, (int)i + 1, json_array_get(row, i));
	bool written = sqlite3_step(statement) == SQLITE_DONE;
	sqlite3_reset(statement);
	return written;
}

static void *commit(void *argument) {
	struct store *store = argument;
	uint64_t digest = store->digest;
	bool written = run(store, "BEGIN IMMEDIATE");
	JSON_EACH(change, store->batch)
		written = written && write_change(store, change);
	if (written && schema_seal(store->db) && run(store, "COMMIT")) {
		json_array_clear(store->batch);
	} else {
		store->fault = describe_fault(store);
		run(store, "ROLLBACK");
		store->digest = digest;
	}
	/* After a failure too: a log that starts over needs no new room. */
	if (store->settle || store->fault)
		run(store, "PRAGMA wal_checkpoint(PASSIVE)");
	eventfd_write(store->done_fd, 1);
	return NULL;
}

void store_commit(struct store *store, bool settle) {
	store->batch = store->pending;
	store->pending = must(json_array());
	store->settle = settle;
	store->thread = thread_start(commit, store);
}

bool store_is_busy(const struct store *store) {
	return store->batch;
}

int store_fd(const struct store *store) {
	return store->done_fd;
}

char *store_finish(struct store *store) {
	eventfd_t count;
	pthread_join(store->thread, NULL);
	eventfd_read(store->done_fd, &count);
	json_array_extend(store->batch, store->pending);
	json_decref(store->pending);
	store->pending = store->batch;
	store->batch = NULL;
	char *fault = store->fault;
	store->fault = NULL;
	return fault;
}
