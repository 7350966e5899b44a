/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "store/schema.h"

#include <endian.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

/* Times that end in _ms are on the ledger's clock. In rows from format 1, a newer column is NULL. */
static const struct {
	const char *name, *columns;
} tables[TABLE_COUNT] = {
	[TABLE_SANDBOXES] = { "sandboxes",
	                      "key INTEGER PRIMARY KEY, name, absent_since_ms, containment, losses, pooled, "
	                      "busy, idle_losses, pooled_flow_control, pooled_overhead, grants, in_group" },
	[TABLE_METERS] = { "meters", "key INTEGER PRIMARY KEY, sandbox, host, counted, lease_open, spent, "
	                             "lost, of_requests, packets, flow_control, overhead, name, digest, "
	                             "mixed, pools, granted" },
	[TABLE_BINDINGS] = { "bindings", "key INTEGER PRIMARY KEY, sandbox, name, address, expires_ms" },
	[TABLE_FLOWS] = { "flows", "key INTEGER PRIMARY KEY, sandbox, host, source, source_port, address, "
	                           "port, named, judged_end, proxied" },
	[TABLE_HOST_STATS] = { "tallies", "key INTEGER PRIMARY KEY, sandbox, host, address, connections, "
	                                  "bytes_out, bytes_in" },
	[TABLE_FACTS] = { "facts", "key PRIMARY KEY, value" },
	[TABLE_ATTACHMENTS] = { "attachments", "key PRIMARY KEY, request" },
	[TABLE_EVIDENCE] = { "evidence", "key INTEGER PRIMARY KEY, name, document" },
};

const char *schema_table_name(enum table table) {
	return tables[table].name;
}

/* "new.key, new.value", for the prefix "new.". */
static char *column_list(enum table table, const char *prefix) {
	char *list = NULL;
	size_t size;
	FILE *out = must(open_memstream(&list, &size));
	AUTO_FREE char *columns = must_copy(tables[table].columns);
	const char *comma = "";
	for (char *rest = columns, *column; (column = strsep(&rest, ",")); comma = ", ") {
		char *name = strtok_r(column, " ", &column);
		fprintf(out, "%s%s%s", comma, prefix, (char *)must(name));
	}
	fclose(out);
	return must(list);
}

char *schema_put_sql(enum table table) {
	AUTO_FREE char *parameters = column_list(table, ":");
	return must_format("REPLACE INTO %s VALUES (%s)", tables[table].name, parameters);
}

static bool PRINTF(2, 3) execute(sqlite3 *db, const char *format, ...) {
	FORMAT_ARGUMENTS(sql, format);
	return sqlite3_exec(db, sql, NULL, NULL, NULL) == SQLITE_OK;
}

/* "TYPE NUMBER ", where the number is an integer's value, or the length of the bytes that follow. */
static void hash_value(crypto_generichash_state *state, sqlite3_value *value) {
	int type = sqlite3_value_type(value);
	const uint8_t *bytes = type == SQLITE_INTEGER ? NULL : sqlite3_value_blob(value);
	int64_t number = type == SQLITE_INTEGER ? sqlite3_value_int64(value) : sqlite3_value_bytes(value);
	char head[32];
	int size = snprintf(head, sizeof head, "%d %" PRId64 " ", type, number);
	crypto_generichash_update(state, (const uint8_t *)head, (size_t)size);
	if (bytes)
		crypto_generichash_update(state, bytes, (size_t)number);
}

/* digest_toggle(table, column...) adds a row to the running digest, or takes it out again. */
static void digest_toggle(sqlite3_context *context, int count, sqlite3_value **values) {
	uint64_t *digest = sqlite3_user_data(context), hash[2];
	crypto_generichash_state state;
	crypto_generichash_init(&state, NULL, 0, sizeof hash);
	for (int i = 0; i < count; i++)
		hash_value(&state, values[i]);
	crypto_generichash_final(&state, (uint8_t *)hash, sizeof hash);
	*digest ^= be64toh(hash[0]);
}

/* running_digest() reads it, and running_digest(value) sets it. */
static void running_digest(sqlite3_context *context, int count, sqlite3_value **values) {
	uint64_t *digest = sqlite3_user_data(context);
	if (count)
		*digest = (uint64_t)sqlite3_value_int64(values[0]);
	sqlite3_result_int64(context, (int64_t)*digest);
}

