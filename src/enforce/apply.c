/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/apply.h"

#include "enforce/endings.h"
#include "enforce/links.h"
#include "enforce/plan.h"
#include "enforce/ports.h"
#include "enforce/quotas.h"
#include "enforce/resync.h"
#include "enforce/reviews.h"
#include "enforce/rules.h"
#include "judge/containment.h"
#include "judge/membership.h"
#include "judge/pools.h"

#define REPAIR_EVERY_MS 100
#define RETRY_EVERY_MS SECOND_MS
#define CONTAINMENTS_AT_ONCE 64

static char *replace_tables(struct enforcer *enforcer) {
	if (!enforcer->listening)
		return rules_load(enforcer);
	quotas_recover(enforcer, true);
	/* The guard's elements may have been in the transaction that failed. */
	int error = rules_install_guard(enforcer);
	char *fault = error ? must_format("cannot renew table " NFT_GUARD_TABLE ": %s", strerror(-error))
	                    : rules_load(enforcer);
	if (!fault)
		resync_sweep(enforcer);
	return fault;
}

static bool repair(struct enforcer *enforcer) {
	uint64_t noticed_ms = enforcer->state->now_ms;
	AUTO_FREE char *fault = replace_tables(enforcer);
	enforcer_read_clock(enforcer);
	enforcer->rules.retry_ms = enforcer->state->now_ms + (fault ? RETRY_EVERY_MS : REPAIR_EVERY_MS);
	if (fault) {
		enforcer_warn(enforcer, "cannot put the rules back: %s", fault);
	} else if (enforcer->listening) {
		enforcer->rules.restored++;
		enforcer->listener->repaired(enforcer->context, enforcer->state->now_ms - noticed_ms);
	}
	return !fault;
}

void apply_repairs(struct enforcer *enforcer) {
	if (enforcer->rules.needs_repair && enforcer->state->now_ms >= enforcer->rules.retry_ms)
		repair(enforcer);
}

/* Callers go on to say that it is in force, so a repair cannot wait. */
static bool took_effect(struct enforcer *enforcer, int error) {
	return (!error && !enforcer->rules.needs_repair) || repair(enforcer);
}

void change_remove(struct enforcer *enforcer, struct change *change, struct sandbox *sandbox) {
	leases_withdraw(enforcer->state, &sandbox, 1);
	plan_sandbox(&change->before, sandbox);
	state_detach(enforcer->state, sandbox);
	record_change(enforcer->state, &sandbox->record);
	*APPEND(change->sandboxes, change->count) = sandbox;
}

struct sandbox *change_add(struct enforcer *enforcer, struct change *change,
                           const struct sandbox_config *config) {
	struct sandbox *sandbox = state_attach(enforcer->state, config);
	change->new_sources |= sandbox_is_node(sandbox) || is_on_shared_link(config);
	return *APPEND(change->sandboxes, change->count) = sandbox;
}

bool apply_change(struct enforcer *enforcer, struct change *change) {
	bool applied = took_effect(
		enforcer, rules_change_layout(enforcer, change->sandboxes, change->count, &change->before));
	elements_free(&change->before);
	reviews_begin(enforcer, change->sandboxes, change->count);
	EACH(sandbox, change->sandboxes, change->count)
		if (!(*sandbox)->config)
			quotas_forget(enforcer, *sandbox);
	if (change->new_sources)
		resync_sweep(enforcer);
	free(change->sandboxes);
	return applied;
}

void apply_devices(struct enforcer *enforcer) {
	machine_refresh(&enforcer->machine);
	if (links_digest(enforcer) != enforcer->rules.cut_digest || ports_are_stale(enforcer))
		apply_change(enforcer, &(struct change){ 0 });
}

static void date_if_new(struct sandbox *sandbox) {
	if (sandbox && sandbox->containment.active && !sandbox->containment.since)
		sandbox->containment.since = MAX((uint64_t)unix_time(), 1);
}

static bool enact_some(struct enforcer *enforcer) {
	struct state *state = enforcer->state;
	struct sandbox *share[CONTAINMENTS_AT_ONCE];
	size_t count = 0;
	for (; count < COUNT(share) && (share[count] = containment_next_unenacted(state)); count++) {
		date_if_new(share[count]);
		date_if_new(share[count]->node);
	}
	state->containment_pending = false;
	bool applied = took_effect(enforcer, rules_change_containment(enforcer, share, count));
	while (count--) { /* in the order that they came */
		if (share[count]->release_untold)
			enforcer->listener->released(enforcer->context, share[count]);
		share[count]->release_untold = false;
		endings_begin(enforcer, share[count]);
	}
	return applied;
}

bool apply_containment(struct enforcer *enforcer) {
	return !enforcer->state->containment_pending || enact_some(enforcer);
}

bool apply_is_enacting(const struct enforcer *enforcer) {
	return !TAILQ_EMPTY(&enforcer->state->unenacted) || pools_have_orders(enforcer->state);
}

bool apply_is_under_way(const struct enforcer *enforcer) {
	return apply_is_enacting(enforcer) || !TAILQ_EMPTY(&enforcer->state->in_review);
}

bool apply_is_ending(const struct enforcer *enforcer) {
	return apply_is_enacting(enforcer) || !TAILQ_EMPTY(&enforcer->state->ending);
}

/* The rules come first, since they stop the packets. */
bool apply_proceed(struct enforcer *enforcer) {
	struct state *state = enforcer->state;
	if (!TAILQ_EMPTY(&state->unenacted) || pools_enact(state, CONTAINMENTS_AT_ONCE))
		enact_some(enforcer);
	else
		endings_proceed(enforcer);
	return reviews_proceed(enforcer) || apply_is_ending(enforcer);
}

void apply_found_containment(struct enforcer *enforcer, const struct elements *found) {
	EACH(element, found->items, found->count)
		contain_as_found(enforcer->state, element->owner, element->set != SET_QUARANTINED);
}

bool apply_lift(struct enforcer *enforcer, struct sandbox *sandbox, bool keep_spent) {
	containment_clear(enforcer->state, sandbox);
	if (!keep_spent) {
		leases_withdraw(enforcer->state, &sandbox, 1);
		meters_reset(enforcer->state, sandbox);
	}
	return enact_some(enforcer);
}
