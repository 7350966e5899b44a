/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The format of state.db. SQLite checks the structure of a file, but not its values. So the table `digest`
 * holds the XOR of a hash of every row and of the schema, and each transaction brings it up to date.
 *
 * What returns a bool has left the cause of a failure in the connection.
 */
#pragma once

#include "store/store.h"

#include <sqlite3.h>

#define SCHEMA_VERSION 2
#define SCHEMA_APPLICATION_ID 1701279588 /* "egwd" */

const char *schema_table_name(enum table table);
/* The statement that puts one row. The caller frees it. */
char *schema_put_sql(enum table table);

/* Comes before all that follow. They keep the running digest in `digest`, which must outlive `db`. */
bool schema_bind(sqlite3 *db, uint64_t *digest);

/* These need a transaction. Each sets the running digest from what the file then holds. */
bool schema_create(sqlite3 *db);
bool schema_migrate(sqlite3 *db); /* from format 1 */
bool schema_check(sqlite3 *db, bool *sound);

/* From now on the running digest follows this connection's writes, and old evidence makes way for new. */
bool schema_follow_writes(sqlite3 *db);
/* Stores the running digest. Call it before each COMMIT. */
bool schema_seal(sqlite3 *db);
