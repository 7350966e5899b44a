/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/endings.h"

#include "enforce/tracking.h"
#include "judge/containment.h"

#define FLOWS_AT_ONCE 24
#define FLOWS_FOR_A_SANDBOX 2 /* what its leases and its evidence cost */

/* A node comes after its sandboxes, since its evidence has their last counts. */
static void take_on(struct state *state, struct sandbox *sandbox) {
	struct sandbox *member;
	TAILQ_FOREACH(member, &sandbox->members, membership)
		if (member != sandbox && !member->is_ending)
			containment_set_ending(state, member, true);
	containment_set_ending(state, sandbox, true);
}

void endings_begin(struct enforcer *enforcer) {
	struct state *state = enforcer->state;
	struct sandbox *sandbox;
	TAILQ_FOREACH(sandbox, &state->contained, of_contained) {
		if (!sandbox->containment.since)
			sandbox->containment.since = MAX((uint64_t)unix_time(), 1);
		if (sandbox->containment.untold && !sandbox->is_ending)
			take_on(state, sandbox);
	}
	endings_proceed(enforcer);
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

bool endings_proceed(struct enforcer *enforcer) {
	struct sandbox *sandbox;
	for (size_t effort = 0; effort < FLOWS_AT_ONCE && (sandbox = TAILQ_FIRST(&enforcer->state->ending));
	     effort += FLOWS_FOR_A_SANDBOX) {
		effort += tracking_review(enforcer, sandbox, FLOWS_AT_ONCE - effort);
		if (effort < FLOWS_AT_ONCE)
			conclude(enforcer, sandbox);
	}
	return !TAILQ_EMPTY(&enforcer->state->ending);
}

static void finish_one(struct enforcer *enforcer, struct sandbox *sandbox) {
	tracking_review(enforcer, sandbox, SIZE_MAX);
	conclude(enforcer, sandbox);
}

void endings_finish(struct enforcer *enforcer, struct sandbox *sandbox) {
	struct sandbox *member;
	if (!sandbox->is_ending)
		return;
	TAILQ_FOREACH(member, &sandbox->members, membership)
		if (member != sandbox && member->is_ending)
			finish_one(enforcer, member);
	finish_one(enforcer, sandbox);
}
