/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "store/store.h"

#include "base/thread.h"
#include "store/schema.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* state.db, SQLite's log, and the log's index. */
enum { FILE_MAIN, FILE_LOG, FILE_INDEX, FILE_COUNT };
static const char *const suffixes[FILE_COUNT] = { "", "-wal", "-shm" };

struct store {
	char *folder, *path;
	int lock_fd; /* the caller's */
	sqlite3 *db;
	sqlite3_stmt *puts[TABLE_COUNT], *deletes[TABLE_COUNT];
	uint64_t digest;
	struct stat files[FILE_COUNT]; /* as the last commit left them */
	enum { SOUND, LOST, REWRITING } condition;
	uint64_t looked_ms;
	json_t *pending, *batch; /* of [table, row] and [table, key] */
	json_t *facts;           /* a copy of their rows, by key; the thread never touches it */
	bool settle;
	char *fault, *refusal;
	int done_fd;
	pthread_t thread;
};

int store_lock(const char *state_dir, uint64_t wait_ms) {
	if (make_folders(state_dir, 0700) < 0)
		return -errno;
	int fd = open(state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	for (uint64_t until_ms = boot_clock_ms() + wait_ms;; usleep(20000)) {
		if (flock(fd, LOCK_EX | LOCK_NB) == 0)
			return fd;
		int error = errno;
		if (error != EWOULDBLOCK || boot_clock_ms() >= until_ms) {
			close(fd);
			return -error;
		}
	}
}

static char *damaged(const struct store *store, const char *cause) {
	return must_format("%s is damaged: %s\n  fix: restore it from a backup, or move it aside, which "
	                   "forgets what it holds",
	                   store->path, cause);
}

static char *unwritable(const struct store *store, const char *cause) {
	return must_format("%s: %s\n  fix: check that its disk has room, and that this user may write there",
	                   store->path, cause);
}

/* When SQLite cannot open a file for writing it tries for reading, and remembers only how that went. */
static int why_not_writable(const struct store *store) {
	AUTO_FD int probe = open(store->folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
	if (probe < 0 && errno != EOPNOTSUPP)
		return errno;
	return access(store->folder, W_OK) < 0 || access(store->path, R_OK | W_OK) < 0 ? errno : 0;
}

static char *describe_fault(const struct store *store) {
	int code = sqlite3_errcode(store->db), system = 0;
	if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR)
		return damaged(store, sqlite3_errmsg(store->db));
	if (code == SQLITE_CANTOPEN || code == SQLITE_READONLY)
		system = why_not_writable(store);
	if (!system && (code == SQLITE_IOERR || code == SQLITE_CANTOPEN))
		system = sqlite3_system_errno(store->db);
	return unwritable(store, system ? strerror(system) : sqlite3_errmsg(store->db));
}

static bool run(struct store *store, const char *sql) {
	return sqlite3_exec(store->db, sql, NULL, NULL, NULL) == SQLITE_OK;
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

static bool prepare_statements(struct store *store) {
	bool ready = run(store, "PRAGMA temp_store = MEMORY") && schema_follow_writes(store->db);
	for (enum table table = 0; ready && table < TABLE_COUNT; table++) {
		AUTO_FREE char *put = schema_put_sql(table);
		AUTO_FREE char *delete =
			must_format("DELETE FROM %s WHERE key = ?", schema_table_name(table));
		ready = sqlite3_prepare_v2(store->db, put, -1, &store->puts[table], NULL) == SQLITE_OK &&
		        sqlite3_prepare_v2(store->db, delete, -1, &store->deletes[table], NULL) == SQLITE_OK;
	}
	return ready;
}

static bool connect_to(struct store *store, const char *name, int flags) {
	if (sqlite3_open_v2(name, &store->db, flags, NULL) != SQLITE_OK)
		return false;
	sqlite3_busy_timeout(store->db, 5000);
	/* Root opens what the daemon's user wrote. */
	sqlite3_db_config(store->db, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
	return schema_bind(store->db, &store->digest);
}

static void disconnect(struct store *store) {
	for (enum table table = 0; table < TABLE_COUNT; table++) {
		sqlite3_finalize(store->puts[table]);
		sqlite3_finalize(store->deletes[table]);
		store->puts[table] = store->deletes[table] = NULL;
	}
	sqlite3_close(store->db);
	store->db = NULL;
}

/* On a full or read-only disk SQLite cannot index its log, so there it reads the main file alone. */
static bool connect_reader(struct store *store) {
	if (!connect_to(store, store->path, SQLITE_OPEN_READWRITE))
		return false;
	if (run(store, "SELECT 1 FROM sqlite_schema"))
		return true;
	int code = sqlite3_errcode(store->db);
	if (code != SQLITE_CANTOPEN && code != SQLITE_READONLY && code != SQLITE_IOERR)
		return false;
	disconnect(store);
	size_t size = strlen(store->path);
	AUTO_FREE char *escaped = must_alloc(3 * size + 1);
	for (size_t i = 0; i < size; i++)
		snprintf(escaped + 3 * i, 4, "%%%02x", (uint8_t)store->path[i]);
	AUTO_FREE char *uri = must_format("file:%s?immutable=1", escaped);
	return connect_to(store, uri, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI);
}

/* All zero if there is no such file. */
static struct stat look_at(const struct store *store, int file) {
	AUTO_FREE char *path = must_format("%s%s", store->path, suffixes[file]);
	struct stat found;
	return stat(path, &found) == 0 ? found : (struct stat){ 0 };
}

static void note_files(struct store *store) {
	for (int file = 0; file < FILE_COUNT; file++)
		store->files[file] = look_at(store, file);
}

static bool holds_the_lock(const struct store *store) {
	struct stat locked, found;
	return fstat(store->lock_fd, &locked) == 0 && stat(store->folder, &found) == 0 &&
	       is_same_file(&locked, &found);
}

static bool files_are_as_noted(const struct store *store) {
	for (int file = 0; file < FILE_COUNT; file++) {
		const struct stat found = look_at(store, file), *noted = &store->files[file];
		if (!is_same_file(&found, noted))
			return false;
		/* Readers write to the index. */
		if (file != FILE_INDEX &&
		    (found.st_size != noted->st_size || found.st_mtim.tv_sec != noted->st_mtim.tv_sec ||
		     found.st_mtim.tv_nsec != noted->st_mtim.tv_nsec))
			return false;
	}
	return holds_the_lock(store);
}

/* Only a writer migrates: a reader holds no lock, so an earlier egwd may still be running. */
static char *connect_writer(struct store *store) {
	long format = 0;
	char *fault = connect_to(store, store->path, SQLITE_OPEN_READWRITE) ? verify(store, &format)
	                                                                    : describe_fault(store);
	if (fault)
		return fault;
	if (!run(store, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; BEGIN IMMEDIATE") ||
	    (format < SCHEMA_VERSION && !schema_migrate(store->db)) || !run(store, "COMMIT") ||
	    !prepare_statements(store))
		return describe_fault(store);
	note_files(store);
	return NULL;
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

static bool remember_fact(json_t *row, void *facts) {
	if (!json_is_array(row))
		return json_object_del(facts, json_string_value(row)) == 0;
	return json_object_set_new(facts, json_string_value(json_array_get(row, 0)), json_deep_copy(row)) ==
	       0;
}

void store_put(struct store *store, enum table table, json_t *row) {
	if (table == TABLE_FACTS)
		remember_fact(row, store->facts);
	json_array_append_new(store->pending, must(json_pack("[io]", (int)table, row)));
}

void store_delete(struct store *store, enum table table, json_t *key) {
	store_put(store, table, key);
}

static bool write_row(struct store *store, enum table table, const json_t *row) {
	sqlite3_stmt *statement = json_is_array(row) ? store->puts[table] : store->deletes[table];
	if (!json_is_array(row))
		bind_value(statement, 1, row);
	for (size_t i = 0; i < json_array_size(row); i++)
		bind_value(statement, (int)i + 1, json_array_get(row, i));
	bool written = sqlite3_step(statement) == SQLITE_DONE;
	sqlite3_reset(statement);
	return written;
}

/* Ends the open transaction. */
static bool write_batch(struct store *store, json_t *batch) {
	JSON_EACH(change, batch)
		if (!write_row(store, (enum table)json_integer_value(json_array_get(change, 0)),
		               json_array_get(change, 1)))
			return false;
	return schema_seal(store->db) && run(store, "COMMIT");
}

static bool copy_evidence(json_t *row, void *context) {
	struct store *draft = context;
	if (write_row(draft, TABLE_EVIDENCE, row))
		return true;
	draft->fault = describe_fault(draft);
	return false;
}

/* Evidence is the one thing that the daemon does not remember, so it comes from the old file if it can. */
static char *write_draft(struct store *store, const char *path) {
	struct store draft = { .folder = store->folder, .path = store->path };
	unlink(path);
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return unwritable(store, strerror(errno));
	close(fd);
	bool made = connect_to(&draft, path, SQLITE_OPEN_READWRITE) &&
	            run(&draft, "PRAGMA journal_mode = MEMORY; PRAGMA temp_store = MEMORY; BEGIN") &&
	            schema_create(draft.db) && prepare_statements(&draft);
	if (made && store->db)
		free(store_read(store, TABLE_EVIDENCE, copy_evidence, &draft));
	if (!draft.fault && !(made && write_batch(&draft, store->batch)))
		draft.fault = describe_fault(&draft);
	disconnect(&draft);
	return draft.fault;
}

/* Returns 0, or -1 with errno set. */
static int install(const struct store *store, const char *draft) {
	struct stat owner, found = look_at(store, FILE_MAIN);
	/* Root may come first, but the daemon's user owns the folder. */
	if (fstat(store->lock_fd, &owner) < 0 ||
	    (geteuid() == 0 && owner.st_uid != 0 && lchown(draft, owner.st_uid, owner.st_gid) < 0 &&
	     errno != EPERM))
		return -1;
	AUTO_FREE char *aside = must_format("%s.replaced", store->path);
	if (found.st_ino && !is_same_file(&found, &store->files[FILE_MAIN]) && rename(store->path, aside) < 0)
		return -1;
	for (int file = FILE_LOG; file < FILE_COUNT; file++) {
		AUTO_FREE char *left_behind = must_format("%s%s", store->path, suffixes[file]);
		unlink(left_behind);
	}
	return rename(draft, store->path) < 0 ? -1 : fsync(store->lock_fd);
}

/* With the batch in it, and under another name first, so that a half-made state.db can only mean damage. */
static char *create(struct store *store) {
	AUTO_FREE char *draft = must_format("%s.new", store->path);
	char *fault = write_draft(store, draft);
	if (!fault) {
		disconnect(store);
		fault = install(store, draft) < 0 ? unwritable(store, strerror(errno))
		                                  : connect_writer(store);
	}
	unlink(draft);
	return fault;
}

static char *rewrite(struct store *store) {
	if (!holds_the_lock(store)) {
		AUTO_FD int fd = store_lock(store->folder, 0);
		if (fd < 0)
			return unwritable(store,
			                  fd == -EWOULDBLOCK ? "another egwd is using it" : strerror(-fd));
		dup3(fd, store->lock_fd, O_CLOEXEC);
	}
	char *fault = create(store);
	if (!fault) {
		json_array_clear(store->batch);
		store->condition = SOUND;
	}
	return fault;
}

/* SQLite would go on writing to a file that was removed, and say nothing. */
static char *update(struct store *store) {
	if (!files_are_as_noted(store)) {
		store->condition = LOST;
		return NULL;
	}
	if (!json_array_size(store->batch))
		return NULL;
	uint64_t digest = store->digest;
	char *fault = NULL;
	if (run(store, "BEGIN IMMEDIATE") && write_batch(store, store->batch)) {
		json_array_clear(store->batch);
	} else {
		if (sqlite3_errcode(store->db) == SQLITE_CORRUPT)
			store->condition = LOST;
		fault = describe_fault(store);
		run(store, "ROLLBACK");
		store->digest = digest;
	}
	/* After a failure too: a log that starts over needs no new room. */
	if (store->settle || fault)
		run(store, "PRAGMA wal_checkpoint(PASSIVE)");
	store->settle &= fault != NULL;
	struct stat before[FILE_COUNT];
	memcpy(before, store->files, sizeof before);
	note_files(store);
	for (int file = 0; file < FILE_COUNT; file++)
		if (!is_same_file(&before[file], &store->files[file])) {
			store->files[file] = before[file];
			store->condition = LOST;
		}
	return fault;
}

static void *commit(void *argument) {
	struct store *store = argument;
	if (store->refusal)
		store->fault = must_copy(store->refusal);
	else
		store->fault = store->condition == REWRITING ? rewrite(store) : update(store);
	eventfd_write(store->done_fd, 1);
	return NULL;
}

void store_commit(struct store *store, bool settle) {
	store->batch = store->pending;
	store->pending = must(json_array());
	store->settle |= settle;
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

void store_look(struct store *store, uint64_t now_ms) {
	if (now_ms < store->looked_ms + SECOND_MS || json_array_size(store->pending))
		return;
	store->looked_ms = now_ms;
	store_commit(store, false);
}

bool store_start_over(struct store *store) {
	if (store->condition != LOST)
		return false;
	store->condition = REWRITING;
	AUTO_JSON json_t *facts = must(json_copy(store->facts));
	const char *key;
	json_t *row;
	json_object_foreach(facts, key, row)
		store_put(store, TABLE_FACTS, json_incref(row));
	return true;
}

void store_refuse_writes(struct store *store, const char *fault) {
	store->refusal = must_copy(fault);
}

static struct store *store_new(const char *state_dir, int lock_fd) {
	struct store *store = must_alloc(sizeof *store);
	*store = (struct store){ .folder = must_copy(state_dir),
		                 .path = must_format("%s/state.db", state_dir),
		                 .lock_fd = lock_fd,
		                 .facts = must(json_object()),
		                 .pending = must(json_array()),
		                 .done_fd = eventfd(0, EFD_CLOEXEC) };
	return store;
}

static bool is_absent(const struct store *store) {
	return access(store->path, F_OK) < 0 && errno == ENOENT;
}

struct store *store_open_writer(const char *state_dir, int lock_fd, char **fault) {
	struct store *store = store_new(state_dir, lock_fd);
	*fault = is_absent(store) ? create(store) : connect_writer(store);
	if (!*fault)
		*fault = store_read(store, TABLE_FACTS, remember_fact, store->facts);
	if (!*fault)
		return store;
	store_close(store);
	return NULL;
}

struct store *store_open_reader(const char *state_dir, char **fault) {
	struct store *store = store_new(state_dir, -1);
	*fault = NULL;
	if (!is_absent(store)) {
		*fault = connect_reader(store) ? verify(store, &(long){ 0 }) : describe_fault(store);
		if (!*fault)
			return store;
	}
	store_close(store);
	return NULL;
}

struct store *store_open_unchecked(const char *state_dir) {
	struct store *store = store_new(state_dir, -1);
	connect_reader(store);
	return store;
}

void store_close(struct store *store) {
	if (!store)
		return;
	if (store_is_busy(store))
		free(store_finish(store));
	disconnect(store);
	release_fd(&store->done_fd);
	json_decref(store->pending);
	json_decref(store->facts);
	free(store->refusal);
	free(store->folder);
	free(store->path);
	free(store);
}
