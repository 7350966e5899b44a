/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/leases.h"

#include "judge/fleet.h"
#include "judge/flow_queue.h"
#include "judge/grants.h"
#include "judge/groups.h"
#include "judge/meter_lists.h"
#include "judge/overruns.h"
#include "judge/pools.h"
#include "judge/slots.h"
#include "judge/usage.h"

/* Small enough to share, large enough that a request seldom meets the end of one. */
#define LEASE_WHOLE (256 * KIB)
#define LEASE_MIN KIB
#define PACED_LEASE_MIN (64 * KIB) /* under a slower pace, packets are let go one by one */
#define PACED_FOR_MS (3 * SECOND_MS)
#define READ_EVERY_MS 10
#define UNUSED_FOR_MS SECOND_MS
#define RECLAIMS_AT_ONCE 128
#define TICK_EFFORT 256
#define KERNEL_EFFORT 8 /* of a meter that needs the kernel, where another costs 1 */

#define KERNEL(state, call, ...) (state)->kernel->call((state)->kernel_context, ##__VA_ARGS__)

enum { ALL_ACCOUNTS = (1U << ACCOUNT_COUNT) - 1 };

struct ending {
	struct meter *meter;
	enum account account;
};

struct endings {
	struct ending *items;
	size_t count;
};

static void end_later(struct state *state, struct endings *ending, struct meter *meter, unsigned accounts) {
	for (enum account account = 0; account < ACCOUNT_COUNT; account++)
		if (accounts >> account & 1 && meter->leases->of[account].size) {
			KERNEL(state, set_quota, meter, account, 0);
			*APPEND(ending->items, ending->count) = (struct ending){ meter, account };
		}
}

/* A reading is final only once the quota is gone. */
static void settle(struct state *state, struct endings *ending) {
	bool sound = ending->count && KERNEL(state, commit);
	EACH(lease, ending->items, ending->count) {
		sound = sound && KERNEL(state, read_counter, lease->meter, lease->account);
		lease->meter->leases->of[lease->account].size = 0;
		if (sound)
			lease->meter->accounts[lease->account].lent = 0;
		groups_update(lease->meter);
	}
	free(ending->items);
}

static void take_back(struct state *state, struct meter *meter, unsigned accounts) {
	struct endings ending = { 0 };
	end_later(state, &ending, meter, accounts);
	settle(state, &ending);
}

static void end_all_later(struct state *state, struct endings *ending, const struct sandbox *sandbox,
                          unsigned accounts) {
	struct meter *meter;
	LIST_FOREACH(meter, &sandbox->meters_with_slots, with_slot)
		end_later(state, ending, meter, accounts);
}

/* Payload and flow control draw on the same limits. */
static unsigned accounts_with(enum account account) {
	unsigned overhead = 1U << ACCOUNT_OVERHEAD;
	return account == ACCOUNT_OVERHEAD ? overhead : ALL_ACCOUNTS & ~overhead;
}

static void end_some_later(struct state *state, struct endings *ending, struct group *group,
                           const struct sandbox *except, enum account account) {
	struct meter *first = TAILQ_FIRST(&group->lent);
	for (size_t i = 0; first && i < RECLAIMS_AT_ONCE && (!i || TAILQ_FIRST(&group->lent) != first); i++) {
		struct meter *meter = group_next_lent(group);
		if (meter->sandbox != except)
			end_later(state, ending, meter, accounts_with(account));
	}
}

bool leases_reclaim_some(struct state *state, struct group *group, enum account account) {
	struct endings ending = { 0 };
	end_some_later(state, &ending, group, NULL, account);
	settle(state, &ending);
	return KERNEL(state, commit);
}

/* Takes back its own leases, and a few of the others that draw on that budget, which may be NULL. */
static void reclaim(struct state *state, const struct meter *meter, const struct budget *budget,
                    enum account account) {
	struct endings ending = { 0 };
	end_all_later(state, &ending, meter->sandbox, accounts_with(account));
	if (budget && budget_is_of_group(budget))
		end_some_later(state, &ending, group_of(usage_owner(meter, budget)), meter->sandbox, account);
	settle(state, &ending);
}

