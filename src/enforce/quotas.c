/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/quotas.h"

#include "enforce/resync.h"
#include "enforce/rules.h"
#include "enforce/tracking.h"
#include "judge/containment.h"
#include "judge/recovery.h"
#include "kernel/renewal.h"

#include <ctype.h>
#include <inttypes.h>
#include <sodium.h>

_Static_assert(MAP_METERS - MAP_LEASES == ACCOUNT_COUNT && MAP_TAGS - MAP_METERS == ACCOUNT_COUNT,
               "a map for each account");

static const char *const counter_kinds[ACCOUNT_COUNT] = { "meter", "flow_control", "overhead" };
static const char *const quota_kinds[ACCOUNT_COUNT] = { "lease", "flow_control", "overhead" };

struct object_name {
	char text[NFT_NAME_SIZE];
};

/* "meter7/agent-1/_.example.com": only what nft can print and read back bare. */
static struct object_name name_of(const char *kind, const struct meter *meter) {
	struct object_name name;
	snprintf(name.text, sizeof name.text, "%s%" PRIu64 "/%s/%.128s", kind, meter->id,
	         meter->sandbox->name, meter->name);
	for (char *at = name.text; *at; at++)
		if (!isalnum((unsigned char)*at) && !strchr("/.-", *at))
			*at = '_';
	return name;
}

static void add_counter(void *context, struct meter *meter, enum account account) {
	struct enforcer *enforcer = context;
	struct lease *lease = &meter->leases->of[account];
	const struct object_name name = name_of(counter_kinds[account], meter);
	lease->tag = enforcer->counters.last_tag = MAX(enforcer->counters.last_tag + 2, 2);
	lease->packets = FIRST_PACKET;
	nft_add_counter(&enforcer->nft, name.text, FIRST_PACKET);
	map_add(&enforcer->nft, MAP_TAGS, lease->tag, &(struct address){ 0 }, name.text);
}

static void set_quota(void *context, const struct meter *meter, enum account account, uint64_t bytes) {
	struct enforcer *enforcer = context;
	const struct sandbox_config *config = meter->sandbox->config;
	const struct object_name quota = name_of(quota_kinds[account], meter),
				 counter = name_of(counter_kinds[account], meter);
	uint32_t mark = mark_pack(enforcer->state->config->conntrack_mask, meter->leases->slot);
	if (bytes)
		nft_set_quota(&enforcer->nft, quota.text, bytes);
	struct address keys[CONFIG_ADDRESSES];
	size_t count = 0;
	EACH(address, config->addresses, config->address_count)
		keys[count++] = *address;
	if (config->subnet_count)
		keys[count++] = map_key_of_id(meter->sandbox->subnet_id);
	EACH(address, &keys[0], count) {
		if (!bytes) {
			map_delete(&enforcer->nft, MAP_LEASES + account, mark, address);
			map_delete(&enforcer->nft, MAP_METERS + account, mark, address);
		} else if (!meter->leases->of[account].size) {
			map_add(&enforcer->nft, MAP_LEASES + account, mark, address, quota.text);
			map_add(&enforcer->nft, MAP_METERS + account, mark, address, counter.text);
		}
	}
	if (!bytes)
		nft_delete_quota(&enforcer->nft, quota.text);
}

static bool commit(void *context) {
	struct enforcer *enforcer = context;
	if (enforcer->nft.batch_size) /* a connection that is to be forgotten may have a new lease's mark */
		queue_flush(&enforcer->judge_queue);
	return rules_commit(enforcer) == 0 && !enforcer->rules.needs_repair;
}

static bool read_counter(void *context, struct meter *meter, enum account account) {
	struct enforcer *enforcer = context;
	struct nft_count count;
	queue_flush(&enforcer->lease_queue);
	queue_flush(&enforcer->judge_queue);
	if (enforcer->rules.needs_repair ||
	    nft_read_counter(&enforcer->nft, name_of(counter_kinds[account], meter).text, &count) < 0 ||
	    !leases_count(enforcer->state, meter, account, (struct reading){ count.bytes, count.packets }))
		enforcer->rules.needs_repair = true;
	return !enforcer->rules.needs_repair;
}

static bool read_quota(void *context, const struct meter *meter, enum account account, uint64_t *used) {
	struct enforcer *enforcer = context;
	queue_flush(&enforcer->lease_queue);
	return !enforcer->rules.needs_repair &&
	       nft_read_quota(&enforcer->nft, name_of(quota_kinds[account], meter).text, used) == 0;
}

static bool may_lend(void *context) {
	const struct enforcer *enforcer = context;
	return !enforcer->rules.needs_repair && !resync_is_under_way(enforcer);
}

static void verdict(void *context, uint32_t id, enum passage passage, uint32_t tag) {
	struct enforcer *enforcer = context;
	if (passage == PASSAGE_SPLIT)
		queue_split(&enforcer->lease_queue, id);
	else
		queue_verdict_with(&enforcer->lease_queue, id,
		                   passage == PASSAGE_DROP ? QUEUE_DROP : QUEUE_REPEAT, tag);
}

static void end_flow(void *context, struct flow *flow) {
	tracking_end(context, flow);
}

const struct kernel quotas_kernel = { add_counter, set_quota, commit,  read_counter,
	                              read_quota,  may_lend,  verdict, end_flow };

