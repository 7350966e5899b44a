/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/state.h"

#include "daemon/attachments.h"
#include "daemon/calls.h"
#include "daemon/cluster.h"
#include "daemon/output.h"
#include "daemon/rows.h"
#include "judge/bindings.h"
#include "judge/tally.h"

#define COMMIT_EVERY_MS 50
#define RETRY_EVERY_MS SECOND_MS
#define CLOCK_EVERY_MS (10 * SECOND_MS) /* time that is not saved does not count after a power cut */

static struct words boot_id(void) {
	return file_words("/proc/sys/kernel/random/boot_id");
}

static bool collect_pair(json_t *row, void *object) {
	return json_object_set(object, json_string_value(json_array_get(row, 0)), json_array_get(row, 1)) ==
	       0;
}

/*
 * The ledger's clock runs with CLOCK_BOOTTIME, and after a reboot goes on from where it was last saved. The
 * wall clock plays no part, so setting it refills nothing.
 */
static void read_facts(struct daemon *daemon, const json_t *run) {
	struct ledger_facts *facts = &daemon->state.facts;
	uint64_t saved_ms = get_number(run, "clock_ms");
	facts->clock_offset_ms = get_number(run, "clock_offset_ms");
	facts->rebooted = strcmp(get_text(run, "boot_id"), boot_id().text) != 0 ||
	                  boot_clock_ms() + facts->clock_offset_ms < saved_ms;
	if (facts->rebooted)
		facts->clock_offset_ms = saved_ms;
	facts->leases_known = !run || json_is_true(json_object_get(run, "leases_known"));
	text_copy(facts->witness.text, sizeof facts->witness.text, get_text(run, "witness"));
	daemon_read_clock(daemon);
}

char *state_load(struct daemon *daemon) {
	struct store *store = daemon->state.store;
	AUTO_JSON json_t *facts = must(json_object());
	char *fault = store_read(store, TABLE_FACTS, collect_pair, facts);
	read_facts(daemon, json_object_get(facts, "run"));
	for (enum record_kind kind = 0; !fault && kind < RECORD_KINDS; kind++)
		fault = store_read(store, (enum table)kind, row_loaders[kind], daemon);
	/* After a fault too, so that an attached sandbox can still be quarantined. */
	char *later = store_read(store, TABLE_ATTACHMENTS, collect_pair, daemon->state.attachments);
	if (fault)
		free(later);
	else
		fault = later;
	cluster_load(daemon, facts);
	/* One that no longer fits the configuration stays out, and so has no egress. */
	attachments_extend(daemon, daemon->config, &(struct report){ .to = stderr });
	world_configure(&daemon->world, daemon->config);
	return fault;
}

char *state_read_closing(struct store *store) {
	AUTO_JSON json_t *facts = must(json_object());
	free(store_read(store, TABLE_FACTS, collect_pair, facts));
	return json_object_get(facts, "closing") ? must_copy(get_text(facts, "closing")) : NULL;
}

void state_set_closing(struct daemon *daemon, const char *script) {
	store_put(daemon->state.store, TABLE_FACTS, json_pack("[ss]", "closing", script));
	daemon->state.unsaved = true;
}

static void collect(struct daemon *daemon) {
	struct world *world = &daemon->world;
	const struct ledger_facts *facts = &daemon->state.facts;
	EACH(dropped, world->dropped, world->dropped_count)
		store_delete(daemon->state.store, (enum table)dropped->kind, json_integer(dropped->row));
	world->dropped_count = 0;
	TAILQ_EACH_SAFE(record, &world->changed, link) {
		/* Or damage to SQLite's log would give spending back. */
		daemon->state.settle |= record->kind == RECORD_METER || record->kind == RECORD_SANDBOX;
		row_save(daemon, record);
		if (record->kind == RECORD_METER) {
			struct meter *meter = (struct meter *)record;
			ledger_saving(meter);
			*APPEND(daemon->state.meters, daemon->state.meter_count) = meter->id;
		}
	}
	store_put(daemon->state.store, TABLE_FACTS,
	          json_pack("[s{sIsIsssssb}]", "run", "clock_ms", (json_int_t)world->now_ms,
	                    "clock_offset_ms", (json_int_t)facts->clock_offset_ms, "boot_id", boot_id().text,
	                    "witness", facts->witness.text, "leases_known", facts->leases_known));
	daemon->state.committing = ++daemon->state.begun;
	daemon->state.unsaved = world->save_due = false;
}

