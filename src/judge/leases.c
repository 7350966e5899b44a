/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/leases.h"
#include "judge/overruns.h"

#include "judge/fleet.h"
#include "judge/flow_queue.h"

/* Small enough to share, large enough that a request seldom meets the end of one. */
#define LEASE_WHOLE (256 * KIB)
#define LEASE_MIN KIB
#define PACED_LEASE_MIN (64 * KIB) /* under a slower pace, packets are granted one by one */
#define PACED_FOR_MS (3 * SECOND_MS)
#define READ_EVERY_MS 10
#define UNUSED_FOR_MS SECOND_MS

#define KERNEL(world, call, ...) (world)->kernel->call((world)->kernel_context, ##__VA_ARGS__)

enum { ALL_ACCOUNTS = (1U << ACCOUNT_COUNT) - 1 };

struct ending {
	struct meter *meter;
	enum account account;
};

struct endings {
	struct ending *items;
	size_t count;
};

static void end_later(struct world *world, struct endings *ending, struct meter *meter, unsigned accounts) {
	for (enum account account = 0; account < ACCOUNT_COUNT; account++)
		if (accounts >> account & 1 && meter->leases->of[account].size) {
			KERNEL(world, set_quota, meter, account, 0);
			*APPEND(ending->items, ending->count) = (struct ending){ meter, account };
		}
}

/* A reading is final only once the quota is gone. */
static void settle(struct world *world, struct endings *ending) {
	bool sound = ending->count && KERNEL(world, commit);
	EACH(lease, ending->items, ending->count) {
		sound = sound && KERNEL(world, read_counter, lease->meter, lease->account);
		lease->meter->leases->of[lease->account].size = 0;
		if (sound)
			lease->meter->accounts[lease->account].lent = 0;
	}
	free(ending->items);
}

static void take_back(struct world *world, struct meter *meter, unsigned accounts) {
	struct endings ending = { 0 };
	end_later(world, &ending, meter, accounts);
	settle(world, &ending);
}

static void end_all_later(struct world *world, struct endings *ending, const struct sandbox *sandbox,
                          unsigned accounts) {
	struct meter *meter;
	TAILQ_FOREACH(meter, &sandbox->meters, link)
		end_later(world, ending, meter, accounts);
}

static void reclaim(struct world *world, const struct meter *meter, enum account account) {
	const struct sandbox *node = meter->sandbox->node, *member;
	unsigned overhead = 1U << ACCOUNT_OVERHEAD,
		 accounts = account == ACCOUNT_OVERHEAD ? overhead : ALL_ACCOUNTS & ~overhead;
	struct endings ending = { 0 };
	if (!node || !node->config->node->budget)
		end_all_later(world, &ending, meter->sandbox, accounts);
	else
		TAILQ_FOREACH(member, &node->members, membership)
			end_all_later(world, &ending, member, accounts);
	settle(world, &ending);
}

bool leases_count(struct world *world, struct meter *meter, enum account account, struct reading counter) {
	struct books *books = &meter->accounts[account];
	struct lease *lease = &meter->leases->of[account];
	if (counter.packets < lease->packets)
		return false;
	uint64_t passed = less_or_zero(counter.bytes, lease->counted);
	lease->packets = counter.packets;
	lease->unread = false;
	/* It may fall short: the kernel drops queued packets when a table goes, and their grants must not be
	 * kept. */
	lease->counted = counter.bytes;
	books->lent = less_or_zero(books->lent, passed);
	if (passed)
		ledger_charge(world, meter, (struct cost){ .bytes = passed, .account = account },
		              world->now_ms);
	return true;
}

struct assessment leases_assess(struct world *world, struct meter *meter, struct cost cost) {
	ledger_wake(world, meter);
	struct assessment assessment = ledger_assess(world, meter, cost);
	if (assessment.spend == SPEND_RECLAIM) {
		reclaim(world, meter, cost.account);
		assessment = ledger_assess(world, meter, cost);
	}
	world->save_due |= assessment.spend == SPEND_AWAIT_DISK;
	return assessment;
}

