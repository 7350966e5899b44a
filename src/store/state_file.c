/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "store/state_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

static const char *const suffixes[PART_COUNT] = { "", "-wal", "-shm" };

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

static char *damaged(const struct state_file *file, const char *cause) {
	return must_format("%s is damaged: %s\n  fix: restore it from a backup, or move it aside, which "
	                   "forgets what it holds",
	                   file->path, cause);
}

static char *unwritable(const struct state_file *file, const char *cause) {
	return must_format("%s: %s\n  fix: check that its disk has room, and that this user may write there",
	                   file->path, cause);
}

/* When SQLite cannot open a file for writing it tries for reading, and remembers only how that went. */
static int why_not_writable(const struct state_file *file) {
	AUTO_FD int probe = open(file->folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
	if (probe < 0 && errno != EOPNOTSUPP)
		return errno;
	return access(file->folder, W_OK) < 0 || access(file->path, R_OK | W_OK) < 0 ? errno : 0;
}

static char *describe_fault(const struct state_file *file) {
	int code = sqlite3_errcode(file->db), system = 0;
	if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR)
		return damaged(file, sqlite3_errmsg(file->db));
	if (code == SQLITE_CANTOPEN || code == SQLITE_READONLY)
		system = why_not_writable(file);
	if (!system && (code == SQLITE_IOERR || code == SQLITE_CANTOPEN))
		system = sqlite3_system_errno(file->db);
	return unwritable(file, system ? strerror(system) : sqlite3_errmsg(file->db));
}

static bool run(struct state_file *file, const char *sql) {
	return sqlite3_exec(file->db, sql, NULL, NULL, NULL) == SQLITE_OK;
}

static int keep_first(void *out, int count, char **values, char **names) {
	struct words *words = out;
	(void)names;
	if (count && values[0] && !words->text[0])
		text_copy(words->text, sizeof words->text, values[0]);
	return 0;
}

static char *verify(struct state_file *file, long *format) {
	struct words id = { "" }, version = { "" }, check = { "" };
	if (sqlite3_exec(file->db, "PRAGMA application_id", keep_first, &id, NULL) != SQLITE_OK ||
	    sqlite3_exec(file->db, "PRAGMA user_version", keep_first, &version, NULL) != SQLITE_OK)
		return describe_fault(file);
	*format = strtol(version.text, NULL, 10);
	if (*format > SCHEMA_VERSION)
		return must_format("%s is in format %s, from a newer egwd; this one reads format %d\n  fix: "
		                   "run that version or a later one",
		                   file->path, version.text, SCHEMA_VERSION);
	if (strtol(id.text, NULL, 10) != SCHEMA_APPLICATION_ID || *format < 1)
		return damaged(file, "it is empty, or not egwd's");
	if (sqlite3_exec(file->db, "PRAGMA integrity_check(1)", keep_first, &check, NULL) != SQLITE_OK)
		return describe_fault(file);
	if (strcmp(check.text, "ok") != 0)
		return damaged(file, "it fails SQLite's integrity check");
	bool sound = true;
	bool has_digest = *format > 1 || run(file, "SELECT 1 FROM digest");
	if (has_digest && !(run(file, "BEGIN") && schema_check(file->db, &sound) && run(file, "COMMIT")))
		return describe_fault(file);
	if (!sound || (has_digest && *format == 1))
		return damaged(file, "its rows are not the ones that egwd saved");
	return NULL;
}

static bool prepare_statements(struct state_file *file) {
	bool ready = run(file, "PRAGMA temp_store = MEMORY") && schema_follow_writes(file->db);
	for (enum table table = 0; ready && table < TABLE_COUNT; table++) {
		AUTO_FREE char *put = schema_put_sql(table);
		AUTO_FREE char *delete =
			must_format("DELETE FROM %s WHERE key = ?", schema_table_name(table));
		ready = sqlite3_prepare_v2(file->db, put, -1, &file->puts[table], NULL) == SQLITE_OK &&
		        sqlite3_prepare_v2(file->db, delete, -1, &file->deletes[table], NULL) == SQLITE_OK;
	}
	return ready;
}

