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
	TABLE_TALLIES,
	TABLE_FACTS,
	TABLE_ATTACHMENTS,
	TABLE_EVIDENCE,
	TABLE_COUNT
};

#define EVIDENCE_PER_NAME 8
#define EVIDENCE_IN_ALL 1000
/* After a name, for the policy that OpenShell had when that sandbox was quarantined. */
#define EVIDENCE_OF_LIVE_POLICY "/live_policy"

/* Keeps other writers out for as long as the result stays open. -EWOULDBLOCK if one is there. */
int store_lock(const char *state_dir);

/*
 * NULL on failure, with `fault` set to a cause and remedy that the caller frees. A writer holds the lock,
 * and creates or migrates the store. For a reader, a store that does not exist is NULL with no fault.
 */
struct store *store_open(const char *state_dir, bool writer, char **fault);
/* For reading what is left of a store that may be damaged. NULL if there is none. */
struct store *store_open_unchecked(const char *state_dir);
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
