/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/quotas.h"

#include "daemon/adoption.h"
#include "daemon/rules.h"
#include "daemon/tracking.h"
#include "judge/containment.h"

#include <ctype.h>
#include <inttypes.h>
#include <sodium.h>

/* A counter's packets start here, so that a reset shows however much has passed since. */
#define FIRST_PACKET UINT64_C(1000000000000000)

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
	struct daemon *daemon = context;
	struct books *books = &meter->accounts[account];
	const struct object_name name = name_of(counter_kinds[account], meter);
	books->tag = daemon->last_tag = MAX(daemon->last_tag + 2, 2);
	books->packets = FIRST_PACKET;
	nft_add_counter(&daemon->nft, name.text, FIRST_PACKET);
	map_add(&daemon->nft, MAP_TAGS, books->tag, &(struct address){ 0 }, name.text);
}

static void set_quota(void *context, const struct meter *meter, enum account account, uint64_t bytes) {
	struct daemon *daemon = context;
	const struct sandbox_config *config = meter->sandbox->config;
	const struct object_name quota = name_of(quota_kinds[account], meter),
				 counter = name_of(counter_kinds[account], meter);
	uint32_t mark = mark_pack(daemon->config->conntrack_mask, meter->slot);
	if (bytes)
		nft_set_quota(&daemon->nft, quota.text, bytes);
	EACH(address, config->addresses, config->address_count) {
		if (!bytes) {
			map_delete(&daemon->nft, MAP_LEASES + account, mark, address);
			map_delete(&daemon->nft, MAP_METERS + account, mark, address);
		} else if (!meter->accounts[account].lease_size) {
			map_add(&daemon->nft, MAP_LEASES + account, mark, address, quota.text);
			map_add(&daemon->nft, MAP_METERS + account, mark, address, counter.text);
		}
	}
	if (!bytes)
		nft_delete_quota(&daemon->nft, quota.text);
}

static bool commit(void *context) {
	struct daemon *daemon = context;
	return rules_commit(daemon) && !daemon->rules.broken;
}

static bool read_counter(void *context, struct meter *meter, enum account account) {
	struct daemon *daemon = context;
	struct nft_count count;
	queue_flush(&daemon->lease_queue);
	queue_flush(&daemon->judge_queue);
	if (daemon->rules.broken ||
	    nft_read_counter(&daemon->nft, name_of(counter_kinds[account], meter).text, &count) < 0 ||
	    !ledger_count(&daemon->world, meter, account, (struct reading){ count.bytes, count.packets }))
		daemon->rules.broken = true;
	return !daemon->rules.broken;
}

static bool read_quota(void *context, const struct meter *meter, enum account account, uint64_t *used) {
	struct daemon *daemon = context;
	queue_flush(&daemon->lease_queue);
	return !daemon->rules.broken &&
	       nft_read_quota(&daemon->nft, name_of(quota_kinds[account], meter).text, used) == 0;
}

static bool may_lend(void *context) {
	const struct daemon *daemon = context;
	return !daemon->rules.broken && !adoption_is_under_way(daemon);
}

static void verdict(void *context, uint32_t id, enum passage passage, uint32_t tag) {
	struct daemon *daemon = context;
	if (passage == PASSAGE_SPLIT)
		queue_split(&daemon->lease_queue, id);
	else
		queue_verdict_with(&daemon->lease_queue, id,
		                   passage == PASSAGE_DROP ? QUEUE_DROP : QUEUE_REPEAT, tag);
}

static void end_flow(void *context, struct flow *flow) {
	tracking_end(context, flow);
}

const struct kernel quotas_kernel = { add_counter, set_quota, commit,  read_counter,
	                              read_quota,  may_lend,  verdict, end_flow };

void quotas_forget(struct daemon *daemon, struct sandbox *sandbox) {
	struct meter *meter;
	TAILQ_FOREACH(meter, &sandbox->meters, link)
		for (enum account account = 0; account < ACCOUNT_COUNT; account++) {
			struct books *books = &meter->accounts[account];
			if (!books->tag)
				continue;
			map_delete(&daemon->nft, MAP_TAGS, books->tag, &(struct address){ 0 });
			nft_delete_counter(&daemon->nft, name_of(counter_kinds[account], meter).text);
			books->tag = 0;
			books->counted = books->packets = 0;
			record_change(&daemon->world, &meter->record);
		}
	rules_commit(daemon);
}

