/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "share/round.h"

#include "control/pool_json.h"
#include "share/record.h"

#include <stdlib.h>
#include <string.h>

#define HURRY_MS 100 /* between rounds when credit runs out; more among many, to spare etcd */
#define HURRY_MS_PER_PEER 10
#define RETRY_MS 250
#define CONFIRM_WITHIN_MS (3 * SECOND_MS)
/* If etcd was restored, this lets the others put their records back before any credit is taken. */
#define SETTLE_MS (2 * SECOND_MS)

struct reading {
	struct shared_pool *pool;
	char *fault;
};

static void take_record(void *context, struct cursor name, struct cursor value, int64_t revision) {
	struct reading *reading = context;
	struct words id = { "" };
	memcpy(id.text, name.at, MIN(name.left, sizeof id.text - 1));
	AUTO_JSON json_t *json = json_loadb((const char *)value.at, value.left, 0, NULL);
	struct peer record;
	if (record_from(json, &record) && strcmp(record.id.text, id.text) == 0)
		peers_take(&reading->pool->peers, &record, revision, boot_clock_ms());
	else if (!reading->fault)
		reading->fault = must_format("the record of %s in etcd cannot be read; if that control node "
		                             "has a later egwd, upgrade this one",
		                             id.text);
}

/* Puts a record unless it has changed since it was read, and reads all of them. Returns a fault or NULL. */
static char *put_record(struct share *share, struct shared_pool *pool, const struct peer *record, bool notice,
                        bool *put) {
	struct reading reading = { pool, NULL };
	AUTO_FREE char *prefix = must_format("%spools/%s/", share->config->prefix, pool->name.text);
	AUTO_FREE char *key = must_format("%s%s", prefix, record->id.text);
	AUTO_JSON json_t *json = record_json(record);
	AUTO_FREE char *value = json_printable(json);
	struct etcd_txn txn = { key,    value,       record->revision, notice ? share->notice_key : NULL,
		                prefix, take_record, &reading,         false };
	EACH(peer, pool->peers.items, pool->peers.count) {
		peer->revision = 0;
		peer->in_etcd = false;
	}
	char *fault = etcd_transact(share->etcd, &txn);
	*put = txn.put;
	if (!fault)
		pool->epoch = peers_epoch(&pool->peers, pool->epoch, boot_clock_ms());
	return fault ?: reading.fault;
}

/* One a round is enough, since every control node does it. */
static void mend_a_record(struct share *share, struct shared_pool *pool) {
	EACH(peer, pool->peers.items, pool->peers.count) {
		if (strcmp(peer->id.text, share->id.text) == 0)
			continue;
		peer_retire(peer, boot_clock_ms());
		if (!peer->in_etcd) {
			const struct peer copy = *peer;
			free(put_record(share, pool, &copy, copy.part.order.quarantine, &(bool){ false }));
			pool->again = true;
			return;
		}
	}
}

static void set_fault(struct shared_pool *pool, char *fault) {
	if (!fault != !pool->fault)
		fail("pool %s: %s", pool->name.text, fault ?: "etcd answers again");
	free(pool->fault);
	pool->fault = fault;
}

static bool put_own(struct share *share, struct shared_pool *pool, const struct pool_part *part) {
	const struct peer *last = peers_find(&pool->peers, share->id.text);
	struct peer record = { share->id,
		               share->name,
		               share->writer,
		               MAX(boot_clock_ms() + share->clock_offset_ms, last ? last->sequence + 1 : 0),
		               .epoch = pool->epoch,
		               .part = *part,
		               .revision = last ? last->revision : 0 };
	bool put = false, notice = order_is_newer(&part->order, &(struct pool_order){ 0 });
	EACH(peer, pool->peers.items, pool->peers.count)
		notice &= order_is_newer(&part->order, &peer->part.order);
	pool->has_twin |= last && pool->sequence && last->sequence > pool->sequence && !last->gone &&
	                  strcmp(last->writer.text, share->writer.text) != 0;
	set_fault(pool, pool->has_twin ? must_copy("another control node has this one's identity, as after a "
	                                           "copy of its state; see egwd-share(8)")
	                               : put_record(share, pool, &record, notice || pool->starved, &put));
	pool->tried_ms = boot_clock_ms();
	pool->notices = share->notices;
	pool->again = !put;
	if (put)
		pool->sequence = record.sequence;
	if (put && notice)
		pool->ordered_ms = pool->tried_ms;
	return put && !pool->fault;
}

static size_t count_heard(const struct peers *peers, uint64_t now_ms) {
	size_t count = 0;
	EACH(peer, peers->items, peers->count)
		count += !peer->gone && !peer_is_silent(peer, now_ms);
	return MAX(count, 1);
}