static bool connect_to(struct state_file *file, const char *name, int flags) {
	if (sqlite3_open_v2(name, &file->db, flags, NULL) != SQLITE_OK)
		return false;
	sqlite3_busy_timeout(file->db, 5000);
	/* Root opens what the daemon's user wrote. */
	sqlite3_db_config(file->db, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
	return schema_bind(file->db, &file->digest);
}

static void disconnect(struct state_file *file) {
	for (enum table table = 0; table < TABLE_COUNT; table++) {
		sqlite3_finalize(file->puts[table]);
		sqlite3_finalize(file->deletes[table]);
		file->puts[table] = file->deletes[table] = NULL;
	}
	sqlite3_close(file->db);
	file->db = NULL;
}

/* On a full or read-only disk SQLite cannot index its log, so there it reads the main file alone. */
static bool connect_reader(struct state_file *file) {
	if (!connect_to(file, file->path, SQLITE_OPEN_READWRITE))
		return false;
	if (run(file, "SELECT 1 FROM sqlite_schema"))
		return true;
	int code = sqlite3_errcode(file->db);
	if (code != SQLITE_CANTOPEN && code != SQLITE_READONLY && code != SQLITE_IOERR)
		return false;
	disconnect(file);
	size_t size = strlen(file->path);
	AUTO_FREE char *escaped = must_alloc(3 * size + 1);
	for (size_t i = 0; i < size; i++)
		snprintf(escaped + 3 * i, 4, "%%%02x", (uint8_t)file->path[i]);
	AUTO_FREE char *uri = must_format("file:%s?immutable=1", escaped);
	return connect_to(file, uri, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI);
}

/* All zero if there is no such file. */
static struct stat look_at(const struct state_file *file, int part) {
	AUTO_FREE char *path = must_format("%s%s", file->path, suffixes[part]);
	struct stat found;
	return stat(path, &found) == 0 ? found : (struct stat){ 0 };
}

static void note_parts(struct state_file *file) {
	for (int part = 0; part < PART_COUNT; part++)
		file->parts[part] = look_at(file, part);
}

static bool holds_the_lock(const struct state_file *file) {
	struct stat locked, found;
	return fstat(file->lock_fd, &locked) == 0 && stat(file->folder, &found) == 0 &&
	       is_same_file(&locked, &found);
}

static bool parts_are_as_noted(const struct state_file *file) {
	for (int part = 0; part < PART_COUNT; part++) {
		const struct stat found = look_at(file, part), *noted = &file->parts[part];
		if (!is_same_file(&found, noted))
			return false;
		/* Readers write to the index. */
		if (part != PART_INDEX &&
		    (found.st_size != noted->st_size || found.st_mtim.tv_sec != noted->st_mtim.tv_sec ||
		     found.st_mtim.tv_nsec != noted->st_mtim.tv_nsec))
			return false;
	}
	return holds_the_lock(file);
}

/* Only a writer migrates: a reader holds no lock, so an earlier egwd may still be running. */
static char *connect_writer(struct state_file *file) {
	long format = 0;
	char *fault = connect_to(file, file->path, SQLITE_OPEN_READWRITE) ? verify(file, &format)
	                                                                  : describe_fault(file);
	if (fault)
		return fault;
	if (!run(file, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; BEGIN IMMEDIATE") ||
	    (format < SCHEMA_VERSION && !schema_migrate(file->db)) || !run(file, "COMMIT") ||
	    !prepare_statements(file))
		return describe_fault(file);
	note_parts(file);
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

char *state_file_read(struct state_file *file, const char *sql, const char *name, row_reader *take,
                      void *context) {
	sqlite3_stmt *statement;
	if (sqlite3_prepare_v2(file->db, sql, -1, &statement, NULL) != SQLITE_OK)
		return describe_fault(file);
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
		fault = damaged(file, "a row makes no sense");
	else if (step != SQLITE_DONE)
		fault = describe_fault(file);
	sqlite3_finalize(statement);
	return fault;
}

static bool write_row(struct state_file *file, const struct packed_row *row) {
	sqlite3_stmt *statement = (row->is_deletion ? file->deletes : file->puts)[row->table];
	row_bind(row, statement);
	bool written = sqlite3_step(statement) == SQLITE_DONE;
	sqlite3_reset(statement);
	return written;
}

/* Ends the open transaction. */
static bool write_batch(struct state_file *file, struct batch *batch) {
	const struct packed_row *row;
	STAILQ_FOREACH(row, batch, link)
		if (!write_row(file, row))
			return false;
	return schema_seal(file->db) && run(file, "COMMIT");
}

struct draft {
	struct state_file file;
	char *fault;
};

static bool copy_evidence(json_t *row, void *context) {
	struct draft *draft = context;
	AUTO_FREE struct packed_row *packed = row_pack(TABLE_EVIDENCE, row);
	if (write_row(&draft->file, packed))
		return true;
	draft->fault = describe_fault(&draft->file);
	return false;
}

/* Evidence is the one thing that the daemon does not remember, so it comes from the old file if it can. */
static char *write_draft(struct state_file *file, struct batch *batch, const char *path) {
	struct draft draft = { .file = { .folder = file->folder, .path = file->path } };
	unlink(path);
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return unwritable(file, strerror(errno));
	close(fd);
	bool made = connect_to(&draft.file, path, SQLITE_OPEN_READWRITE) &&
	            run(&draft.file, "PRAGMA journal_mode = MEMORY; PRAGMA temp_store = MEMORY; BEGIN") &&
	            schema_create(draft.file.db) && prepare_statements(&draft.file);
	if (made && file->db)
		free(state_file_read(file, "SELECT * FROM evidence ORDER BY rowid", NULL, copy_evidence,
		                     &draft));
	if (!draft.fault && !(made && write_batch(&draft.file, batch)))
		draft.fault = describe_fault(&draft.file);
	disconnect(&draft.file);
	return draft.fault;
}

/* Returns 0, or -1 with errno set. */
static int install(const struct state_file *file, const char *draft) {
	struct stat owner, found = look_at(file, PART_MAIN);
	/* Root may come first, but the daemon's user owns the folder. */
	if (fstat(file->lock_fd, &owner) < 0 ||
	    (geteuid() == 0 && owner.st_uid != 0 && lchown(draft, owner.st_uid, owner.st_gid) < 0 &&
	     errno != EPERM))
		return -1;
	AUTO_FREE char *aside = must_format("%s.replaced", file->path);
	if (found.st_ino && !is_same_file(&found, &file->parts[PART_MAIN]) && rename(file->path, aside) < 0)
		return -1;
	for (int part = PART_LOG; part < PART_COUNT; part++) {
		AUTO_FREE char *left_behind = must_format("%s%s", file->path, suffixes[part]);
		unlink(left_behind);
	}
	return rename(draft, file->path) < 0 ? -1 : fsync(file->lock_fd);
}

/* With the batch in it, and under another name first, so that a half-made state.db can only mean damage. */
static char *create(struct state_file *file, struct batch *batch) {
	AUTO_FREE char *draft = must_format("%s.new", file->path);
	char *fault = write_draft(file, batch, draft);
	if (!fault) {
		disconnect(file);
		fault = install(file, draft) < 0 ? unwritable(file, strerror(errno)) : connect_writer(file);
	}
	unlink(draft);
	return fault;
}

char *state_file_rewrite(struct state_file *file, struct batch *batch) {
	if (!holds_the_lock(file)) {
		AUTO_FD int fd = store_lock(file->folder, 0);
		if (fd < 0)
			return unwritable(file,
			                  fd == -EWOULDBLOCK ? "another egwd is using it" : strerror(-fd));
		dup3(fd, file->lock_fd, O_CLOEXEC);
	}
	char *fault = create(file, batch);
	if (!fault) {
		batch_clear(batch);
		file->lost = false;
	}
	return fault;
}

/* SQLite would go on writing to a file that was removed, and say nothing. */
char *state_file_update(struct state_file *file, struct batch *batch) {
	if (!parts_are_as_noted(file)) {
		file->lost = true;
		return NULL;
	}
	if (STAILQ_EMPTY(batch))
		return NULL;
	uint64_t digest = file->digest;
	char *fault = NULL;
	if (run(file, "BEGIN IMMEDIATE") && write_batch(file, batch)) {
		batch_clear(batch);
	} else {
		if (sqlite3_errcode(file->db) == SQLITE_CORRUPT)
			file->lost = true;
		fault = describe_fault(file);
		run(file, "ROLLBACK");
		file->digest = digest;
	}
	/* After a failure too: a log that starts over needs no new room. */
	if (file->settle || fault)
		run(file, "PRAGMA wal_checkpoint(PASSIVE)");
	file->settle &= fault != NULL;
	struct stat before[PART_COUNT];
	memcpy(before, file->parts, sizeof before);
	note_parts(file);
	for (int part = 0; part < PART_COUNT; part++)
		if (!is_same_file(&before[part], &file->parts[part])) {
			file->parts[part] = before[part];
			file->lost = true;
		}
	return fault;
}

bool state_file_is_absent(const struct state_file *file) {
	return access(file->path, F_OK) < 0 && errno == ENOENT;
}

char *state_file_open_writer(struct state_file *file) {
	return state_file_is_absent(file) ? create(file, &(struct batch){ 0 }) : connect_writer(file);
}

char *state_file_open_reader(struct state_file *file) {
	return connect_reader(file) ? verify(file, &(long){ 0 }) : describe_fault(file);
}

void state_file_open_unchecked(struct state_file *file) {
	connect_reader(file);
}

void state_file_init(struct state_file *file, const char *state_dir, int lock_fd) {
	*file = (struct state_file){ .folder = must_copy(state_dir),
		                     .path = must_format("%s/state.db", state_dir),
		                     .lock_fd = lock_fd };
}

void state_file_free(struct state_file *file) {
	disconnect(file);
	free(file->folder);
	free(file->path);
}
