/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/endings.h"

#include "enforce/tracking.h"
#include "judge/containment.h"

#define SANDBOX_EFFORT ((size_t)4 * ENDING_EFFORT) /* what its leases and its evidence cost */

static void begin_one(struct state *state, struct sandbox *sandbox) {
	containment_set_ending(state, sandbox, true);
	flows_begin_review(sandbox);
}

/* A node comes after its sandboxes, since its evidence has their last counts. */
void endings_begin(struct enforcer *enforcer, struct sandbox *sandbox) {
	struct sandbox *member;
	if (!sandbox->containment.untold || sandbox->is_ending)
		return;
	TAILQ_FOREACH(member, &sandbox->members, membership)
		begin_one(enforcer->state, member);
	begin_one(enforcer->state, sandbox);
}

static void conclude(struct enforcer *enforcer, struct sandbox *sandbox) {
	containment_set_ending(enforcer->state, sandbox, false);
	leases_withdraw(enforcer->state, &sandbox, 1);
	if (!sandbox->containment.untold)
		return;
	sandbox->containment.untold = false;
	record_change(enforcer->state, &sandbox->record);
	enforcer->listener->contained(enforcer->context, sandbox);
}

void endings_proceed(struct enforcer *enforcer) {
	struct sandbox *sandbox;
	for (size_t effort = 0; effort < STEP_EFFORT && (sandbox = TAILQ_FIRST(&enforcer->state->ending));
	     effort += SANDBOX_EFFORT) {
		effort += tracking_review(enforcer, sandbox, STEP_EFFORT - effort);
		if (!sandbox->unreviewed)
			conclude(enforcer, sandbox);
	}
}

static void finish_one(struct enforcer *enforcer, struct sandbox *sandbox) {
	tracking_review(enforcer, sandbox, SIZE_MAX);
	conclude(enforcer, sandbox);
}

void endings_finish(struct enforcer *enforcer, struct sandbox *sandbox) {
	struct sandbox *member;
	endings_begin(enforcer, sandbox);
	if (!sandbox->is_ending)
		return;
	TAILQ_FOREACH(member, &sandbox->members, membership)
		if (member != sandbox && member->is_ending)
			finish_one(enforcer, member);
	finish_one(enforcer, sandbox);
}