/* How long after the last round the next is due. */
static uint64_t pause_ms(const struct share *share, const struct shared_pool *pool, bool urgent,
                         uint64_t now_ms) {
	const struct peer *own = peers_find(&pool->peers, share->id.text);
	if (pool->fault)
		return RETRY_MS;
	if (own && !pool->again &&
	    (own->epoch < pool->epoch || order_is_newer(&pool->reported.order, &own->part.order)))
		return 0;
	if (!own || pool->again || (pool->ordered_ms && now_ms < pool->ordered_ms + CONFIRM_WITHIN_MS))
		return HURRY_MS;
	if (urgent || share->notices != pool->notices)
		return MAX(HURRY_MS, HURRY_MS_PER_PEER * count_heard(&pool->peers, now_ms));
	bool busy = memcmp(own->part.used, pool->reported.used, sizeof own->part.used) != 0 ||
	            memcmp(own->part.limits, pool->reported.limits, sizeof own->part.limits) != 0 ||
	            memcmp(own->part.exceeded, pool->reported.exceeded, sizeof own->part.exceeded) != 0;
	EACH(demand, pool->demand, MEASURE_COUNT)
		busy |= demand->lacked != 0;
	return busy || pool->waiting ? SECOND_MS : HEARTBEAT_MS;
}

static void run_round(struct share *share, struct shared_pool *pool, const uint64_t more[MEASURE_COUNT],
                      json_t *answer) {
	const struct pool_part *own = &pool->reported;
	struct pool_part claim = *own;
	for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
		claim.credit[measure] += more[measure];
	if (!put_own(share, pool, &claim))
		return;
	uint64_t now_ms = boot_clock_ms(), *granted = pool->granted;
	struct pool_part others = peers_sum(&pool->peers, share->id.text, own, now_ms);
	pool->again = now_ms < etcd_connected_ms(share->etcd) + SETTLE_MS;
	bool held_back = pool->again || peers_awaited(&pool->peers, share->id.text, pool->epoch, now_ms);
	for (enum measure measure = 0; measure < MEASURE_COUNT; measure++) {
		uint64_t spare = less_or_zero(part_room(own, &others, measure), own->credit[measure]);
		granted[measure] = held_back ? 0 : MIN(more[measure], spare);
		if (own->credit[measure] + granted[measure] >= pool->demand[measure].lacked)
			pool->demand[measure].lacked = 0;
	}
	json_object_set_new(answer, "others", pool_part_json(&others));
	json_object_set_new(answer, "granted", measures_json(granted));
	AUTO_FREE char *memory = memory_text(&pool->peers, now_ms, share->clock_offset_ms);
	put_text(answer, "memory", memory);
	mend_a_record(share, pool);
}

void pool_serve(struct share *share, struct shared_pool *pool, const json_t *report, json_t *answer) {
	uint64_t charged[MEASURE_COUNT], lacked[MEASURE_COUNT], more[MEASURE_COUNT], excess[MEASURE_COUNT];
	uint64_t now_ms = pool->reported_ms = boot_clock_ms();
	const struct pool_part *own = &pool->reported;
	bool urgent = pool->starved = false;
	memory_load(&pool->peers, get_text(report, "memory"), share->clock_offset_ms);
	const struct peer *last = peers_find(&pool->peers, share->id.text);
	pool->epoch = MAX(pool->epoch, last ? last->epoch : 0);
	memset(pool->granted, 0, sizeof pool->granted);
	pool->reported = pool_part_from(json_object_get(report, "part"));
	measures_from(json_object_get(report, "charged"), charged);
	measures_from(json_object_get(report, "lacked"), lacked);
	pool->waiting = json_is_true(json_object_get(report, "waiting"));
	const struct pool_part others = peers_sum(&pool->peers, share->id.text, own, now_ms);
	for (enum measure measure = 0; measure < MEASURE_COUNT; measure++) {
		demand_note(&pool->demand[measure], charged[measure], lacked[measure], now_ms);
		uint64_t room = part_room(own, &others, measure);
		struct credit_plan plan =
			demand_plan(&pool->demand[measure], &others, measure, own->credit[measure], room,
		                    count_heard(&pool->peers, now_ms));
		more[measure] = plan.more;
		excess[measure] = less_or_zero(own->credit[measure], plan.most);
		urgent |= plan.urgent;
		pool->starved |= pool->demand[measure].lacked && others.credit[measure] > room;
	}
	urgent &= !peers_awaited(&pool->peers, share->id.text, pool->epoch, now_ms);
	if (now_ms >= pool->tried_ms + pause_ms(share, pool, urgent, now_ms))
		run_round(share, pool, more, answer);
	const struct peer *awaited = peers_awaited(&pool->peers, share->id.text, pool->epoch, now_ms);
	AUTO_FREE char *waiting =
		awaited ? must_format(
				  "etcd has lost records, as after a restore, and %s has yet to say what it "
				  "used; see egwd-share(8)",
				  awaited->name.text)
			: NULL;
	/* What is given back is gone, so not while there is no way to get more. */
	if (!pool->fault && !pool->again && !awaited)
		json_object_set_new(answer, "excess", measures_json(excess));
	put_text(answer, "fault", pool->fault ?: waiting);
}

void pool_keep_alive(struct share *share, struct shared_pool *pool) {
	const struct peer *own = peers_find(&pool->peers, share->id.text);
	uint64_t now_ms = boot_clock_ms();
	if (!own || now_ms < pool->tried_ms + (pool->again ? SECOND_MS : HEARTBEAT_MS))
		return;
	struct peer used = { .part = pool->reported, .seen_ms = pool->reported_ms };
	memset(used.part.credit, 0, sizeof used.part.credit);
	struct pool_part part = peer_part(&used, now_ms);
	for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
		part.credit[measure] = pool->reported.credit[measure] + pool->granted[measure];
	put_own(share, pool, &part);
}
