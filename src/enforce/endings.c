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
	for (size_t effort = 0; effort < STEP_EFFORT && (sandbox = containment_next_ending(enforcer->state));
	     effort += SANDBOX_EFFORT) {
		effort += tracking_review(enforcer, sandbox, STEP_EFFORT - effort);
		if (!sandbox->unreviewed)
			conclude(enforcer, sandbox);
	}
}