bool leases_count(struct state *state, struct meter *meter, enum account account, struct reading counter) {
	struct balance *balance = &meter->accounts[account];
	struct lease *lease = &meter->leases->of[account];
	if (counter.packets < lease->packets)
		return false;
	uint64_t passed = less_or_zero(counter.bytes, lease->counted);
	lease->packets = counter.packets;
	lease->unread = false;
	/* It may fall short: the kernel drops queued packets when a table goes, and what they were charged
	 * must not be kept, on the disk either. */
	if (counter.bytes < lease->counted)
		record_change(state, &meter->record);
	lease->counted = counter.bytes;
	balance->lent = less_or_zero(balance->lent, passed);
	if (passed)
		ledger_charge(state, meter, (struct cost){ .bytes = passed, .account = account },
		              state->now_ms);
	return true;
}

struct assessment leases_assess(struct state *state, struct meter *meter, struct cost cost) {
	ledger_wake(state, meter);
	struct assessment assessment = ledger_assess(state, meter, cost);
	/* Once for each of the sandbox, its pool and its node, at most. */
	for (int tries = 0; assessment.spend == SPEND_RECLAIM && tries <= GROUP_KINDS; tries++) {
		reclaim(state, meter, assessment.overrun.budget, cost.account);
		assessment = ledger_assess(state, meter, cost);
	}
	if (assessment.spend == SPEND_RECLAIM) /* the next try takes back more */
		assessment = (struct assessment){ .spend = SPEND_DELAY, .wait_ms = 1 };
	pool_note(state, meter, cost, &assessment);
	if (assessment.short_of_grant)
		grant_falls_short(state, meter);
	state->save_due |= assessment.spend == SPEND_AWAIT_DISK;
	return assessment;
}

uint32_t leases_charge(struct state *state, struct meter *meter, struct cost cost) {
	struct lease *lease = &meter->leases->of[cost.account];
	ledger_charge(state, meter, cost, state->now_ms);
	if (!state->kernel || !cost.bytes)
		return 0;
	if (!lease->tag) {
		KERNEL(state, add_counter, meter, cost.account);
		KERNEL(state, commit);
	}
	lease->counted += cost.bytes;
	lease->unread = true;
	return lease->tag;
}

static uint64_t lease_wanted(enum account account, uint64_t room, size_t sharers) {
	uint64_t share = room / (sharers + 1);
	return account == ACCOUNT_PAYLOAD ? MIN(room, MAX(share, LEASE_WHOLE / sharers)) : share;
}

static void lend(struct state *state, struct meter *meter, enum account account, uint64_t bytes) {
	struct balance *balance = &meter->accounts[account];
	struct lease *lease = &meter->leases->of[account];
	if (!lease->tag)
		KERNEL(state, add_counter, meter, account);
	else if (!lease->size && lease->unread)
		KERNEL(state, read_counter, meter, account);
	KERNEL(state, set_quota, meter, account, lease->size + bytes);
	lease->size += bytes;
	balance->lent += bytes;
	groups_update(meter);
}

/*
 * A flow that awaits its review may yet move to another meter. Or its address may have passed to a sandbox
 * that was placed since, whose leases its mark would select. So might any old mark, until a reload has ended.
 */
static bool awaits_reviews(const struct state *state, const struct sandbox *sandbox) {
	return sandbox->is_in_review ||
	       (reviews_are_due(state) && sandbox->placement > state->reviewed_placements);
}

