/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/ledger.h"

#include "judge/fleet.h"
#include "judge/grants.h"
#include "judge/groups.h"
#include "judge/meter_lists.h"
#include "judge/pace.h"
#include "judge/pools.h"
#include "judge/tallies.h"
#include "judge/usage.h"

#define ROOM_MAX (4096 * MIB)
#define URGENT_SHARE 32 /* of a paced limit, kept for lookups and handshakes */
#define SEGMENT_SIZE 1500
#define PACKET_EVERY_MS 250
#define IDLE_AFTER_MS (2 * SECOND_MS)
#define RESTS_AT_ONCE 256

struct question {
	const struct state *state;
	const struct meter *meter;
	struct cost cost;
	bool paid;
	struct assessment *out;
};

static const struct budget *in_force(const struct meter *meter, const struct budget *budget) {
	return budget->scope == SCOPE_POOL ? member_terms(meter->sandbox->member) : budget;
}

static struct overrun terms_of(const struct state *state, const struct meter *meter,
                               const struct budget *budget, enum limit limit, enum account account) {
	const struct sandbox_config *config = meter->sandbox->config;
	struct overrun terms = { budget, limit, budget->limits[limit],
		                 .on_exceed = in_force(meter, budget)->on_exceed, .account = account };
	bool seen_in_requests = limit == LIMIT_REQUESTS_PER_MINUTE || limit == LIMIT_WRITES_PER_MINUTE;
	if (!meter->of_requests)
		terms.value = (account == ACCOUNT_OVERHEAD ? overhead_limit : packet_limit)(
			config_of(state, meter->sandbox), config, in_force(meter, budget), limit);
	if (!limit_counts_bytes(limit) && seen_in_requests != meter->of_requests)
		terms.value = 0;
	if (budget->scope == SCOPE_FLEET && !(fleet_holds(meter) && budget->on_exceed == ON_EXCEED_THROTTLE))
		terms.value = 0;
	if (grant_lifts(state, meter, budget, limit, account))
		terms.value = 0;
	/* Its requests are judged one by one, so its packets cause no quarantine. */
	terms.backstop = !meter->of_requests && account == ACCOUNT_PAYLOAD && limit_counts_bytes(limit) &&
	                 is_backstop(config, budget);
	if (terms.backstop || account != ACCOUNT_PAYLOAD)
		terms.on_exceed = MAX(terms.on_exceed, ON_EXCEED_THROTTLE);
	if (config ? config->audit : config_of(state, meter->sandbox)->audit)
		terms.on_exceed = ON_EXCEED_FINDING;
	return terms;
}

struct overrun ledger_usage(const struct state *state, const struct meter *meter, const struct budget *budget,
                            enum limit limit) {
	struct overrun terms = terms_of(state, meter, budget, limit, ACCOUNT_PAYLOAD);
	if (terms.value) {
		struct usage is = usage_of(state, meter, &terms, NULL);
		terms.used = is.spent + is.flow_control;
	}
	return terms;
}

static bool is_paced(const struct question *asked, const struct overrun *terms) {
	return terms->on_exceed == ON_EXCEED_THROTTLE && terms->limit < LIMIT_BYTES_TOTAL &&
	       !asked->meter->of_requests;
}

/* What it must leave for others. Its own lookups and handshakes may go a little further. */
static uint64_t left_for_others(const struct question *asked, const struct usage *is) {
	return asked->cost.urgent ? is->for_others / 2 : is->for_others;
}

static struct pace pace_of(const struct question *asked, const struct overrun *terms,
                           const struct usage *is) {
	uint64_t value = MAX(less_or_zero(terms->value, is->elsewhere), 1);
	uint64_t spare = terms->budget->scope == SCOPE_POOL ? MIN(left_for_others(asked, is), value / 2)
	                 : asked->cost.urgent               ? 0
	                                                    : value / URGENT_SHARE;
	uint64_t burst = terms->account == ACCOUNT_PAYLOAD ? value - value / 4 : value / 2;
	bool even = !asked->cost.urgent && terms->limit == LIMIT_BYTES_PER_MINUTE &&
	            terms->account == asked->cost.account &&
	            asked->state->now_ms < asked->meter->accounts[terms->account].paced_until_ms;
	/* Under a tiny limit, a whole segment must still get through. */
	return (struct pace){ terms->limit, value - spare,
		              MAX(burst - spare, MIN(value - spare, SEGMENT_SIZE)), even };
}

