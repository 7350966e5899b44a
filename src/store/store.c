/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "store/store.h"

#include "base/thread.h"
#include "store/state_file.h"

#include <stdlib.h>
#include <sys/eventfd.h>

struct store {
	struct state_file file;
	bool rewriting; /* the file is lost, and the batch has every row */
	uint64_t looked_ms;
	bool busy;
	struct batch pending, batch; /* the second is the thread's */
	json_t *facts;               /* a copy of their rows, by key */
	char *fault, *refusal;
	int done_fd;
	pthread_t thread;
};

char *store_read(struct store *store, enum table table, row_reader *take, void *context) {
	AUTO_FREE char *sql = must_format("SELECT * FROM %s ORDER BY rowid", schema_table_name(table));
	return state_file_read(&store->file, sql, NULL, take, context);
}

char *store_read_evidence(struct store *store, const char *name, row_reader *take, void *context) {
	return state_file_read(&store->file, "SELECT * FROM evidence WHERE name = ? ORDER BY key DESC", name,
	                       take, context);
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
	struct packed_row *packed = row_pack(table, must(row));
	STAILQ_INSERT_TAIL(&store->pending, packed, link);
	json_decref(row);
}

void store_delete(struct store *store, enum table table, json_t *key) {
	store_put(store, table, key);
}

static void *commit(void *argument) {
	struct store *store = argument;
	if (store->refusal)
		store->fault = must_copy(store->refusal);
	else
		store->fault = store->rewriting ? state_file_rewrite(&store->file, &store->batch)
		                                : state_file_update(&store->file, &store->batch);
	store->rewriting &= store->file.lost;
	eventfd_write(store->done_fd, 1);
	return NULL;
}

void store_commit(struct store *store, bool settle) {
	STAILQ_CONCAT(&store->batch, &store->pending);
	store->busy = true;
	store->file.settle |= settle;
	store->thread = thread_start(commit, store);
}

bool store_is_busy(const struct store *store) {
	return store->busy;
}

int store_fd(const struct store *store) {
	return store->done_fd;
}

char *store_finish(struct store *store) {
	eventfd_t count;
	pthread_join(store->thread, NULL);
	eventfd_read(store->done_fd, &count);
	STAILQ_CONCAT(&store->batch, &store->pending);
	STAILQ_CONCAT(&store->pending, &store->batch);
	store->busy = false;
	char *fault = store->fault;
	store->fault = NULL;
	return fault;
}

void store_look(struct store *store, uint64_t now_ms) {
	if (now_ms < store->looked_ms + SECOND_MS || !STAILQ_EMPTY(&store->pending))
		return;
	store->looked_ms = now_ms;
	store_commit(store, false);
}

bool store_start_over(struct store *store) {
	if (!store->file.lost || store->rewriting)
		return false;
	store->rewriting = true;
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
	*store = (struct store){ .facts = must(json_object()), .done_fd = eventfd(0, EFD_CLOEXEC) };
	STAILQ_INIT(&store->pending);
	STAILQ_INIT(&store->batch);
	state_file_init(&store->file, state_dir, lock_fd);
	return store;
}

struct store *store_open_writer(const char *state_dir, int lock_fd, char **fault) {
	struct store *store = store_new(state_dir, lock_fd);
	*fault = state_file_open_writer(&store->file);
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
	if (!state_file_is_absent(&store->file)) {
		*fault = state_file_open_reader(&store->file);
		if (!*fault)
			return store;
	}
	store_close(store);
	return NULL;
}

struct store *store_open_unchecked(const char *state_dir) {
	struct store *store = store_new(state_dir, -1);
	state_file_open_unchecked(&store->file);
	return store;
}

void store_close(struct store *store) {
	if (!store)
		return;
	if (store_is_busy(store))
		free(store_finish(store));
	state_file_free(&store->file);
	release_fd(&store->done_fd);
	batch_clear(&store->pending);
	json_decref(store->facts);
	free(store->refusal);
	free(store);
}
