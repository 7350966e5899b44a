/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "store/saver.h"

#include "judge/bindings.h"
#include "judge/flows.h"
#include "judge/host_stats.h"
#include "store/rows.h"

#include <errno.h>
#include <systemd/sd-id128.h>

#define COMMIT_EVERY_MS 50
#define ROWS_AT_ONCE 64
#define RETRY_EVERY_MS SECOND_MS
#define CLOCK_EVERY_MS (10 * SECOND_MS) /* time that is not saved does not count after a power cut */
#define AWAIT_LOCK_MS (5 * SECOND_MS)   /* a command that works without the daemon may hold it */

void saver_init(struct saver *saver, struct state *state) {
	*saver = (struct saver){ state, .lock_fd = -1, .attachments = must(json_object()),
		                 .facts = must(json_object()) };
}

void saver_free(struct saver *saver) {
	store_close(saver->store);
	release_fd(&saver->lock_fd);
	json_decref(saver->attachments);
	json_decref(saver->edited);
	json_decref(saver->facts);
	free(saver->meters);
	free(saver->fault);
}

char *saver_open(struct saver *saver, const char *folder) {
	char *fault = NULL;
	if (saver->lock_fd == -1)
		saver->lock_fd = store_lock(folder, AWAIT_LOCK_MS);
	if (saver->lock_fd == -EWOULDBLOCK)
		return must_format(
			"another egwd is already running with %s\n  fix: stop it first, or use `egwd reload`",
			folder);
	if (saver->lock_fd < 0)
		return must_format("%s: %s\n  fix: set state_dir to a folder that this user may write",
		                   folder, strerror(-saver->lock_fd));
	saver->store = store_open_writer(folder, saver->lock_fd, &fault);
	return fault;
}

static struct words boot_id(void) {
	struct words text = { "" };
	sd_id128_t id;
	if (sd_id128_get_boot(&id) == 0)
		sd_id128_to_uuid_string(id, text.text);
	return text;
}

static bool collect_pair(json_t *row, void *object) {
	return json_object_set(object, json_string_value(json_array_get(row, 0)), json_array_get(row, 1)) ==
	       0;
}

/*
 * The ledger's clock runs with CLOCK_BOOTTIME, and after a reboot goes on from where it was last saved. The
 * wall clock plays no part, so setting it refills nothing.
 */
static void read_facts(struct saver *saver, const json_t *run) {
	struct run_facts *facts = &saver->state->run;
	uint64_t saved_ms = get_number(run, "clock_ms");
	facts->clock_offset_ms = get_number(run, "clock_offset_ms");
	facts->rebooted = strcmp(get_text(run, "boot_id"), boot_id().text) != 0 ||
	                  boot_clock_ms() + facts->clock_offset_ms < saved_ms;
	if (facts->rebooted)
		facts->clock_offset_ms = saved_ms;
	facts->leases_known = !run || json_is_true(json_object_get(run, "leases_known"));
	text_copy(facts->epoch_counter.text, sizeof facts->epoch_counter.text, get_text(run, "witness"));
	saver->state->now_ms = boot_clock_ms() + facts->clock_offset_ms;
}

char *saver_load(struct saver *saver) {
	char *fault = store_read(saver->store, TABLE_FACTS, collect_pair, saver->facts);
	read_facts(saver, json_object_get(saver->facts, "run"));
	for (enum record_kind kind = 0; !fault && kind < RECORD_KINDS; kind++)
		fault = store_read(saver->store, (enum table)kind, row_loaders[kind], saver);
	/* After a fault too, so that an attached sandbox can still be quarantined. */
	char *later = store_read(saver->store, TABLE_ATTACHMENTS, collect_pair, saver->attachments);
	if (fault)
		free(later);
	return fault ?: later;
}

static void set_pair(struct saver *saver, enum table table, json_t *pairs, const char *key, json_t *value) {
	if (value) {
		store_put(saver->store, table, json_pack("[sO]", key, value));
		json_object_set_new(pairs, key, value);
	} else if (json_object_get(pairs, key)) {
		store_delete(saver->store, table, json_string(key));
		json_object_del(pairs, key);
	}
	saver->unsaved = true;
}

void saver_set_fact(struct saver *saver, const char *key, json_t *value) {
	set_pair(saver, TABLE_FACTS, saver->facts, key, value);
}

void saver_update_fact(struct saver *saver, const char *key, json_t *value) {
	json_t *old = json_object_get(saver->facts, key);
	if (value == old || json_equal(value, old))
		json_decref(value);
	else
		saver_set_fact(saver, key, value);
}

void saver_set_attachment(struct saver *saver, const char *name, json_t *request) {
	if (saver->edited)
		json_object_set_new(saver->edited, name, json_true());
	set_pair(saver, TABLE_ATTACHMENTS, saver->attachments, name, request);
}

