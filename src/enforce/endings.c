/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/endings.h"

#include "enforce/tracking.h"
#include "judge/containment.h"

#define SANDBOX_EFFORT ((size_t)4 * ENDING_EFFORT) /* what its leases and its evidence cost */

void endings_begin(struct enforcer *enforcer, struct sandbox *sandbox) {
	if (!sandbox->containment.untold || sandbox->is_ending)
		return;
	containment_set_ending(enforcer->state, sandbox, true);
	flows_begin_review(sandbox);
	member_walk_begin(sandbox, MEMBERS_ENDING);
}

/* A node waits for each of its sandboxes, since its evidence has their last counts. */
static struct sandbox *next_to_end(struct state *state) {
	struct sandbox *first = TAILQ_FIRST(&state->ending);
	struct sandbox *member = first ? member_walk_next(first, MEMBERS_ENDING) : NULL;
	if (member && member == first)
		member = member_walk_next(first, MEMBERS_ENDING);
	if (!member)
		return first;
	containment_set_ending(state, member, false);
	TAILQ_INSERT_HEAD(&state->ending, member, of_ending);
	member->is_ending = member->ends_with_node = true;
	flows_begin_review(member);
	return member;
}

static void conclude(struct enforcer *enforcer, struct sandbox *sandbox) {
	containment_set_ending(enforcer->state, sandbox, false);
	leases_withdraw(enforcer->state, &sandbox, 1);
	if (sandbox->ends_with_node)
		enforcer->listener->member_ended(enforcer->context, sandbox);
	sandbox->ends_with_node = false;
	if (!sandbox->containment.untold)
		return;
	sandbox->containment.untold = false;
	record_change(enforcer->state, &sandbox->record);
	enforcer->listener->contained(enforcer->context, sandbox);
}

void endings_proceed(struct enforcer *enforcer) {
	struct sandbox *sandbox;
	for (size_t effort = 0; effort < STEP_EFFORT && (sandbox = next_to_end(enforcer->state));
	     effort += SANDBOX_EFFORT) {
		effort += tracking_review(enforcer, sandbox, STEP_EFFORT - effort);
		if (!sandbox->unreviewed)
			conclude(enforcer, sandbox);
	}
}
