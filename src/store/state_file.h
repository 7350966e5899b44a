/* SPDX-License-Identifier: GPL-2.0-or-later */
/* state.db on the disk: opens, checks, reads and writes it. What gives a `char *` gives a fault, or NULL. */
#pragma once

#include "store/batch.h"
#include "store/schema.h"

#include <sys/stat.h>

/* state.db, SQLite's log, and the log's index. */
enum { PART_MAIN, PART_LOG, PART_INDEX, PART_COUNT };

struct state_file {
	char *folder, *path;
	int lock_fd; /* the caller's */
	sqlite3 *db;
	sqlite3_stmt *puts[TABLE_COUNT], *deletes[TABLE_COUNT];
	uint64_t digest;
	struct stat parts[PART_COUNT]; /* as the last commit left them */
	bool lost;                     /* they have been removed or changed since */
	bool settle;                   /* the next update is to empty the log */
};

void state_file_init(struct state_file *file, const char *state_dir, int lock_fd);
void state_file_free(struct state_file *file);
bool state_file_is_absent(const struct state_file *file);
/* Creates or migrates it if need be. */
char *state_file_open_writer(struct state_file *file);
char *state_file_open_reader(struct state_file *file);
void state_file_open_unchecked(struct state_file *file);

/* `name` is the query's parameter, or NULL. */
char *state_file_read(struct state_file *file, const char *sql, const char *name, row_reader *take,
                      void *context);
/* These two empty the batch once it is on the disk. */
char *state_file_update(struct state_file *file, struct batch *batch);
/* Makes a new file, of the batch and the old evidence. */
char *state_file_rewrite(struct state_file *file, struct batch *batch);