bool schema_bind(sqlite3 *db, uint64_t *digest) {
	const int flags = SQLITE_UTF8 | SQLITE_DIRECTONLY; /* a trigger in the file cannot call them */
	return sodium_init() >= 0 &&
	       !sqlite3_create_function(db, "digest_toggle", -1, flags, digest, digest_toggle, NULL, NULL) &&
	       !sqlite3_create_function(db, "running_digest", -1, flags, digest, running_digest, NULL, NULL);
}

static bool digest_all(sqlite3 *db) {
	bool read = execute(db, "SELECT running_digest(0); SELECT digest_toggle('schema', sql) FROM "
	                        "sqlite_schema WHERE name NOT GLOB 'sqlite_*'");
	for (enum table table = 0; read && table < TABLE_COUNT; table++) {
		AUTO_FREE char *columns = column_list(table, "");
		read = execute(db, "SELECT digest_toggle('%s', %s) FROM %s", tables[table].name, columns,
		               tables[table].name);
	}
	return read;
}

bool schema_seal(sqlite3 *db) {
	return execute(db, "UPDATE digest SET value = running_digest()");
}

static int keep_text(void *out, int count, char **values, char **names) {
	char **text = out;
	(void)names;
	if (count && values[0] && !*text)
		*text = must_copy(values[0]);
	return 0;
}

bool schema_check(sqlite3 *db, bool *sound) {
	AUTO_FREE char *match = NULL;
	bool read = digest_all(db) && sqlite3_exec(db, "SELECT 1 FROM digest WHERE value = running_digest()",
	                                           keep_text, &match, NULL) == SQLITE_OK;
	*sound = match;
	return read;
}

static bool create_table(sqlite3 *db, enum table table) {
	return execute(db, "CREATE TABLE %s (%s)", tables[table].name, tables[table].columns);
}

static bool create_rest(sqlite3 *db) {
	return execute(db,
	               "CREATE INDEX evidence_by_name ON evidence (name);"
	               "CREATE TABLE digest (value); INSERT INTO digest VALUES (0);"
	               "PRAGMA application_id = %d; PRAGMA user_version = %d",
	               SCHEMA_APPLICATION_ID, SCHEMA_VERSION) &&
	       digest_all(db) && schema_seal(db);
}

bool schema_create(sqlite3 *db) {
	for (enum table table = 0; table < TABLE_COUNT; table++)
		if (!create_table(db, table))
			return false;
	return create_rest(db);
}

/* Dropping the old table takes its index and its trigger along. */
static bool migrate_table(sqlite3 *db, enum table table) {
	static const char names[] =
		"SELECT group_concat(format('\"%w\"', name)) FROM pragma_table_info('earlier')";
	AUTO_FREE char *columns = NULL;
	return execute(db, "ALTER TABLE %s RENAME TO earlier", tables[table].name) &&
	       create_table(db, table) && sqlite3_exec(db, names, keep_text, &columns, NULL) == SQLITE_OK &&
	       execute(db, "INSERT INTO %s (%s) SELECT * FROM earlier ORDER BY rowid; DROP TABLE earlier",
	               tables[table].name, columns ? columns : "");
}

bool schema_migrate(sqlite3 *db) {
	for (enum table table = 0; table < TABLE_COUNT; table++)
		if (!migrate_table(db, table))
			return false;
	return create_rest(db);
}

static bool follow(sqlite3 *db, enum table table, const char *change, const char *row) {
	const char *name = tables[table].name;
	AUTO_FREE char *columns = column_list(table, row);
	return execute(db,
	               "CREATE TEMP TRIGGER %s_%s AFTER %s ON %s BEGIN SELECT digest_toggle('%s', %s); END",
	               name, change, change, name, name, columns);
}

bool schema_follow_writes(sqlite3 *db) {
	/* Without recursive triggers, the row that REPLACE removes would stay in the digest. */
	bool made = execute(db,
	                    "PRAGMA recursive_triggers = ON;"
	                    "CREATE TEMP TRIGGER evidence_is_bounded AFTER INSERT ON evidence BEGIN"
	                    " DELETE FROM evidence WHERE key IN (SELECT key FROM evidence"
	                    "  WHERE name = new.name ORDER BY key DESC LIMIT -1 OFFSET %d);"
	                    " DELETE FROM evidence WHERE key IN (SELECT key FROM evidence"
	                    "  ORDER BY key LIMIT max(0, (SELECT count(*) FROM evidence) - %d)); END",
	                    EVIDENCE_PER_NAME, EVIDENCE_IN_ALL);
	for (enum table table = 0; table < TABLE_COUNT; table++)
		made = made && follow(db, table, "insert", "new.") && follow(db, table, "delete", "old.");
	return made;
}
