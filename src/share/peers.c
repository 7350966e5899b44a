/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "share/peers.h"

#include <string.h>

#define SLACK_MS (5 * SECOND_MS)

struct peer *peers_find(const struct peers *peers, const char *id) {
	EACH(peer, peers->items, peers->count)
		if (strcmp(peer->id.text, id) == 0)
			return peer;
	return NULL;
}

void peers_take(struct peers *peers, const struct peer *record, int64_t revision, uint64_t now_ms) {
	struct peer *known = peers_find(peers, record->id.text);
	struct peer *peer = known ?: APPEND(peers->items, peers->count);
	if (!known || record->sequence > peer->sequence) {
		*peer = *record;
		peer->seen_ms = now_ms;
		peer->moving = known;
	}
	peer->revision = revision;
	peer->in_etcd = record->sequence == peer->sequence;
}

bool peer_is_silent(const struct peer *peer, uint64_t now_ms) {
	return now_ms > peer->seen_ms + SILENT_AFTER_MS;
}

/* A window is a sixtieth longer than its period, and clocks may run at slightly different rates. */
static bool has_lapsed(enum limit limit, uint64_t age_ms) {
	uint64_t period_ms = limit_period_ms(limit);
	return limit != LIMIT_BYTES_TOTAL && age_ms > period_ms + period_ms / 50 + SLACK_MS;
}

struct pool_part peer_part(const struct peer *peer, uint64_t now_ms) {
	struct pool_part part = peer->part;
	uint64_t age_ms = less_or_zero(now_ms, peer->seen_ms);
	uint64_t credit_age_ms = less_or_zero(age_ms, credit_lifetime_ms(part.limits));
	bool silent = peer_is_silent(peer, now_ms);
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
		/* An old figure may delay a member, but must never get it quarantined. */
		if (silent || !peer->moving)
			part.spent[limit] = part.exceeded[limit] = 0;
		if (has_lapsed(limit, age_ms))
			part.heaviest[limit] = 0;
		for (enum measure measure = 0; silent && measure < MEASURE_COUNT; measure++)
			part.used[measure][limit] =
				(has_lapsed(limit, age_ms) ? 0 : part.used[measure][limit]) +
				(has_lapsed(limit, credit_age_ms) ? 0 : part.credit[measure]);
	}
	if (silent)
		memset(part.credit, 0, sizeof part.credit);
	return part;
}

void peer_retire(struct peer *peer, uint64_t now_ms) {
	const struct pool_part *part = &peer->part;
	uint64_t credit_age_ms = less_or_zero(now_ms, peer->seen_ms + credit_lifetime_ms(part->limits));
	if (peer->gone || !has_lapsed(LIMIT_BYTES_PER_DAY, credit_age_ms))
		return;
	uint64_t total = part->used[MEASURE_PAYLOAD][LIMIT_BYTES_TOTAL] + part->credit[MEASURE_PAYLOAD];
	peer->part =
		(struct pool_part){ .used[MEASURE_PAYLOAD][LIMIT_BYTES_TOTAL] = total, .order = part->order };
	peer->gone = true;
	peer->in_etcd = false;
	peer->sequence++;
}

uint64_t peers_epoch(struct peers *peers, uint64_t epoch, uint64_t now_ms) {
	uint64_t newest = epoch;
	EACH(peer, peers->items, peers->count)
		newest = MAX(newest, peer->in_etcd || peer->gone ? peer->epoch : epoch + 1);
	/* For all that is known, they were sending until now. */
	EACH(peer, peers->items, newest > epoch ? peers->count : 0)
		if (peer->epoch < newest) {
			peer->seen_ms = now_ms;
			peer->moving = false;
		}
	return newest;
}

/* A total has no window, and is waited for as long as a day's limit. */
const struct peer *peers_awaited(const struct peers *peers, const char *own_id, uint64_t epoch,
                                 uint64_t now_ms) {
	EACH(peer, peers->items, peers->count) {
		uint64_t age_ms = less_or_zero(now_ms, peer->seen_ms + credit_lifetime_ms(peer->part.limits));
		if (peer->epoch >= epoch || strcmp(peer->id.text, own_id) == 0)
			continue;
		for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
			if (peer->part.limits[limit] &&
			    !has_lapsed(limit == LIMIT_BYTES_TOTAL ? LIMIT_BYTES_PER_DAY : limit, age_ms))
				return peer;
	}
	return NULL;
}

static void add_to(uint64_t *sum, uint64_t amount) {
	*sum = MIN(*sum + amount, LIMIT_MAX);
}

struct pool_part peers_sum(const struct peers *peers, const char *own_id, const struct pool_part *own,
                           uint64_t now_ms) {
	struct pool_part sum = { .order = own->order };
	limits_lower(sum.limits, own->limits);
	EACH(peer, peers->items, peers->count) {
		if (order_is_newer(&peer->part.order, &sum.order))
			sum.order = peer->part.order;
		if (strcmp(peer->id.text, own_id) == 0)
			continue;
		const struct pool_part part = peer_part(peer, now_ms);
		limits_lower(sum.limits, part.limits);
		for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
			add_to(&sum.credit[measure], part.credit[measure]);
		for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
			for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
				add_to(&sum.used[measure][limit], part.used[measure][limit]);
			add_to(&sum.spent[limit], part.spent[limit]);
			sum.heaviest[limit] = MAX(sum.heaviest[limit], part.heaviest[limit]);
			sum.exceeded[limit] |= part.exceeded[limit];
		}
	}
	return sum;
}

uint64_t part_room(const struct pool_part *own, const struct pool_part *others, enum measure measure) {
	uint64_t room = UINT64_MAX;
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
		uint64_t value = measure_limit(others->limits, measure, limit);
		uint64_t taken =
			own->used[measure][limit] + others->used[measure][limit] + others->credit[measure];
		if (value)
			room = MIN(room, less_or_zero(value, taken));
	}
	return room;
}