void quotas_forget(struct enforcer *enforcer, struct sandbox *sandbox) {
	struct meter *meter;
	TAILQ_FOREACH(meter, &sandbox->meters, link)
		for (enum account account = 0; account < ACCOUNT_COUNT; account++) {
			struct lease *lease = &meter->leases->of[account];
			if (!lease->tag)
				continue;
			map_delete(&enforcer->nft, MAP_TAGS, lease->tag, &(struct address){ 0 });
			nft_delete_counter(&enforcer->nft, name_of(counter_kinds[account], meter).text);
			lease->tag = 0;
			lease->counted = lease->packets = 0;
			record_change(enforcer->state, &meter->record);
		}
	rules_commit(enforcer);
}

struct counter {
	enum account account;
	struct meter *meter; /* NULL if there is none with that id */
	char sandbox[NAME_SIZE];
};

static bool parse_name(const struct state *state, const char *name, struct counter *out) {
	for (out->account = 0; out->account < ACCOUNT_COUNT; out->account++) {
		size_t length = strlen(counter_kinds[out->account]);
		char *rest;
		if (strncmp(name, counter_kinds[out->account], length) != 0)
			continue;
		out->meter = meter_by_id(state, strtoull(name + length, &rest, 10));
		if (*rest++ != '/')
			return false;
		text_copy(out->sandbox, MIN(sizeof out->sandbox, strcspn(rest, "/") + 1), rest);
		return true;
	}
	return false;
}

void quotas_begin_round(struct enforcer *enforcer) {
	struct nft_count all = { 0 };
	if (enforcer->rules.needs_repair)
		return;
	/* One that went down was reset, and others may have been too. */
	if (enforcer->state->meters &&
	    (nft_read_counter(&enforcer->nft, "all_meters", &all) < 0 || all.bytes < enforcer->counters.last))
		enforcer->rules.needs_repair = true;
	/* Once more after the last change, for a packet that was between that counter and its own. */
	bool still = all.bytes == enforcer->counters.last && all.bytes == enforcer->counters.before;
	enforcer->counters.before = enforcer->counters.last;
	enforcer->counters.last = all.bytes;
	leases_begin_round(enforcer->state, !still);
}

struct census {
	struct state *state;
	struct recovery recovery;
};

static void recover_count(const char *name, struct nft_count count, void *context) {
	struct census *census = context;
	struct counter counter;
	if (parse_name(census->state, name, &counter))
		census->recovery.intact &= recovery_take_counter(
			census->state, sandbox_get(census->state, counter.sandbox), counter.meter,
			counter.account, (struct reading){ count.bytes, count.packets }, &census->recovery);
}

/* Whether the counters are the ledger's. Another table could have counters of the same names. */
static bool is_same_epoch(struct enforcer *enforcer, uint64_t *first_packet) {
	const char *epoch_counter = enforcer->state->run.epoch_counter.text;
	struct nft_count count = { 0 };
	bool found = *epoch_counter && nft_read_counter(&enforcer->nft, epoch_counter, &count) == 0;
	/* With state format 1, counters started from nothing. */
	*first_packet = count.packets == FIRST_PACKET ? FIRST_PACKET : 0;
	return found && count.bytes;
}

void quotas_recover(struct enforcer *enforcer, bool leases_known) {
	struct state *state = enforcer->state;
	struct run_facts *facts = &enforcer->state->run;
	/* Nothing can have left since the machine came up. */
	struct census census = { state,
		                 { .touched = enforcer->rules.needs_repair,
		                   .leases_known = leases_known,
		                   .lost_at_ms = facts->rebooted ? facts->clock_offset_ms : state->now_ms } };
	queue_flush(&enforcer->lease_queue);
	queue_flush(&enforcer->judge_queue);
	/* One at a time, since the table may be an earlier version's, with only some of them. */
	for (enum account account = 0; account < ACCOUNT_COUNT; account++) {
		map_flush(&enforcer->nft, MAP_LEASES + account, AF_INET);
		map_flush(&enforcer->nft, MAP_LEASES + account, AF_INET6);
		nft_commit(&enforcer->nft);
		map_flush(&enforcer->nft, MAP_LEASES + account, 0);
		nft_commit(&enforcer->nft);
	}
	census.recovery.intact = is_same_epoch(enforcer, &census.recovery.first_packet);
	if (census.recovery.intact && nft_read_counters(&enforcer->nft, recover_count, &census) < 0)
		census.recovery.intact = false;
	recovery_settle(state, &census.recovery);
	facts->rebooted = false;
	enforcer->counters.last = 0;
	snprintf(facts->epoch_counter.text, sizeof facts->epoch_counter.text, "ledger/%08x%08x",
	         randombytes_random(), randombytes_random());
	enforcer->state->checkpoint_due = true;
}

void quotas_remove_all(struct enforcer *enforcer) {
	static const uint8_t families[] = { AF_INET, AF_INET6, 0 };
	for (enum account account = 0; account < ACCOUNT_COUNT; account++)
		EACH(family, families, COUNT(families))
			map_flush(&enforcer->nft, MAP_METERS + account, *family);
	map_flush(&enforcer->nft, MAP_TAGS, 0);
	renewal_commit(&enforcer->nft);
	renewal_remove_meters(&enforcer->nft);
}