uint32_t leases_charge(struct world *world, struct meter *meter, struct cost cost) {
	struct lease *lease = &meter->leases->of[cost.account];
	ledger_charge(world, meter, cost, world->now_ms);
	if (!world->kernel || !cost.bytes)
		return 0;
	if (!lease->tag) {
		KERNEL(world, add_counter, meter, cost.account);
		KERNEL(world, commit);
	}
	lease->counted += cost.bytes;
	lease->unread = true;
	return lease->tag;
}

static uint64_t lease_wanted(enum account account, uint64_t room, size_t sharers) {
	uint64_t share = room / (sharers + 1);
	return account == ACCOUNT_PAYLOAD ? MIN(room, MAX(share, LEASE_WHOLE / sharers)) : share;
}

static void lend(struct world *world, struct meter *meter, enum account account, uint64_t bytes) {
	struct books *books = &meter->accounts[account];
	struct lease *lease = &meter->leases->of[account];
	if (!lease->tag)
		KERNEL(world, add_counter, meter, account);
	else if (!lease->size && lease->unread)
		KERNEL(world, read_counter, meter, account);
	KERNEL(world, set_quota, meter, account, lease->size + bytes);
	lease->size += bytes;
	books->lent += bytes;
}

static void top_up(struct world *world, struct meter *meter, enum account account) {
	const struct books *books = &meter->accounts[account];
	const struct lease *lease = &meter->leases->of[account];
	/* Until a reload has moved its flows to their new meters, the old ones may lack the budget that
	 * applies. */
	if (!meter->open_count || meter->retired || meter->sandbox->review_due || lease->draining_since_ms ||
	    (account == ACCOUNT_FLOW_CONTROL && !lease->tag) || flow_queues_hold(meter, account) ||
	    !KERNEL(world, may_lend))
		return;
	ledger_wake(world, meter);
	struct assessment assessment =
		ledger_assess(world, meter, (struct cost){ .bytes = 1, .account = account });
	uint64_t wanted = lease_wanted(account, assessment.room + books->lent, assessment.sharers);
	uint64_t least = world->now_ms < books->paced_until_ms ? PACED_LEASE_MIN : LEASE_MIN;
	if (assessment.spend == SPEND_OK && books->lent < wanted - wanted / 4 &&
	    wanted - books->lent >= least)
		lend(world, meter, account, wanted - books->lent);
	if (assessment.short_of_disk && !meter->leases->short_of_disk) {
		meter->leases->short_of_disk = world->save_due = true;
		*APPEND(world->short_of_disk.ids, world->short_of_disk.count) = meter->id;
	}
}

void leases_offer(struct world *world, struct meter *meter) {
	bool fresh = world->now_ms < meter->leases->read_ms + READ_EVERY_MS;
	for (enum account account = 0; account < ACCOUNT_COUNT; account++)
		if (!meter->leases->of[account].size ||
		    (!fresh && KERNEL(world, read_counter, meter, account)))
			top_up(world, meter, account);
	if (!fresh)
		meter->leases->read_ms = world->now_ms;
	KERNEL(world, commit);
}

void leases_saved(struct world *world) {
	AUTO_FREE uint64_t *ids = world->short_of_disk.ids;
	size_t count = world->short_of_disk.count;
	world->short_of_disk = (struct meter_ids){ 0 };
	EACH(id, ids, count) {
		struct meter *meter = meter_by_id(world, *id);
		if (!meter)
			continue;
		meter->leases->short_of_disk = false;
		for (enum account account = 0; account < ACCOUNT_COUNT; account++)
			top_up(world, meter, account);
	}
	KERNEL(world, commit);
}

static bool is_overlent(const struct world *world, const struct meter *meter, enum account account) {
	if (!meter->leases->of[account].size)
		return false;
	/* With a lease that reaches its limit, a budget that only reports gives just the one byte. */
	struct assessment assessment =
		ledger_assess(world, meter, (struct cost){ .bytes = 1, .account = account });
	return meter->retired || assessment.spend != SPEND_OK || assessment.room <= 1;
}