static void top_up(struct state *state, struct meter *meter, enum account account) {
	const struct balance *balance = &meter->accounts[account];
	const struct lease *lease = &meter->leases->of[account];
	if (!meter->open_count || meter->retired || awaits_reviews(state, meter->sandbox) ||
	    lease->draining_since_ms || (account == ACCOUNT_FLOW_CONTROL && !lease->tag) ||
	    flow_queues_hold(meter, account) || !KERNEL(state, may_lend))
		return;
	ledger_wake(state, meter);
	struct assessment assessment =
		ledger_assess(state, meter, (struct cost){ .bytes = 1, .account = account });
	uint64_t wanted = lease_wanted(account, assessment.room + balance->lent, assessment.sharers);
	uint64_t least = state->now_ms < balance->paced_until_ms ? PACED_LEASE_MIN : LEASE_MIN;
	if (assessment.spend == SPEND_OK && balance->lent < wanted - wanted / 4 &&
	    wanted - balance->lent >= least)
		lend(state, meter, account, wanted - balance->lent);
	if (assessment.short_of_disk && !meter->leases->short_of_disk) {
		meter->leases->short_of_disk = state->save_due = true;
		*APPEND(state->short_of_disk.ids, state->short_of_disk.count) = meter->id;
	}
}

void leases_offer(struct state *state, struct meter *meter) {
	bool fresh = state->now_ms < meter->leases->read_ms + READ_EVERY_MS;
	for (enum account account = 0; account < ACCOUNT_COUNT; account++)
		if (!meter->leases->of[account].size ||
		    (!fresh && KERNEL(state, read_counter, meter, account)))
			top_up(state, meter, account);
	if (!fresh)
		meter->leases->read_ms = state->now_ms;
	KERNEL(state, commit);
}

void leases_saved(struct state *state) {
	state->saved_meters = state->short_of_disk.count;
}

bool leases_top_up_saved(struct state *state) {
	struct meter_ids *waiting = &state->short_of_disk;
	uint64_t ids[TICK_EFFORT / KERNEL_EFFORT];
	size_t count = MIN(state->saved_meters, COUNT(ids));
	if (!count)
		return false;
	state->saved_meters -= count;
	waiting->count -= count;
	memcpy(ids, waiting->ids, count * sizeof *ids);
	memmove(waiting->ids, waiting->ids + count, waiting->count * sizeof *ids);
	EACH(id, &ids[0], count) {
		struct meter *meter = meter_by_id(state, *id);
		if (!meter)
			continue;
		meter->leases->short_of_disk = false;
		for (enum account account = 0; account < ACCOUNT_COUNT; account++)
			top_up(state, meter, account);
	}
	KERNEL(state, commit);
	return state->saved_meters;
}

static bool is_overlent(const struct state *state, const struct meter *meter, enum account account) {
	if (!meter->leases->of[account].size)
		return false;
	/* With a lease that reaches its limit, a budget that only reports gives just the one byte. */
	struct assessment assessment =
		ledger_assess(state, meter, (struct cost){ .bytes = 1, .account = account });
	return meter->retired || assessment.spend != SPEND_OK || assessment.room <= 1;
}

static void tick(struct state *state, struct endings *ending, struct meter *meter) {
	if (meter->open_count)
		meter->leases->used_ms = state->now_ms;
	/* An open lease is what a power cut costs. */
	if (!meter->flow_count || state->now_ms > meter->leases->used_ms + UNUSED_FOR_MS) {
		end_later(state, ending, meter, ALL_ACCOUNTS);
		if (!meter->flow_count)
			meter_drop_slot(meter);
		return;
	}
	for (enum account account = 0; account < ACCOUNT_COUNT; account++) {
		const struct balance *balance = &meter->accounts[account];
		const struct lease *lease = &meter->leases->of[account];
		/* One that is used up may have been reset, and one in a crowd lent before that gathered. */
		if ((lease->size && !balance->lent) ||
		    (fleet_holds(meter) && is_overlent(state, meter, account)))
			end_later(state, ending, meter, 1U << account);
		else if (!lease->size || balance->lent < lease->size - lease->size / 8)
			top_up(state, meter, account);
	}
}

/* Returns whether it asked the kernel. */
static bool read_meter(struct state *state, struct meter *meter, bool may_have_moved) {
	bool asked = false;
	for (enum account account = 0; account < ACCOUNT_COUNT; account++) {
		const struct lease *lease = &meter->leases->of[account];
		uint64_t before = lease->packets;
		if (!lease->tag || !(lease->unread || (lease->size && may_have_moved)))
			continue;
		asked = true;
		if (KERNEL(state, read_counter, meter, account) && account == ACCOUNT_PAYLOAD &&
		    lease->packets != before)
			budget_watch(state, meter);
	}
	return asked;
}