static void limit_packets(struct assessment *out, uint64_t bytes) {
	out->packet_max = out->packet_max ? MIN(out->packet_max, bytes) : bytes;
}

/* Returns the room under the pace, open leases included. */
static uint64_t keep_pace(const struct question *asked, const struct overrun *terms, const struct usage *is,
                          uint64_t need) {
	const struct pace pace = pace_of(asked, terms, is);
	uint64_t by_age[WINDOW_BUCKETS] = { 0 }, used = usage_in_all(is) - is->elsewhere;
	/* Far from the limit, when it was spent hardly matters. */
	if (!pace.even && used + is->open + need <= pace.burst / 2)
		return pace.burst - used;
	usage_of(asked->state, asked->meter, terms, by_age);
	int64_t room = pace_room(&pace, by_age, asked->state->now_ms);
	if (room < (int64_t)need) {
		struct assessment *out = asked->out;
		out->wait_ms = MAX(out->wait_ms, 1 + pace_wait_ms(&pace, (uint64_t)((int64_t)need - room)));
		limit_packets(out, MAX(pace_trickle(&pace, PACKET_EVERY_MS), 1));
	}
	return (uint64_t)MAX(room, 0);
}

/* Cuts `room` down to what the disk has reserved. */
static enum spend mind_disk(const struct question *asked, const struct overrun *terms, const struct usage *is,
                            uint64_t need, uint64_t *room) {
	bool idle = !usage_owner(asked->meter, terms->budget)->busy_on_disk && !asked->meter->of_requests;
	uint64_t reserve = is->reserve;
	if (!asked->cost.urgent && !asked->meter->of_requests)
		reserve = idle && terms->limit == LIMIT_BYTES_TOTAL ? 0 : reserve - reserve / 8;
	uint64_t covered = less_or_zero(reserve, is->unsaved + is->open);
	asked->out->short_of_disk |= covered < *room && (idle || is->unsaved > reserve / 4);
	*room = MIN(*room, covered);
	if (need > *room && (is->open || is->unsaved || idle))
		return is->open ? SPEND_RECLAIM : SPEND_AWAIT_DISK;
	/* Only BIG TCP makes such a packet. */
	if (need > is->reserve && !asked->meter->of_requests) {
		limit_packets(asked->out, is->reserve);
		return SPEND_DELAY;
	}
	*room = MAX(*room, need);
	return SPEND_OK;
}

static bool is_exceeded(const struct question *asked, const struct overrun *terms, const struct usage *is,
                        uint64_t need) {
	if (asked->cost.account != ACCOUNT_PAYLOAD)
		return false;
	/* A connection that has no room for one segment would only be ended again. */
	if (terms->on_exceed == ON_EXCEED_REFUSE && asked->cost.connections &&
	    limit_counts_bytes(terms->limit))
		need = MIN(SEGMENT_SIZE, terms->value);
	return is->spent + left_for_others(asked, is) + need > terms->value;
}