static void tend(struct world *world, struct endings *ending, struct meter *meter) {
	if (meter->open_count)
		meter->leases->used_ms = world->now_ms;
	/* An open lease is what a power cut costs. */
	if (!meter->flow_count || world->now_ms > meter->leases->used_ms + UNUSED_FOR_MS) {
		end_later(world, ending, meter, ALL_ACCOUNTS);
		meter->leases->slot = meter->flow_count ? meter->leases->slot : 0;
		return;
	}
	for (enum account account = 0; account < ACCOUNT_COUNT; account++) {
		const struct books *books = &meter->accounts[account];
		const struct lease *lease = &meter->leases->of[account];
		/* One that is used up may have been reset, and one in a crowd lent before that gathered. */
		if ((lease->size && !books->lent) ||
		    (fleet_holds(meter) && is_overlent(world, meter, account)))
			end_later(world, ending, meter, 1U << account);
		else if (!lease->size || books->lent < lease->size - lease->size / 8)
			top_up(world, meter, account);
	}
}

void leases_tend(struct world *world) {
	struct endings ending = { 0 };
	if (!KERNEL(world, commit))
		return;
	HASH_EACH(meter, world->meters)
		if (meter->leases->slot)
			tend(world, &ending, meter);
	KERNEL(world, commit);
	settle(world, &ending);
	ledger_rest(world);
}

bool leases_free_slot(struct world *world, struct sandbox *sandbox) {
	struct meter *meter, *oldest = NULL;
	TAILQ_FOREACH(meter, &sandbox->meters, link)
		if (meter->leases->slot && !meter->open_count &&
		    (!oldest || meter->leases->used_ms < oldest->leases->used_ms))
			oldest = meter;
	if (!oldest || !world->kernel)
		return false;
	TAILQ_EACH_SAFE(flow, &sandbox->closed, of_sandbox)
		if (flow->meter == oldest)
			KERNEL(world, end_flow, flow);
	take_back(world, oldest, ALL_ACCOUNTS);
	oldest->leases->slot = 0;
	return true;
}

void leases_withdraw(struct world *world, struct sandbox *const *sandboxes, size_t count) {
	struct endings ending = { 0 };
	EACH(sandbox, sandboxes, count)
		end_all_later(world, &ending, *sandbox, ALL_ACCOUNTS);
	settle(world, &ending);
}

void leases_review(struct world *world, struct sandbox *const *sandboxes, size_t count) {
	struct endings ending = { 0 };
	struct meter *meter;
	EACH(sandbox, sandboxes, count)
		TAILQ_FOREACH(meter, &(*sandbox)->meters, link)
			for (enum account account = 0; account < ACCOUNT_COUNT; account++)
				if (is_overlent(world, meter, account))
					end_later(world, &ending, meter, 1U << account);
	settle(world, &ending);
}

/* A packet may have been queued just before the quota came. */
static bool quota_has_room(struct world *world, const struct meter *meter, struct cost cost) {
	uint64_t size = meter->leases->of[cost.account].size, used;
	return size && KERNEL(world, read_quota, meter, cost.account, &used) && used + cost.bytes < size;
}

