/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * STATE_DIR/state.db. Rows are JSON arrays whose first item is the key. A thread commits them, a batch at a
 * time, and a batch that fails goes again at the head of the next.
 */
#pragma once

#include "base/json.h"

enum table {
	TABLE_SANDBOXES,
	TABLE_METERS,
	TABLE_BINDINGS,
	TABLE_FLOWS,
	TABLE_HOST_STATS,
	TABLE_FACTS,
	TABLE_ATTACHMENTS,
	TABLE_EVIDENCE,
	TABLE_COUNT
};

#define EVIDENCE_PER_NAME 8
#define EVIDENCE_IN_ALL 1000
/* After a name, for the policy that OpenShell had when that sandbox was quarantined. */
#define EVIDENCE_OF_LIVE_POLICY "/live_policy"

/* Keeps other writers out for as long as the result stays open. -EWOULDBLOCK if one stays there. */
int store_lock(const char *state_dir, uint64_t wait_ms);

/*
 * These two give NULL on failure, with `fault` set to a cause and remedy that the caller frees. A writer
 * creates or migrates the store. If the folder is replaced, `lock_fd` comes to lock the new one. For a
 * reader, a store that does not exist is NULL with no fault.
 */
struct store *store_open_writer(const char *state_dir, int lock_fd, char **fault);
struct store *store_open_reader(const char *state_dir, char **fault);
/* For reading what is left of a store that may be damaged or absent. */
struct store *store_open_unchecked(const char *state_dir);
/* From now on every commit fails with this, and leaves the files alone. */
void store_refuse_writes(struct store *store, const char *fault);
void store_close(struct store *store);

/* Only while no commit runs. `take` returns false for a row that makes no sense. Returns a fault, or NULL. */
typedef bool row_reader(json_t *row, void *context);
char *store_read(struct store *store, enum table table, row_reader *take, void *context);
/* The same, for the evidence about one name, newest first. */
char *store_read_evidence(struct store *store, const char *name, row_reader *take, void *context);

/* These take the reference. */
void store_put(struct store *store, enum table table, json_t *row);
void store_delete(struct store *store, enum table table, json_t *key);

/* `settle` also moves the batch out of SQLite's log, damage to which would go unnoticed. */
void store_commit(struct store *store, bool settle);
bool store_is_busy(const struct store *store);
/* Readable once the commit has ended. */
int store_fd(const struct store *store);
/* Waits for that. Returns a fault, or NULL. */
char *store_finish(struct store *store);

/* These two only while no commit runs. This begins an empty one once a second, which checks the files. */
void store_look(struct store *store, uint64_t now_ms);
/*
 * Whether the commit that has just ended found the files removed, replaced or changed, and so counts for
 * nothing. The caller must then put every row again, except facts and evidence. The next commit writes a new
 * file.
 */
bool store_start_over(struct store *store);
