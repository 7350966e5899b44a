/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/groups.h"

#include "judge/pools.h"
#include "judge/tallies.h"

struct group *group_of(struct sandbox *owner) {
	if (!owner->group) {
		owner->group = must_alloc(sizeof *owner->group);
		TAILQ_INIT(&owner->group->lent);
	}
	return owner->group;
}

struct meter *group_next_lent(struct group *group) {
	enum group_kind kind = group->pool ? GROUP_POOL : GROUP_NODE;
	struct meter *meter = TAILQ_FIRST(&group->lent);
	if (meter) {
		TAILQ_REMOVE(&group->lent, meter, in_groups.of_lent[kind]);
		TAILQ_INSERT_TAIL(&group->lent, meter, in_groups.of_lent[kind]);
	}
	return meter;
}

static void set_lent(struct meter *meter, bool lent) {
	struct in_groups *in = &meter->in_groups;
	for (enum group_kind kind = 0; lent != in->lent && kind < GROUP_KINDS; kind++)
		if (in->owners[kind] && lent)
			TAILQ_INSERT_TAIL(&in->owners[kind]->group->lent, meter, in_groups.of_lent[kind]);
		else if (in->owners[kind])
			TAILQ_REMOVE(&in->owners[kind]->group->lent, meter, in_groups.of_lent[kind]);
	in->lent = lent;
}

void group_reset(struct group *group) {
	for (enum account account = 0; group && account < ACCOUNT_COUNT; account++) {
		history_clear(&group->spent[account]);
		history_clear(&group->lost[account]);
	}
}

static void count_in(struct group *group, const struct in_groups *in, int sign) {
	group->sharers += (size_t)sign * in->open;
	/* A lease in audit mode has no end, and would leave the other members none. */
	for (enum account account = 0; account < ACCOUNT_COUNT; account++) {
		group->credit[account].lent +=
			group->pool && in->audit ? 0 : (uint64_t)sign * in->credit[account].lent;
		group->credit[account].unsaved += (uint64_t)sign * in->credit[account].unsaved;
	}
}

/* With a sign of -1, takes the meter's figures out again. */
static void count(const struct meter *meter, int sign) {
	const struct in_groups *in = &meter->in_groups;
	EACH(owner, in->owners, GROUP_KINDS)
		if (*owner && (*owner)->group)
			count_in((*owner)->group, in, sign);
	for (struct tally *tally = meter->sandbox->tallies; tally; tally = tally->next)
		if (tally_covers(tally, meter))
			count_in(&tally->sums, in, sign);
}

void groups_update(struct meter *meter) {
	struct in_groups *in = &meter->in_groups;
	bool lent = false;
	count(meter, -1);
	in->open = meter->open_count;
	for (enum account account = 0; account < ACCOUNT_COUNT; account++) {
		in->credit[account] = balance_credit(&meter->accounts[account]);
		lent |= in->credit[account].lent != 0;
	}
	count(meter, 1);
	set_lent(meter, lent);
}

void groups_leave(struct meter *meter) {
	count(meter, -1);
	set_lent(meter, false);
	meter->in_groups = (struct in_groups){ 0 };
}

void groups_review(const struct state *state, struct meter *meter) {
	const struct sandbox *sandbox = meter->sandbox;
	const struct pool *pool = pool_of(sandbox);
	struct in_groups *in = &meter->in_groups;
	groups_leave(meter);
	if (!meter->of_requests && sandbox->node && sandbox->config->node->budget) {
		in->owners[GROUP_NODE] = sandbox->node;
		group_of(sandbox->node);
	}
	/* One that left while the daemon was down may have spent a lease since. */
	if (!meter->of_requests && pool &&
	    (sandbox->config
	             ? sandbox->config->pool && meter_has_budget(state, meter, &sandbox->config->pool->budget)
	             : pool->config != NULL))
		in->owners[GROUP_POOL] = pool->owner;
	in->audit = sandbox->config && sandbox->config->audit;
	groups_update(meter);
}