static void assess_limit(const struct question *asked, struct overrun terms, uint64_t need) {
	static const enum spend penalties[] = { [ON_EXCEED_DENY] = SPEND_DENY,
		                                [ON_EXCEED_REFUSE] = SPEND_REFUSE,
		                                [ON_EXCEED_THROTTLE] = SPEND_THROTTLE };
	struct assessment *out = asked->out;
	if (!terms.value || (terms.on_exceed == ON_EXCEED_FINDING && terms.account != ACCOUNT_PAYLOAD))
		return;
	struct usage is = usage_of(asked->state, asked->meter, &terms, NULL);
	if (asked->paid) {
		is.spent = less_or_zero(is.spent, need);
		is.unsaved = less_or_zero(is.unsaved, need);
	}
	uint64_t room = less_or_zero(terms.value, usage_in_all(&is) + left_for_others(asked, &is));
	if (is_paced(asked, &terms))
		room = MIN(room, keep_pace(asked, &terms, &is, need));
	bool exceeded = is_exceeded(asked, &terms, &is, need), held = need > room;
	enum spend spend = SPEND_OK;
	terms.lacks_credit = !held && need > is.credit;
	if (terms.lacks_credit && limit_counts_bytes(terms.limit))
		limit_packets(out, MAX(is.credit, SEGMENT_SIZE));
	room = less_or_zero(MIN(room, is.credit), is.open);
	terms.used = is.spent + is.flow_control;
	terms.withheld = is.other;

	if (terms.on_exceed == ON_EXCEED_FINDING) {
		/* Its only hold on a lease is to end it at the limit, so that the daemon hears of the
		 * crossing. */
		room = is.spent + need > terms.value
		               ? ROOM_MAX
		               : MAX(need, less_or_zero(terms.value, is.spent + is.open));
	} else if (exceeded) {
		spend = penalties[terms.on_exceed];
	} else if (need > room) {
		spend = is.open ? SPEND_RECLAIM : SPEND_DELAY;
	} else if (limit_counts_bytes(terms.limit)) {
		spend = mind_disk(asked, &terms, &is, need, &room);
	}

	if (terms.on_exceed == ON_EXCEED_FINDING ? exceeded : terms.backstop && held)
		out->finding = terms;
	if (terms.account == ACCOUNT_PAYLOAD && is.spent >= terms.value - terms.value / 5 &&
	    terms.budget->scope != SCOPE_FLEET)
		out->warning = terms;
	if (limit_counts_bytes(terms.limit))
		out->room = MIN(out->room, room);
	out->sharers = MAX(out->sharers, is.sharers);
	out->unsaved = MAX(out->unsaved, is.unsaved);
	/* A limit that is reached says more than credit that is on its way. */
	if (spend > out->spend || (spend == out->spend && out->overrun.lacks_credit && held)) {
		out->spend = spend;
		out->overrun = terms;
	}
}

static uint64_t cost_in(struct cost cost, enum limit limit) {
	switch (limit) {
	case LIMIT_CONNECTIONS_PER_MINUTE:
		return cost.connections;
	case LIMIT_REQUESTS_PER_MINUTE:
		return cost.requests;
	case LIMIT_WRITES_PER_MINUTE:
		return cost.writes;
	default:
		return cost.bytes;
	}
}

static void assess_budget(const struct question *asked, const struct budget *budget, enum limit limit) {
	const struct cost *cost = &asked->cost;
	struct overrun terms = terms_of(asked->state, asked->meter, budget, limit, cost->account);
	uint64_t need = cost_in(*cost, limit);
	/* A request without a body still shows in the log as over a budget that only reports. */
	bool concerned = limit_counts_bytes(limit) &&
	                 (cost->requests || (cost->connections && terms.on_exceed == ON_EXCEED_REFUSE));
	if (!terms.value || (!need && !concerned))
		return;
	if (cost->account == ACCOUNT_FLOW_CONTROL) {
		assess_limit(asked, terms_of(asked->state, asked->meter, budget, limit, ACCOUNT_PAYLOAD),
		             need);
		terms.value /= 2;
	}
	assess_limit(asked, terms, need);
	/* ACKs are thinned from the start, or one fast download would use up a small limit for the day. */
	if (cost->account == ACCOUNT_OVERHEAD && !cost->urgent && limit != LIMIT_BYTES_PER_MINUTE) {
		terms.limit = LIMIT_BYTES_PER_MINUTE;
		terms.value = MAX(terms.value / 4, OVERHEAD_LIMIT_MIN);
		uint64_t written = in_force(asked->meter, budget)->limits[terms.limit];
		if (!written || terms.value < written)
			assess_limit(asked, terms, need);
	}
}

void ledger_assess_alone(const struct state *state, const struct meter *meter, const struct budget *budget,
                         struct cost cost, bool paid, struct assessment *out) {
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		if (in_force(meter, budget)->limits[limit] || limit == LIMIT_BYTES_PER_DAY)
			assess_budget(&(struct question){ state, meter, cost, paid, out }, budget, limit);
}

