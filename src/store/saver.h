/* SPDX-License-Identifier: GPL-2.0-or-later */
/* When the judge's records go to the store, and how they come back. */
#pragma once

#include "judge/state.h"
#include "store/store.h"

struct saver {
	struct state *state;
	struct store *store;
	int lock_fd;
	json_t *attachments; /* the attach requests in force, by name */
	json_t *edited;      /* if set, it gets the name of each of those that changes */
	json_t *facts;       /* by key, as the store has them */
	int64_t last_row;
	uint64_t begun, committing; /* commits are numbered */
	uint64_t begun_ms, errors;
	bool urgent, unsaved;
	size_t steps;     /* in which the next commit's rows have been gathered so far */
	uint64_t *meters; /* the ids in the running commit */
	size_t meter_count;
	char *fault; /* while commits fail */
};

void saver_init(struct saver *saver, struct state *state);
void saver_free(struct saver *saver);
/* Takes the lock, unless it has it, and opens the store. These two return a fault to free, or NULL. */
char *saver_open(struct saver *saver, const char *folder);
/* Reads all that it can. */
char *saver_load(struct saver *saver);

/* Both take the reference. NULL deletes it. */
void saver_set_fact(struct saver *saver, const char *key, json_t *value);
void saver_set_attachment(struct saver *saver, const char *name, json_t *request);
/* Like saver_set_fact(), but writes nothing if the fact is equal already. Not for one edited in place. */
void saver_update_fact(struct saver *saver, const char *key, json_t *value);

/*
 * Begins a commit if one is due. Call it whenever the loop is about to sleep. Returns true if it has more
 * rows to gather first.
 */
bool saver_tick(struct saver *saver, bool commands_wait);
/* Makes one due at once. Returns the number of the first commit that will hold the present records. */
uint64_t saver_hurry(struct saver *saver);
void saver_begin(struct saver *saver);
/*
 * Waits for the commit to end; store_fd() says when it has. `fault` then tells how it went. Returns false if
 * the files had been removed or changed: another commit is then writing everything again.
 */
bool saver_finish(struct saver *saver);
