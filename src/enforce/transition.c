/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/transition.h"

#include "enforce/apply.h"
#include "enforce/reviews.h"
#include "judge/membership.h"
#include "policy/pool.h"
#include "policy/uniqueness.h"

#define EFFORT_AT_ONCE 512 /* sandboxes with no meter, that stay in place */
#define MOVE_EFFORT 8
#define METER_EFFORT 8 /* what taking a lease back costs */

static bool are_same(const void *a, size_t a_count, const void *b, size_t b_count, size_t size) {
	return a_count == b_count && (!a_count || memcmp(a, b, a_count * size) == 0);
}

/* This covers all that plan_sandbox() reads. */
static bool stays_in_place(const struct sandbox *sandbox) {
	const struct sandbox_config *old = sandbox->config, *next = sandbox->next;
	return old && next && !old->lifelines == !next->lifelines &&
	       (old->node && old->node->shared) == (next->node && next->node->shared) &&
	       strcmp(old->pool ? old->pool->name : "", next->pool ? next->pool->name : "") == 0 &&
	       are_same(old->addresses, old->address_count, next->addresses, next->address_count,
	                sizeof *old->addresses) &&
	       are_same(old->subnets, old->subnet_count, next->subnets, next->subnet_count,
	                sizeof *old->subnets) &&
	       strcmp(old->interface.name, next->interface.name) == 0 &&
	       strcmp(old->node ? old->node->self.name : "", next->node ? next->node->self.name : "") == 0;
}

/* Whether its place, in one configuration, is in the way of the other. */
static bool clashes(const struct sandbox_config *place, const struct config *other) {
	if (!place)
		return false;
	const struct node_config *node = place->node,
				 *twin = node ? claimed_node(other, node->self.name) : NULL;
	enum role role = !node ? ROLE_BRIDGE : node->shared ? ROLE_SHARED_LINK : ROLE_LINK;
	bool found = interface_has_other_role(other, place->interface.name, role) ||
	             (twin && strcmp(twin->self.interface.name, place->interface.name) != 0);
	EACH(address, place->addresses, place->address_count)
		found |= range_has_other_claim(other, range_single(address), place->name);
	EACH(subnet, place->subnets, place->subnet_count)
		found |= range_has_other_claim(other, *subnet, place->name);
	return found;
}

static bool is_tied(const struct transition *transition, const struct sandbox *sandbox) {
	const struct sandbox_config *old = sandbox->config, *next = sandbox->next;
	if (stays_in_place(sandbox))
		return false;
	/* Nothing may be left behind a node that has gone. */
	if (sandbox_is_node(sandbox) ||
	    (old && next && old->node && !claimed_node(transition->to, old->node->self.name)))
		return true;
	return clashes(old, transition->to) || clashes(next, transition->from);
}

static bool is_to_be_a_node(const struct sandbox *sandbox) {
	return sandbox->next && sandbox->next->node && sandbox->next == &sandbox->next->node->self;
}

static void match_some(struct state *state, struct transition *transition) {
	const struct config *to = transition->to;
	size_t count = to->node_count + to->sandbox_count;
	for (size_t end = MIN(count, transition->matched + EFFORT_AT_ONCE); transition->matched < end;) {
		size_t at = transition->matched++;
		const struct sandbox_config *next =
			at < to->node_count ? &to->nodes[at]->self : to->sandboxes[at - to->node_count];
		struct sandbox *sandbox = sandbox_get(state, next->name);
		sandbox->next = next;
		if (at < to->node_count) /* first, so that their sandboxes find them in place */
			*APPEND(transition->tied, transition->tied_count) = sandbox;
	}
	if (transition->matched < count)
		return;
	transition->phase = TRANSITION_LEAVING;
	walk_begin(state, WALK_RELOAD);
}

static void remove_some(struct enforcer *enforcer, struct transition *transition) {
	struct change change = { 0 };
	struct sandbox *sandbox;
	for (size_t effort = 0;
	     effort < EFFORT_AT_ONCE && (sandbox = walk_next(enforcer->state, WALK_RELOAD)); effort++)
		if (!is_to_be_a_node(sandbox) && is_tied(transition, sandbox)) {
			*APPEND(transition->tied, transition->tied_count) = sandbox;
		} else if (sandbox->config && !sandbox->next) {
			effort += MOVE_EFFORT + METER_EFFORT * sandbox->meter_count;
			change_remove(enforcer, &change, sandbox);
		}
	if (change.count)
		apply_change(enforcer, &change);
	if (!enforcer->state->walks[WALK_RELOAD])
		transition->phase = TRANSITION_SWITCHING;
}

static bool brings_new_sources(const struct state *state, const struct sandbox *sandbox) {
	const struct sandbox_config *next = sandbox->next;
	if (!next || stays_in_place(sandbox))
		return false;
	EACH(address, next->addresses, next->address_count)
		if (!sandbox_at(state, address))
			return true;
	return next->subnet_count;
}

/* All give up their places before any takes its new one. With a configuration, they switch to it in between.
 */
static void change_together(struct enforcer *enforcer, struct sandbox *const *sandboxes, size_t count,
                            const struct config *config) {
	struct state *state = enforcer->state;
	struct change change = { 0 };
	AUTO_FREE struct sandbox **kept = NULL;
	size_t kept_count = 0;
	EACH(sandbox, sandboxes, count)
		change.new_sources |= brings_new_sources(state, *sandbox);
	EACH(sandbox, sandboxes, count)
		if (stays_in_place(*sandbox))
			*APPEND(kept, kept_count) = *sandbox;
		else
			change_remove(enforcer, &change, *sandbox);
	if (config)
		state_switch(state, config);
	EACH(each, sandboxes, count) {
		struct sandbox *sandbox = *each;
		if (sandbox->next)
			state_attach(state, sandbox->next);
		else
			state_detach(state, sandbox);
		sandbox->next = NULL;
	}
	if (change.count || config)
		apply_change(enforcer, &change);
	leases_review(state, kept, kept_count);
	reviews_begin(enforcer, kept, kept_count);
}

static bool bring_some(struct enforcer *enforcer) {
	struct state *state = enforcer->state;
	struct sandbox *share[EFFORT_AT_ONCE], *sandbox;
	size_t count = 0;
	for (size_t effort = 0; effort < EFFORT_AT_ONCE && (sandbox = walk_next(state, WALK_RELOAD));
	     effort++) {
		effort += METER_EFFORT * sandbox->meter_count;
		if (sandbox->next) {
			effort += stays_in_place(sandbox) ? 0 : MOVE_EFFORT;
			share[count++] = sandbox;
		} else if (!sandbox->config) {
			state_detach(state, sandbox); /* the request layer's budgets cover it still */
		}
	}
	change_together(enforcer, share, count, NULL);
	if (!state->walks[WALK_RELOAD])
		state->last_config = NULL;
	return state->last_config;
}

bool transition_proceed(struct enforcer *enforcer, struct transition *transition) {
	switch (transition->phase) {
	case TRANSITION_MATCHING:
		match_some(enforcer->state, transition);
		return true;
	case TRANSITION_LEAVING:
		remove_some(enforcer, transition);
		return true;
	case TRANSITION_SWITCHING:
		change_together(enforcer, transition->tied, transition->tied_count, transition->to);
		free(transition->tied);
		transition->phase = TRANSITION_ARRIVING;
		walk_begin(enforcer->state, WALK_RELOAD);
		return true;
	default:
		return bring_some(enforcer);
	}
}
