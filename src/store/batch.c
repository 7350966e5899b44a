/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A column is a byte with SQLite's type, and then a number, or a text and its NUL, or nothing. */
#include "store/batch.h"

#include <stdlib.h>
#include <string.h>

static struct packed_row *add_column(struct packed_row *row, char type, const void *bytes, size_t size) {
	row = must(realloc(row, sizeof *row + row->size + 1 + size));
	row->columns[row->size] = type;
	memcpy(row->columns + row->size + 1, bytes, size);
	row->size += 1 + size;
	return row;
}

static struct packed_row *add_value(struct packed_row *row, const json_t *value) {
	const char *text = json_string_value(value);
	if (json_is_integer(value))
		return add_column(row, SQLITE_INTEGER, &(int64_t){ json_integer_value(value) },
		                  sizeof(int64_t));
	if (json_is_null(value))
		return add_column(row, SQLITE_NULL, "", 0);
	if (text)
		return add_column(row, SQLITE_TEXT, text, strlen(text) + 1);
	AUTO_FREE char *blob = json_printable(value);
	return add_column(row, SQLITE_BLOB, blob, strlen(blob) + 1);
}

struct packed_row *row_pack(enum table table, const json_t *row) {
	struct packed_row *packed = must_alloc(sizeof *packed);
	packed->table = table;
	packed->is_deletion = !json_is_array(row);
	if (packed->is_deletion)
		return add_value(packed, row);
	for (size_t i = 0; i < json_array_size(row); i++)
		packed = add_value(packed, json_array_get(row, i));
	return packed;
}

/* Returns the size of what follows the type. */
static size_t bind_column(sqlite3_stmt *statement, int at, const char *column) {
	const char *value = column + 1;
	int64_t number;
	switch (*column) {
	case SQLITE_INTEGER:
		memcpy(&number, value, sizeof number);
		sqlite3_bind_int64(statement, at, number);
		return sizeof number;
	case SQLITE_TEXT:
		sqlite3_bind_text(statement, at, value, -1, SQLITE_STATIC);
		return strlen(value) + 1;
	case SQLITE_BLOB:
		sqlite3_bind_blob64(statement, at, value, strlen(value), SQLITE_STATIC);
		return strlen(value) + 1;
	default:
		sqlite3_bind_null(statement, at);
		return 0;
	}
}

void row_bind(const struct packed_row *row, sqlite3_stmt *statement) {
	int at = 1;
	for (size_t offset = 0; offset < row->size; at++)
		offset += 1 + bind_column(statement, at, row->columns + offset);
}

void batch_clear(struct batch *batch) {
	for (struct packed_row *row = STAILQ_FIRST(batch), *next; row; row = next) {
		next = STAILQ_NEXT(row, link);
		free(row);
	}
	STAILQ_INIT(batch);
}
