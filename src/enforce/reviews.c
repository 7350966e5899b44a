/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/reviews.h"

#include "enforce/tracking.h"
#include "judge/membership.h"

/* Returns the effort. One that is not done goes to the back. */
static size_t review(struct enforcer *enforcer, struct sandbox *sandbox, size_t most) {
	size_t effort = tracking_review(enforcer, sandbox, most);
	sandbox_set_in_review(enforcer->state, sandbox, sandbox->unreviewed);
	if (!sandbox->is_in_review)
		sandbox_retry(enforcer->state, sandbox);
	return effort;
}

void reviews_begin(struct enforcer *enforcer, struct sandbox *const *sandboxes, size_t count) {
	size_t effort = 0;
	EACH(sandbox, sandboxes, count) {
		flows_begin_review(*sandbox);
		effort += review(enforcer, *sandbox, less_or_zero(STEP_EFFORT, effort));
	}
}

bool reviews_proceed(struct enforcer *enforcer) {
	struct sandbox *sandbox;
	size_t effort = 0;
	while (effort < STEP_EFFORT && (sandbox = TAILQ_FIRST(&enforcer->state->in_review)))
		effort += 1 + review(enforcer, sandbox, STEP_EFFORT - effort);
	if (!reviews_are_due(enforcer->state))
		enforcer->state->reviewed_placements = enforcer->state->placements;
	return effort;
}