/* A record that changes again is put again, later in the same transaction. */
static void collect_rows(struct saver *saver, size_t most) {
	struct state *state = saver->state;
	EACH(dropped, state->dropped, state->dropped_count)
		store_delete(saver->store, (enum table)dropped->kind, json_integer(dropped->row));
	state->dropped_count = 0;
	TAILQ_EACH_SAFE(record, &state->changed, link) {
		if (!most--)
			return;
		/* Or damage to SQLite's log would give spending back. */
		saver->state->checkpoint_due |=
			record->kind == RECORD_METER || record->kind == RECORD_SANDBOX;
		row_save(saver, record);
		if (record->kind == RECORD_METER) {
			struct meter *meter = (struct meter *)record;
			ledger_saving(meter);
			*APPEND(saver->meters, saver->meter_count) = meter->id;
		}
	}
}

static void collect(struct saver *saver) {
	struct state *state = saver->state;
	const struct run_facts *facts = &saver->state->run;
	collect_rows(saver, SIZE_MAX);
	store_put(saver->store, TABLE_FACTS,
	          json_pack("[s{sIsIsssssb}]", "run", "clock_ms", (json_int_t)state->now_ms,
	                    "clock_offset_ms", (json_int_t)facts->clock_offset_ms, "boot_id", boot_id().text,
	                    "witness", facts->epoch_counter.text, "leases_known", facts->leases_known));
	saver->committing = ++saver->begun;
	saver->unsaved = state->save_due = false;
}

void saver_begin(struct saver *saver) {
	/* While commits fail, only the failed one is tried again; the rest waits in the state, which is
	 * bounded. */
	if (!saver->fault)
		collect(saver);
	store_commit(saver->store, saver->state->checkpoint_due);
	saver->urgent = saver->state->checkpoint_due = false;
	saver->steps = 0;
	saver->begun_ms = saver->state->now_ms;
}

/*
 * Returns whether another step is to come before the commit. The steps slowly grow, so that the end comes
 * however fast rows change.
 */
static bool gather_some(struct saver *saver) {
	collect_rows(saver, ROWS_AT_ONCE + saver->steps++ / 2);
	return saver->state->changed_count;
}

bool saver_tick(struct saver *saver, bool commands_wait) {
	const struct state *state = saver->state;
	bool changed = saver->unsaved || state->dropped_count || !TAILQ_EMPTY(&state->changed);
	uint64_t every_ms = changed ? COMMIT_EVERY_MS : CLOCK_EVERY_MS;
	if (saver->fault)
		every_ms = commands_wait ? 0 : RETRY_EVERY_MS;
	else if (saver->urgent || state->save_due)
		every_ms = 0;
	if (store_is_busy(saver->store))
		return false;
	bool due = state->now_ms >= saver->begun_ms + every_ms;
	if (due && !saver->fault && gather_some(saver))
		return saver->urgent = true;
	if (due)
		saver_begin(saver);
	else if (!saver->fault)
		store_look(saver->store, state->now_ms);
	return false;
}

uint64_t saver_hurry(struct saver *saver) {
	saver->urgent = true;
	return saver->begun + 1;
}

static void change_if_saved(struct state *state, struct record *record) {
	if (record->row)
		record_change(state, record);
}

static void write_everything_again(struct saver *saver) {
	struct state *state = saver->state;
	struct flow *flow;
	const char *name;
	json_t *attachment;
	HASH_EACH(sandbox, state->sandboxes) {
		change_if_saved(state, &sandbox->record);
		HASH_EACH(binding, sandbox->bindings)
			change_if_saved(state, &binding->record);
		TAILQ_FOREACH(flow, &sandbox->open, of_sandbox)
			change_if_saved(state, &flow->record);
		HASH_EACH(stats, sandbox->stats_by_host)
			change_if_saved(state, &stats->record);
	}
	HASH_EACH(meter, state->meters)
		change_if_saved(state, &meter->record);
	json_object_foreach(saver->attachments, name, attachment)
		store_put(saver->store, TABLE_ATTACHMENTS, json_pack("[sO]", name, attachment));
	collect(saver);
	store_commit(saver->store, true);
}

bool saver_finish(struct saver *saver) {
	char *fault = store_finish(saver->store);
	if (store_start_over(saver->store)) {
		free(fault);
		write_everything_again(saver);
		return false;
	}
	saver->urgent |= saver->fault && !fault;
	free(saver->fault);
	saver->fault = fault;
	if (fault) {
		saver->errors++;
		return true;
	}
	EACH(id, saver->meters, saver->meter_count) {
		struct meter *meter = meter_by_id(saver->state, *id);
		if (meter)
			ledger_saved(meter);
	}
	saver->meter_count = 0;
	return true;
}