struct assessment leases_pass(struct world *world, const struct flow *flow, uint32_t id, struct cost cost) {
	struct meter *meter = flow->meter;
	struct books *books = &meter->accounts[cost.account];
	struct lease *lease = &meter->leases->of[cost.account];
	if (meter->sandbox->review_due)
		return (struct assessment){ .spend = SPEND_DELAY };
	if (!cost.urgent && quota_has_room(world, meter, cost)) {
		KERNEL(world, verdict, id, PASSAGE_RETRY, 0);
		return (struct assessment){ .spend = SPEND_OK };
	}
	/* A quota that has overflowed remembers the packets that it refused, so it cannot be raised. */
	if (!cost.urgent)
		take_back(world, meter, 1U << cost.account);
	struct assessment assessment = leases_assess(world, meter, cost);
	if (cost.account != ACCOUNT_OVERHEAD) /* thinner ACKs are nothing that an operator needs to hear of */
		budget_act(world, meter, flow->host, &assessment);
	if (assessment.wait_ms && !cost.urgent)
		books->paced_until_ms = world->now_ms + PACED_FOR_MS + MIN(assessment.wait_ms, SECOND_MS);
	if (assessment.spend != SPEND_OK)
		return assessment;
	KERNEL(world, verdict, id, PASSAGE_GRANT, leases_charge(world, meter, cost));
	if (!lease->draining_since_ms && !lease->size)
		lease->draining_since_ms = world->now_ms;
	if (!meter->leases->draining)
		*APPEND(world->draining.ids, world->draining.count) = meter->id;
	meter->leases->draining = true;
	return assessment;
}

static void reopen(struct world *world, struct meter *meter, bool queue_is_empty) {
	meter->leases->draining = false;
	for (enum account account = 0; account < ACCOUNT_COUNT; account++) {
		struct lease *lease = &meter->leases->of[account];
		if (!lease->draining_since_ms)
			continue;
		if (!queue_is_empty && world->now_ms < lease->draining_since_ms + DRAIN_WITHIN_MS) {
			meter->leases->draining = true;
			continue;
		}
		lease->draining_since_ms = 0;
		if (account == ACCOUNT_PAYLOAD)
			budget_watch(world, meter);
		top_up(world, meter, account);
	}
}

void leases_reopen(struct world *world, bool queue_is_empty) {
	size_t kept = 0;
	EACH(id, world->draining.ids, world->draining.count) {
		struct meter *meter = meter_by_id(world, *id);
		if (meter)
			reopen(world, meter, queue_is_empty);
		if (meter && meter->leases->draining)
			world->draining.ids[kept++] = *id;
	}
	world->draining.count = kept;
	KERNEL(world, commit);
}

bool leases_recover_counter(struct world *world, struct sandbox *sandbox, struct meter *meter,
                            enum account account, struct reading counter, bool leases_known) {
	uint64_t unsaved = less_or_zero(counter.bytes, meter ? meter->leases->of[account].counted : 0);
	if (meter && !leases_count(world, meter, account, counter))
		return false;
	if (!meter && unsaved)
		ledger_lose(world, meter = meter_of_unknown_host(world, sandbox), account, unsaved,
		            world->now_ms);
	/* Each SYN among them paid for an ACK, which passes no counter and may be a little larger. */
	if (unsaved && account == ACCOUNT_OVERHEAD && !leases_known)
		ledger_lose(world, meter, account, unsaved + unsaved / 3,
		            world->now_ms + HANDSHAKE_WITHIN_MS);
	return true;
}

void leases_recover(struct world *world, const struct recovery *recovery) {
	HASH_EACH(meter, world->meters)
		for (enum account account = 0; account < ACCOUNT_COUNT; account++) {
			struct books *books = &meter->accounts[account];
			struct lease *lease = &meter->leases->of[account];
			if (lease->counted || lease->packets || books->lent)
				record_change(world, &meter->record);
			if ((!recovery->intact || recovery->touched) && recovery->leases_known)
				ledger_lose(world, meter, account, ledger_at_stake(world, meter, account),
				            recovery->lost_at_ms);
			lease->tag = 0;
			lease->counted = lease->packets = lease->size = books->lent = 0;
		}
	if (!recovery->intact && !recovery->leases_known)
		HASH_EACH(sandbox, world->sandboxes)
			ledger_lose_reserve(world, sandbox, recovery->lost_at_ms);
	/* The next loss is counted from here. */
	HASH_EACH(sandbox, world->sandboxes)
		if (sandbox->busy_since_ms && !sandbox->busy_on_disk) {
			sandbox->busy_since_ms = 0;
			record_change(world, &sandbox->record);
		}
	world->save_due = true;
}