/* A grant never throttles or quarantines. What does not fit waits until its flow has another meter. */
static void assess_grant(const struct question *asked) {
	static const struct budget of_one_host = { .scope = SCOPE_HOST };
	const struct overrun terms = { .budget = &of_one_host, .limit = LIMIT_BYTES_TOTAL };
	const struct grant *grant = grant_paying(asked->meter->sandbox, asked->meter->host);
	const struct usage is = grant ? usage_of_grant(asked->state, grant) : (struct usage){ 0 };
	struct assessment *out = asked->out;
	uint64_t left = grant ? less_or_zero(grant_limit(asked->state, grant), is.spent) : 0;
	uint64_t need = asked->cost.bytes, room = less_or_zero(left, is.open);
	out->short_of_grant = need > left;
	enum spend spend = need > left   ? SPEND_DELAY
	                   : need > room ? SPEND_RECLAIM
	                                 : mind_disk(asked, &terms, &is, need, &room);
	out->room = MIN(out->room, room);
	if (spend > out->spend) {
		out->spend = spend;
		out->overrun = (struct overrun){ 0 };
	}
}

struct assessment ledger_assess(const struct state *state, const struct meter *meter, struct cost cost) {
	struct assessment out = { .room = ROOM_MAX, .sharers = 1 };
	EACH_BIT(index, meter->budgets)
		ledger_assess_alone(state, meter, meter_budget(state, meter, index), cost, false, &out);
	if (meter->granted && !meter->of_requests && cost.bytes && cost.account != ACCOUNT_OVERHEAD)
		assess_grant(&(struct question){ state, meter, cost, false, &out });
	return out;
}

void ledger_unlist(struct state *state, struct sandbox *sandbox) {
	if (sandbox->among_busy)
		TAILQ_REMOVE(&state->busy, sandbox, of_busy);
	sandbox->among_busy = false;
}

static void wake(struct state *state, struct meter *meter, struct sandbox *owner) {
	if (!owner)
		return;
	owner->active_ms = state->now_ms;
	ledger_unlist(state, owner);
	TAILQ_INSERT_TAIL(&state->busy, owner, of_busy);
	owner->among_busy = true;
	if (owner->busy_since_ms)
		return;
	owner->busy_since_ms = state->now_ms + 1; /* never 0 */
	record_change(state, &owner->record);
	record_change(state, &meter->record); /* by which ledger_saved() hears of it */
	state->save_due = true;
}

void ledger_wake(struct state *state, struct meter *meter) {
	meter_set_live(state, meter, true);
	wake(state, meter, meter->sandbox);
	EACH(owner, meter->in_groups.owners, GROUP_KINDS)
		wake(state, meter, *owner);
}

bool ledger_has_credit_out(const struct meter *meter) {
	EACH(balance, meter->accounts, ACCOUNT_COUNT)
		if (balance->lent || balance->charged != balance->saved)
			return true;
	return false;
}

static void rest(struct state *state, struct sandbox *sandbox) {
	if (sandbox->busy_since_ms)
		record_change(state, &sandbox->record);
	sandbox->busy_since_ms = 0;
	sandbox->busy_on_disk = false;
	ledger_unlist(state, sandbox);
}

bool ledger_rest(struct state *state, uint64_t woken_since_ms) {
	for (size_t count = 0; count < RESTS_AT_ONCE; count++) {
		struct sandbox *sandbox = TAILQ_FIRST(&state->busy);
		if (!sandbox || sandbox->active_ms >= woken_since_ms ||
		    state->now_ms < sandbox->active_ms + IDLE_AFTER_MS)
			return false;
		rest(state, sandbox);
	}
	return true;
}

void ledger_start_again(struct state *state) {
	HASH_EACH(sandbox, state->sandboxes)
		if (!sandbox->busy_on_disk) {
			rest(state, sandbox);
		} else if (!sandbox->among_busy) {
			TAILQ_INSERT_HEAD(&state->busy, sandbox, of_busy);
			sandbox->among_busy = true;
		}
}

void ledger_saving(struct meter *meter) {
	meter->saving_busy_ms = meter->sandbox->busy_since_ms;
	EACH(owner, meter->in_groups.owners, GROUP_KINDS)
		meter->saving_busy_ms = MAX(meter->saving_busy_ms, *owner ? (*owner)->busy_since_ms : 0);
	EACH(balance, meter->accounts, ACCOUNT_COUNT)
		balance->saving = balance->charged;
}

void ledger_saved(struct meter *meter) {
	struct sandbox *owners[] = { meter->sandbox, meter->in_groups.owners[GROUP_NODE],
		                     meter->in_groups.owners[GROUP_POOL] };
	EACH(owner, owners, COUNT(owners))
		if (*owner && (*owner)->busy_since_ms && (*owner)->busy_since_ms <= meter->saving_busy_ms)
			(*owner)->busy_on_disk = true;
	EACH(balance, meter->accounts, ACCOUNT_COUNT)
		balance->saved = balance->saving;
	groups_update(meter);
}