struct counter {
	enum account account;
	struct meter *meter; /* NULL if there is none with that id */
	char sandbox[NAME_SIZE];
};

static bool parse_name(const struct world *world, const char *name, struct counter *out) {
	for (out->account = 0; out->account < ACCOUNT_COUNT; out->account++) {
		size_t length = strlen(counter_kinds[out->account]);
		char *rest;
		if (strncmp(name, counter_kinds[out->account], length) != 0)
			continue;
		out->meter = meter_by_id(world, strtoull(name + length, &rest, 10));
		if (*rest++ != '/')
			return false;
		text_copy(out->sandbox, MIN(sizeof out->sandbox, strcspn(rest, "/") + 1), rest);
		return true;
	}
	return false;
}

static void take_count(const char *name, struct nft_count count, void *context) {
	struct daemon *daemon = context;
	struct counter counter;
	if (!parse_name(&daemon->world, name, &counter) || !counter.meter ||
	    !counter.meter->accounts[counter.account].tag)
		return;
	bool moved = count.packets != counter.meter->accounts[counter.account].packets;
	if (!ledger_count(&daemon->world, counter.meter, counter.account,
	                  (struct reading){ count.bytes, count.packets }))
		daemon->rules.broken = true;
	else if (moved && counter.account == ACCOUNT_PAYLOAD)
		budget_watch(&daemon->world, counter.meter);
}

void quotas_read(struct daemon *daemon) {
	struct nft_count all;
	if (!daemon->world.meters || daemon->rules.broken ||
	    nft_read_counter(&daemon->nft, "all_meters", &all) < 0)
		return;
	/* Once more after the last change, for a packet that was between that counter and its own. */
	bool still = all.bytes == daemon->metered_bytes && all.bytes == daemon->metered_before;
	daemon->metered_before = daemon->metered_bytes;
	daemon->metered_bytes = all.bytes;
	if (!still)
		nft_read_counters(&daemon->nft, take_count, daemon);
}

struct census {
	struct world *world;
	struct recovery recovery;
};

static void recover_count(const char *name, struct nft_count count, void *context) {
	struct census *census = context;
	struct counter counter;
	if (parse_name(census->world, name, &counter))
		census->recovery.intact &= leases_recover_counter(
			census->world, sandbox_get(census->world, counter.sandbox), counter.meter,
			counter.account, (struct reading){ count.bytes, count.packets },
			census->recovery.leases_known);
}

/* Whether the counters are the ledger's. Another table could have counters of the same names. */
static bool is_witnessed(struct daemon *daemon) {
	const char *witness = daemon->state.facts.witness.text;
	struct nft_count count;
	return *witness && nft_read_counter(&daemon->nft, witness, &count) == 0 && count.bytes;
}

void quotas_recover(struct daemon *daemon, bool leases_known) {
	struct world *world = &daemon->world;
	struct ledger_facts *facts = &daemon->state.facts;
	/* Nothing can have left since the machine came up. */
	struct census census = { world,
		                 { .touched = daemon->rules.broken,
		                   .leases_known = leases_known,
		                   .lost_at_ms = facts->rebooted ? facts->clock_offset_ms : world->now_ms } };
	queue_flush(&daemon->lease_queue);
	queue_flush(&daemon->judge_queue);
	/* One at a time, since the table may be an earlier version's, with only the first. */
	for (enum account account = 0; account < ACCOUNT_COUNT; account++) {
		map_flush(&daemon->nft, MAP_LEASES + account);
		nft_commit(&daemon->nft);
	}
	census.recovery.intact = is_witnessed(daemon);
	if (census.recovery.intact && nft_read_counters(&daemon->nft, recover_count, &census) < 0)
		census.recovery.intact = false;
	leases_recover(world, &census.recovery);
	facts->rebooted = false;
	snprintf(facts->witness.text, sizeof facts->witness.text, "ledger/%08x%08x", randombytes_random(),
	         randombytes_random());
	daemon->state.settle = true;
}