void leases_read(struct state *state, const struct sandbox *sandbox) {
	struct meter *meter;
	if (!sandbox)
		TAILQ_FOREACH(meter, &state->live_meters, of_live)
			read_meter(state, meter, true);
	else
		LIST_FOREACH(meter, &sandbox->meters_with_slots, with_slot)
			read_meter(state, meter, true);
}

void leases_begin_round(struct state *state, bool may_have_moved) {
	state->round.reading = may_have_moved || (state->round.running && state->round.reading);
	if (state->round.running)
		return;
	state->round.running = true;
	state->round.left = state->live_count;
	state->round.began_ms = state->now_ms;
}

static void keep_or_let_rest(struct state *state, struct meter *meter) {
	bool live = meter->leases->slot;
	EACH(lease, meter->leases->of, ACCOUNT_COUNT)
		live |= lease->tag && lease->unread;
	meter_set_live(state, meter, live);
	if (ledger_has_credit_out(meter))
		ledger_wake(state, meter);
}

static uint64_t lent_in_all(const struct meter *meter) {
	uint64_t sum = 0;
	EACH(lease, meter->leases->of, ACCOUNT_COUNT)
		sum += lease->size;
	return sum;
}

bool leases_tick(struct state *state) {
	struct meter *seen[TICK_EFFORT];
	struct endings ending = { 0 };
	size_t count = 0;
	if (!state->round.running || !KERNEL(state, commit))
		return state->round.running = false;
	state->round.left = MIN(state->round.left, state->live_count);
	for (size_t effort = 0; state->round.left && effort < TICK_EFFORT; state->round.left--) {
		struct meter *meter = seen[count++] = TAILQ_FIRST(&state->live_meters);
		size_t ended = ending.count;
		uint64_t lent = lent_in_all(meter);
		meter_set_live(state, meter, false);
		meter_set_live(state, meter, true); /* and so last */
		bool asked = read_meter(state, meter, state->round.reading);
		if (meter->leases->slot)
			tick(state, &ending, meter);
		effort += asked || ending.count > ended || lent_in_all(meter) > lent ? KERNEL_EFFORT : 1;
	}
	KERNEL(state, commit);
	settle(state, &ending);
	EACH(meter, &seen[0], count)
		keep_or_let_rest(state, *meter);
	return state->round.running = state->round.left || ledger_rest(state, state->round.began_ms);
}

/* Ending more would hold up other sandboxes. Fewer than 64 meters can have that many flows. */
static size_t endings_at_once(const struct state *state) {
	return MAX(state->config->flows_per_sandbox / 64, 256);
}

static bool is_sooner_spared(const struct meter *meter, const struct meter *other, size_t many_flows) {
	if ((meter->flow_count > many_flows) != (other->flow_count > many_flows))
		return meter->flow_count <= many_flows;
	if (!meter->open_count != !other->open_count)
		return !meter->open_count;
	return meter->leases->used_ms < other->leases->used_ms;
}

bool leases_free_slot(struct state *state, struct sandbox *sandbox) {
	struct meter *meter, *spared = NULL;
	size_t most = endings_at_once(state);
	LIST_FOREACH(meter, &sandbox->meters_with_slots, with_slot)
		if (meter->open_count == meter->half_closed_count &&
		    (!spared || is_sooner_spared(meter, spared, most)))
			spared = meter;
	if (!spared || !state->kernel)
		return false;
	size_t left = less_or_zero(spared->flow_count, most);
	TAILQ_EACH_SAFE(flow, &sandbox->closed, of_sandbox)
		if (flow->meter == spared && spared->flow_count > left)
			KERNEL(state, end_flow, flow);
	TAILQ_EACH_SAFE(flow, &sandbox->half_closed, of_half_closed)
		if (flow->meter == spared && spared->flow_count > left)
			KERNEL(state, end_flow, flow);
	if (left)
		return false;
	take_back(state, spared, ALL_ACCOUNTS);
	meter_drop_slot(spared);
	return true;
}