static void add_cost(struct history *history, uint64_t at_ms, struct cost cost) {
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		if (!(cost.unlisted >> limit & 1))
			history_add(history, limit, at_ms, cost_in(cost, limit));
}

static void charge_groups(struct state *state, struct meter *meter, struct cost cost, uint64_t at_ms,
                          bool lost) {
	struct sandbox *sandbox = meter->sandbox;
	groups_update(meter);
	meter_set_live(state, meter, true);
	for (struct tally *tally = sandbox->tallies; tally; tally = tally->next)
		if (tally_covers(tally, meter))
			add_cost(&(lost ? tally->sums.lost : tally->sums.spent)[cost.account], at_ms, cost);
	EACH(owner, meter->in_groups.owners, GROUP_KINDS) {
		struct group *group = *owner ? (*owner)->group : NULL;
		if (!group)
			continue;
		add_cost(&(lost ? group->lost : group->spent)[cost.account], at_ms, cost);
		record_change(state, &(*owner)->record);
		if (group->pool)
			pool_draw(group->pool, cost);
		if (group->pool && !lost) {
			add_cost(&sandbox->member->drawn[cost.account], at_ms, cost);
			record_change(state, &sandbox->record);
		}
	}
}

void ledger_charge(struct state *state, struct meter *meter, struct cost cost, uint64_t at_ms) {
	if (cost.account == ACCOUNT_OVERHEAD)
		cost.unlisted |= 1U << LIMIT_BYTES_TOTAL;
	add_cost(&meter->accounts[cost.account].spent, at_ms, cost);
	meter->accounts[cost.account].charged += cost.bytes;
	charge_groups(state, meter, cost, at_ms, false);
	grants_charge(state, meter, cost.account, cost.bytes);
	record_change(state, &meter->record);
	ledger_wake(state, meter);
}

uint64_t ledger_at_stake(const struct state *state, const struct meter *meter, enum account account) {
	bool enforced = !meter->sandbox->config || sandbox_is_closed(meter->sandbox->config) ||
	                (meter->granted && account != ACCOUNT_OVERHEAD);
	EACH_BIT(index, meter->budgets) {
		const struct budget *budget = meter_budget(state, meter, index);
		enforced |= budget_limits_bytes(budget) && budget->on_exceed != ON_EXCEED_FINDING &&
		            budget->scope != SCOPE_FLEET && meter->sandbox->config &&
		            !meter->sandbox->config->audit;
	}
	return enforced || !meter->budgets ? meter->accounts[account].lent : 0;
}

void ledger_lose(struct state *state, struct meter *meter, enum account account, uint64_t bytes,
                 uint64_t at_ms) {
	if (!bytes)
		return;
	history_add_bytes(&meter->accounts[account].lost, at_ms, bytes);
	meter->accounts[account].charged += bytes;
	charge_groups(state, meter, (struct cost){ .bytes = bytes, .account = account }, at_ms, true);
	grants_charge(state, meter, account, bytes);
	record_change(state, &meter->record);
}

void ledger_lose_unmetered(struct state *state, struct sandbox *sandbox, enum account account,
                           uint64_t bytes) {
	struct grant *grant;
	TAILQ_FOREACH(grant, &sandbox->grants, of_sandbox)
		if (grant->bytes && !grant->spent && account != ACCOUNT_OVERHEAD) {
			grant->used += bytes;
			record_change(state, &sandbox->record);
		}
	ledger_lose(state, meter_of_unknown_host(state, sandbox), account, bytes, state->now_ms);
}

void ledger_lose_reserve(struct state *state, struct sandbox *sandbox, uint64_t at_ms) {
	struct grant *grant;
	TAILQ_FOREACH(grant, &sandbox->grants, of_sandbox)
		if (grant->bytes && !grant->spent)
			grant->used += usage_reserve_of_grant(state, grant, sandbox->busy_since_ms);
	history_add_bytes(sandbox->busy_since_ms ? &sandbox->losses : &sandbox->idle_losses, at_ms, 1);
	record_change(state, &sandbox->record);
}