static void begin_commit(struct daemon *daemon) {
	/* While commits fail, only the failed one is tried again; the rest waits in the world, which is
	 * bounded. */
	if (!daemon->state.fault)
		collect(daemon);
	store_commit(daemon->state.store, daemon->state.settle);
	daemon->state.urgent = daemon->state.settle = false;
	daemon->state.begun_ms = daemon->world.now_ms;
}

void state_tend(struct daemon *daemon) {
	const struct world *world = &daemon->world;
	bool changed = daemon->state.unsaved || world->dropped_count || !TAILQ_EMPTY(&world->changed);
	uint64_t every_ms = changed ? COMMIT_EVERY_MS : CLOCK_EVERY_MS;
	if (daemon->state.fault)
		every_ms = TAILQ_EMPTY(&daemon->calls) ? RETRY_EVERY_MS : 0;
	else if (daemon->state.urgent || world->save_due)
		every_ms = 0;
	if (store_is_busy(daemon->state.store))
		return;
	if (world->now_ms >= daemon->state.begun_ms + every_ms)
		begin_commit(daemon);
	else if (!daemon->state.fault)
		store_look(daemon->state.store, world->now_ms);
}

uint64_t state_hurry(struct daemon *daemon) {
	daemon->state.urgent = true;
	return daemon->state.begun + 1;
}

static void change_if_saved(struct world *world, struct record *record) {
	if (record->row)
		record_change(world, record);
}

static void write_everything_again(struct daemon *daemon) {
	struct world *world = &daemon->world;
	struct binding *binding;
	struct flow *flow;
	const char *name;
	json_t *attachment;
	output_warn(daemon, "another program removed or changed the store in %s; writing it again",
	            daemon->config->state_dir);
	HASH_EACH(sandbox, world->sandboxes) {
		change_if_saved(world, &sandbox->record);
		TAILQ_FOREACH(binding, &sandbox->bindings, of_sandbox)
			change_if_saved(world, &binding->record);
		TAILQ_FOREACH(flow, &sandbox->open, of_sandbox)
			change_if_saved(world, &flow->record);
		HASH_EACH(tally, sandbox->tallies)
			change_if_saved(world, &tally->record);
	}
	HASH_EACH(meter, world->meters)
		change_if_saved(world, &meter->record);
	json_object_foreach(daemon->state.attachments, name, attachment)
		store_put(daemon->state.store, TABLE_ATTACHMENTS,
		          json_pack("[so]", name, json_deep_copy(attachment)));
	collect(daemon);
	store_commit(daemon->state.store, true);
}

void state_committed(struct daemon *daemon) {
	char *fault = store_finish(daemon->state.store);
	if (store_start_over(daemon->state.store)) {
		free(fault);
		write_everything_again(daemon);
		return;
	}
	bool was_failing = daemon->state.fault;
	free(daemon->state.fault);
	daemon->state.fault = fault;
	if (!fault != !was_failing) {
		json_t *event = event_new(fault ? "store_failed" : "store_recovered");
		put_text(event, "reason", fault);
		output_event(daemon, event);
	}
	if (fault && !was_failing)
		output_warn(daemon, "cannot save the state: %s", fault);
	if (fault) {
		daemon->state.errors++;
	} else {
		EACH(id, daemon->state.meters, daemon->state.meter_count) {
			struct meter *meter = meter_by_id(&daemon->world, *id);
			if (meter)
				ledger_saved(meter);
		}
		daemon->state.meter_count = 0;
		daemon->state.urgent |= was_failing;
	}
	calls_saved(daemon, daemon->state.committing, fault);
}

static void await_commit(struct daemon *daemon) {
	while (store_is_busy(daemon->state.store))
		state_committed(daemon);
}

bool state_save_now(struct daemon *daemon) {
	uint64_t wanted = state_hurry(daemon);
	await_commit(daemon);
	do {
		begin_commit(daemon);
		await_commit(daemon);
	} while (!daemon->state.fault && daemon->state.committing < wanted);
	return !daemon->state.fault;
}
