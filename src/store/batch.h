/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Rows that wait for a commit, each packed into one allocation. As JSON they would be hundreds, and freeing a
 * large batch of those holds up the next malloc() on the packet thread.
 */
#pragma once

#include "store/store.h"

#include <sqlite3.h>
#include <sys/queue.h>

struct packed_row {
	STAILQ_ENTRY(packed_row) link;
	enum table table;
	bool is_deletion; /* then it has only the key */
	size_t size;
	char columns[];
};

STAILQ_HEAD(batch, packed_row);

/* From an array, or from the key of a row to delete. The caller frees it. */
struct packed_row *row_pack(enum table table, const json_t *row);
/* The row must outlive the statement's next step. */
void row_bind(const struct packed_row *row, sqlite3_stmt *statement);
void batch_clear(struct batch *batch);
