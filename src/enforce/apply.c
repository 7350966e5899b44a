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
#include "policy/pool.h"

#define REPAIR_EVERY_MS 100
#define RETRY_EVERY_MS SECOND_MS
#define REVIEWS_AT_ONCE 1024 /* sandboxes with no meter */
#define METER_EFFORT 16      /* what taking a lease back costs */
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
	endings_finish(enforcer, sandbox);
	leases_withdraw(enforcer->state, &sandbox, 1);
	plan_sandbox(&change->before, sandbox);
	state_detach(enforcer->state, sandbox);
	record_change(enforcer->state, &sandbox->record);
	*APPEND(change->sandboxes, change->count) = sandbox;
}

struct sandbox *change_add(struct enforcer *enforcer, struct change *change,
                           const struct sandbox_config *config) {
	struct sandbox *sandbox = state_attach(enforcer->state, config);
	change->new_sources |= sandbox_is_node(sandbox) || (config->node && config->node->shared);
	return *APPEND(change->sandboxes, change->count) = sandbox;
}

/* This covers all that plan_sandbox() reads. */
static bool is_same_place(const struct sandbox_config *old, const struct sandbox_config *next) {
	return !old->lifelines == !next->lifelines &&
	       (old->node && old->node->shared) == (next->node && next->node->shared) &&
	       strcmp(old->pool ? old->pool->name : "", next->pool ? next->pool->name : "") == 0 &&
	       old->address_count == next->address_count &&
	       (!old->address_count ||
	        memcmp(old->addresses, next->addresses, old->address_count * sizeof *old->addresses) == 0) &&
	       old->subnet_count == next->subnet_count &&
	       (!old->subnet_count ||
	        memcmp(old->subnets, next->subnets, old->subnet_count * sizeof *old->subnets) == 0) &&
	       strcmp(old->interface.name, next->interface.name) == 0 &&
	       strcmp(old->node ? old->node->self.name : "", next->node ? next->node->self.name : "") == 0;
}

static void note_place(const struct state *state, struct change *change, struct sandbox *sandbox,
                       const struct sandbox_config *next) {
	sandbox->review_due = sandbox->config && is_same_place(sandbox->config, next);
	if (sandbox->review_due)
		return;
	EACH(address, next->addresses, next->address_count)
		change->new_sources |= !sandbox_at(state, address);
	change->new_sources |= next->subnet_count != 0;
}

void change_all(struct enforcer *enforcer, struct change *change, const struct config *config) {
	struct state *state = enforcer->state;
	struct sandbox *last = NULL;
	EACH(node, config->nodes, config->node_count)
		note_place(state, change, sandbox_get(state, (*node)->self.name), &(*node)->self);
	EACH(sandbox, config->sandboxes, config->sandbox_count) {
		last = sandbox_get_after(state, last, (*sandbox)->name);
		note_place(state, change, last, *sandbox);
	}
	HASH_EACH(sandbox, state->sandboxes)
		if (!sandbox->review_due) {
			*APPEND(change->sandboxes, change->count) = sandbox;
			plan_sandbox(&change->before, sandbox);
		}
	leases_withdraw(state, change->sandboxes, change->count);
	state_configure(state, config);
	walk_begin(state, WALK_REVIEW);
}

bool apply_change(struct enforcer *enforcer, struct change *change) {
	bool applied = took_effect(
		enforcer, rules_change_layout(enforcer, change->sandboxes, change->count, &change->before));
	elements_free(&change->before);
	reviews_begin(enforcer, change->sandboxes, change->count);
	bool any_present = false;
	EACH(sandbox, change->sandboxes, change->count) {
		any_present |= (*sandbox)->config != NULL;
		if (!(*sandbox)->config)
			quotas_forget(enforcer, *sandbox);
	}
	if (any_present)
		reviews_clear_addresses(enforcer);
	if (change->new_sources)
		resync_sweep(enforcer);
	free(change->sandboxes);
	return applied;
}

bool apply_reviews(struct enforcer *enforcer) {
	struct state *state = enforcer->state;
	AUTO_FREE struct sandbox **share = NULL;
	size_t count = 0, effort = 0;
	for (struct sandbox *sandbox; effort < REVIEWS_AT_ONCE && (sandbox = walk_next(state, WALK_REVIEW));
	     effort++)
		if (sandbox->review_due) {
			*APPEND(share, count) = sandbox;
			effort += METER_EFFORT * sandbox->meter_count;
			sandbox->review_due = false;
		}
	leases_review(state, share, count);
	reviews_begin(enforcer, share, count);
	return effort >= REVIEWS_AT_ONCE || !TAILQ_EMPTY(&state->in_review);
}

void apply_devices(struct enforcer *enforcer) {
	machine_refresh(&enforcer->machine);
	if (links_digest(enforcer) != enforcer->rules.cut_digest || ports_are_stale(enforcer))
		apply_change(enforcer, &(struct change){ 0 });
}

static void date_new_containments(struct state *state) {
	uint64_t now = MAX((uint64_t)unix_time(), 1);
	struct sandbox *sandbox;
	TAILQ_FOREACH(sandbox, &state->unenacted, of_unenacted)
		if (sandbox->containment.active && !sandbox->containment.since)
			sandbox->containment.since = now;
}

static bool enact_some(struct enforcer *enforcer) {
	struct state *state = enforcer->state;
	struct sandbox *share[CONTAINMENTS_AT_ONCE];
	size_t count = 0;
	if (state->containment_pending)
		date_new_containments(state);
	for (; count < COUNT(share) && (share[count] = TAILQ_FIRST(&state->unenacted)); count++)
		containment_set_unenacted(state, share[count], false);
	state->containment_pending = false;
	enforcer->rules.enacting = !TAILQ_EMPTY(&state->unenacted);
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
	if (!enforcer->state->containment_pending)
		return true;
	bool applied = enact_some(enforcer);
	if (!enforcer->rules.enacting)
		endings_proceed(enforcer);
	return applied;
}

bool apply_is_under_way(const struct enforcer *enforcer) {
	return enforcer->rules.enacting || !TAILQ_EMPTY(&enforcer->state->in_review);
}

bool apply_is_ending(const struct enforcer *enforcer) {
	return enforcer->rules.enacting || !TAILQ_EMPTY(&enforcer->state->ending);
}

/* The rules come first, since they stop the packets. */
bool apply_proceed(struct enforcer *enforcer) {
	if (enforcer->rules.enacting)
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
	endings_finish(enforcer, sandbox);
	containment_clear(enforcer->state, sandbox);
	if (!keep_spent) {
		leases_withdraw(enforcer->state, &sandbox, 1);
		meters_reset(enforcer->state, sandbox);
	}
	return enact_some(enforcer);
}
