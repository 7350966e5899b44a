/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/transition.h"

#include "enforce/apply.h"
#include "enforce/reviews.h"
#include "judge/membership.h"
#include "policy/pool.h"
#include "policy/uniqueness.h"

#define EFFORT_AT_ONCE 512 /* sandboxes with no meter, that stay in place */
#define MOVE_EFFORT 40
#define METER_EFFORT 8 /* what taking a lease back costs */

static bool are_same(const void *a, size_t a_count, const void *b, size_t b_count, size_t size) {
	return a_count == b_count && (!a_count || memcmp(a, b, a_count * size) == 0);
}

static bool keeps_its_link(const struct sandbox *sandbox) {
	const struct sandbox_config *old = sandbox->config, *next = sandbox->next;
	return old && next && strcmp(old->interface.name, next->interface.name) == 0 &&
	       strcmp(old->node ? old->node->self.name : "", next->node ? next->node->self.name : "") == 0;
}

/* This covers all that plan_sandbox() reads. */
static bool stays_in_place(const struct sandbox *sandbox) {
	const struct sandbox_config *old = sandbox->config, *next = sandbox->next;
	return keeps_its_link(sandbox) && !old->lifelines == !next->lifelines &&
	       is_on_shared_link(old) == is_on_shared_link(next) &&
	       strcmp(old->pool ? old->pool->name : "", next->pool ? next->pool->name : "") == 0 &&
	       are_same(old->addresses, old->address_count, next->addresses, next->address_count,
	                sizeof *old->addresses) &&
	       are_same(old->subnets, old->subnet_count, next->subnets, next->subnet_count,
	                sizeof *old->subnets);
}

/* These two take a place in one configuration, or NULL, and the other configuration. */
static bool link_differs(const struct sandbox_config *place, const struct config *other) {
	if (!place)
		return false;
	const struct node_config *node = place->node,
				 *twin = node ? claimed_node(other, node->self.name) : NULL;
	enum role role = !node ? ROLE_BRIDGE : node->shared ? ROLE_SHARED_LINK : ROLE_LINK;
	return interface_has_other_role(other, place->interface.name, role) ||
	       (twin && strcmp(twin->self.interface.name, place->interface.name) != 0);
}

static bool address_has_other_owner(const struct sandbox_config *place, const struct config *other) {
	bool found = false;
	if (!place)
		return false;
	EACH(address, place->addresses, place->address_count)
		found |= range_has_other_claim(other, range_single(address), place->name);
	EACH(subnet, place->subnets, place->subnet_count)
		found |= range_has_other_claim(other, *subnet, place->name);
	return found;
}

static bool keeps_an_address(const struct sandbox *sandbox) {
	const struct sandbox_config *old = sandbox->config, *next = sandbox->next;
	bool found = next && (old->subnet_count || next->subnet_count); /* it may, at least */
	EACH(address, old->addresses, next ? old->address_count : 0)
		found |= address_among(address, next->addresses, next->address_count);
	return found;
}

/* When it gives up its old place. */
static enum transition_phase phase_of(const struct transition *transition, const struct sandbox *sandbox) {
	const struct sandbox_config *old = sandbox->config, *next = sandbox->next;
	const struct config *from = transition->from, *to = transition->to;
	if (stays_in_place(sandbox))
		return TRANSITION_ARRIVING;
	/* Nothing may be left behind a node that has gone. */
	if (sandbox_is_node(sandbox) ||
	    (old && next && old->node && !claimed_node(to, old->node->self.name)) ||
	    (!keeps_its_link(sandbox) && (link_differs(old, to) || link_differs(next, from))))
		return TRANSITION_SWITCHING;
	/* Between two owners an address is closed, but on a shared link it would be open. */
	if (is_on_shared_link(next) && address_has_other_owner(next, from))
		return TRANSITION_SWITCHING;
	if (address_has_other_owner(old, to))
		return is_on_shared_link(old) || keeps_an_address(sandbox) ? TRANSITION_SWITCHING
		                                                           : TRANSITION_LEAVING;
	return old && !next ? TRANSITION_LEAVING : TRANSITION_ARRIVING;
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

static bool brings_new_sources(const struct state *state, const struct sandbox_config *next) {
	if (!next)
		return false;
	EACH(address, next->addresses, next->address_count)
		if (!sandbox_at(state, address))
			return true;
	return next->subnet_count;
}

/* All give up their places before any takes its new one. */
static void change_together(struct enforcer *enforcer, struct transition *transition,
                            struct sandbox *const *sandboxes, size_t count) {
	struct state *state = enforcer->state;
	bool switching = transition->phase == TRANSITION_SWITCHING;
	struct change change = { 0 };
	AUTO_FREE struct sandbox **kept = NULL;
	AUTO_FREE struct sandbox **moved = NULL;
	size_t kept_count = 0, moved_count = 0;
	EACH(sandbox, sandboxes, count)
		if (stays_in_place(*sandbox)) {
			*APPEND(kept, kept_count) = *sandbox;
		} else {
			*APPEND(moved, moved_count) = *sandbox;
			transition->new_sources |= brings_new_sources(state, (*sandbox)->next);
		}
	leases_withdraw(state, moved, moved_count); /* in one transaction */
	EACH(sandbox, moved, moved_count)
		change_remove(enforcer, &change, *sandbox);
	if (switching)
		state_switch(state, transition->to);
	EACH(each, sandboxes, transition->phase == TRANSITION_LEAVING ? 0 : count) {
		struct sandbox *sandbox = *each;
		if (sandbox->next)
			state_attach(state, sandbox->next);
		else
			state_detach(state, sandbox);
		sandbox->next = NULL;
	}
	if (change.count || switching)
		apply_change(enforcer, &change);
	leases_review(state, kept, kept_count);
	reviews_begin(enforcer, kept, kept_count);
}

static void remove_some(struct enforcer *enforcer, struct transition *transition) {
	struct sandbox *share[EFFORT_AT_ONCE], *sandbox;
	size_t count = 0;
	for (size_t effort = 0;
	     effort < EFFORT_AT_ONCE && (sandbox = walk_next(enforcer->state, WALK_RELOAD)); effort++) {
		if (is_a_nodes_own(sandbox->next))
			continue;
		enum transition_phase phase = phase_of(transition, sandbox);
		if (phase == TRANSITION_SWITCHING) {
			*APPEND(transition->tied, transition->tied_count) = sandbox;
		} else if (phase == TRANSITION_LEAVING) {
			effort += MOVE_EFFORT + METER_EFFORT * sandbox->meter_count;
			share[count++] = sandbox;
		}
	}
	change_together(enforcer, transition, share, count);
	if (!enforcer->state->walks[WALK_RELOAD])
		transition->phase = TRANSITION_SWITCHING;
}

static bool bring_some(struct enforcer *enforcer, struct transition *transition) {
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
	change_together(enforcer, transition, share, count);
	if (state->walks[WALK_RELOAD])
		return true;
	state->last_config = NULL;
	apply_change(enforcer, &(struct change){ .new_sources = transition->new_sources });
	return false;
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
		change_together(enforcer, transition, transition->tied, transition->tied_count);
		free(transition->tied);
		transition->phase = TRANSITION_ARRIVING;
		walk_begin(enforcer->state, WALK_RELOAD);
		return true;
	default:
		return bring_some(enforcer, transition);
	}
}