void leases_withdraw(struct state *state, struct sandbox *const *sandboxes, size_t count) {
	struct endings ending = { 0 };
	EACH(sandbox, sandboxes, count)
		end_all_later(state, &ending, *sandbox, ALL_ACCOUNTS);
	settle(state, &ending);
}

void leases_review(struct state *state, struct sandbox *const *sandboxes, size_t count) {
	struct endings ending = { 0 };
	struct meter *meter;
	EACH(sandbox, sandboxes, count)
		LIST_FOREACH(meter, &(*sandbox)->meters_with_slots, with_slot)
			for (enum account account = 0; account < ACCOUNT_COUNT; account++)
				if (is_overlent(state, meter, account))
					end_later(state, &ending, meter, 1U << account);
	settle(state, &ending);
}

/* A packet may have been queued just before the quota came. */
static bool quota_has_room(struct state *state, const struct meter *meter, struct cost cost) {
	uint64_t size = meter->leases->of[cost.account].size, used;
	return size && KERNEL(state, read_quota, meter, cost.account, &used) && used + cost.bytes < size;
}

struct assessment leases_pass(struct state *state, const struct flow *flow, uint32_t id, struct cost cost) {
	struct meter *meter = flow->meter;
	struct balance *balance = &meter->accounts[cost.account];
	struct lease *lease = &meter->leases->of[cost.account];
	if (meter->sandbox->is_in_review)
		return (struct assessment){ .spend = SPEND_DELAY };
	if (!cost.urgent && quota_has_room(state, meter, cost)) {
		KERNEL(state, verdict, id, PASSAGE_RETRY, 0);
		return (struct assessment){ .spend = SPEND_OK };
	}
	/* A quota that has overflowed remembers the packets that it refused, so it cannot be raised. */
	if (!cost.urgent)
		take_back(state, meter, 1U << cost.account);
	struct assessment assessment = leases_assess(state, meter, cost);
	if (cost.account != ACCOUNT_OVERHEAD) /* thinner ACKs are nothing that an operator needs to hear of */
		budget_act(state, meter, flow->host, &assessment);
	if (assessment.wait_ms && !cost.urgent)
		balance->paced_until_ms = state->now_ms + PACED_FOR_MS + MIN(assessment.wait_ms, SECOND_MS);
	if (assessment.spend != SPEND_OK)
		return assessment;
	KERNEL(state, verdict, id, PASSAGE_CHARGED, leases_charge(state, meter, cost));
	if (!lease->draining_since_ms && !lease->size)
		lease->draining_since_ms = state->now_ms;
	if (!meter->leases->draining)
		*APPEND(state->draining.ids, state->draining.count) = meter->id;
	meter->leases->draining = true;
	return assessment;
}

static void reopen(struct state *state, struct meter *meter, bool queue_is_empty) {
	meter->leases->draining = false;
	for (enum account account = 0; account < ACCOUNT_COUNT; account++) {
		struct lease *lease = &meter->leases->of[account];
		if (!lease->draining_since_ms)
			continue;
		if (!queue_is_empty && state->now_ms < lease->draining_since_ms + DRAIN_WITHIN_MS) {
			meter->leases->draining = true;
			continue;
		}
		lease->draining_since_ms = 0;
		if (account == ACCOUNT_PAYLOAD)
			budget_watch(state, meter);
		top_up(state, meter, account);
	}
}

void leases_reopen(struct state *state, bool queue_is_empty) {
	size_t kept = 0;
	EACH(id, state->draining.ids, state->draining.count) {
		struct meter *meter = meter_by_id(state, *id);
		if (meter)
			reopen(state, meter, queue_is_empty);
		if (meter && meter->leases->draining)
			state->draining.ids[kept++] = *id;
	}
	state->draining.count = kept;
	KERNEL(state, commit);
}
