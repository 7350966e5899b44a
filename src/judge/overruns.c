/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/overruns.h"

#include "judge/containment.h"
#include "judge/fleet.h"
#include "judge/pending.h"
#include "judge/throttles.h"

#define THROTTLED_FOR_MS (5 * SECOND_MS)

static void contain_for(struct state *state, const struct meter *meter, const char *host,
                        const struct overrun *overrun) {
	const struct budget *budget = overrun->budget;
	struct sandbox *sandbox = meter->sandbox;
	AUTO_FREE char *why = must_format(
		"%s tried to send more to %s with %s used; %s allows %s (%s)", sandbox->name, host,
		limit_amount_text(overrun->limit, overrun->used).text, budget->name,
		limit_amount_text(overrun->limit, overrun->value).text, limit_key(overrun->limit));
	contain(state, budget->scope == SCOPE_NODE ? sandbox->node : sandbox, "budget",
	        REASON_BUDGET_EXCEEDED, host, why);
}

static void report(struct state *state, struct meter *meter, enum event_kind kind, const char *host,
                   const struct overrun *overrun) {
	uint64_t *quiet_until_ms = &meter->quiet_until_ms[kind - EVENT_FINDING];
	if (!overrun->budget || state->now_ms < *quiet_until_ms)
		return;
	bool slow = kind == EVENT_WARNING && limit_period_ms(overrun->limit) > MINUTE_MS;
	*quiet_until_ms = state->now_ms + (slow ? HOUR_MS : MINUTE_MS);
	announce(state, &(struct event){
				.kind = kind, .sandbox = meter->sandbox, .host = host, .overrun = overrun });
}

void budget_act(struct state *state, struct meter *meter, const char *host,
                const struct assessment *assessment) {
	report(state, meter, EVENT_WARNING, host, &assessment->warning);
	report(state, meter, EVENT_FINDING, host, &assessment->finding);
	throttle_note(state, meter, assessment);
	if (assessment->spend >= SPEND_REFUSE)
		pending_note_overrun(state, meter->sandbox, host, &assessment->overrun);
	if (assessment->spend == SPEND_DENY)
		contain_for(state, meter, host, &assessment->overrun);
	if ((assessment->spend != SPEND_THROTTLE && assessment->spend != SPEND_DELAY) ||
	    !assessment->overrun.budget)
		return;
	meter->sandbox->throttled_until_ms = state->now_ms + THROTTLED_FOR_MS;
	report(state, meter, EVENT_THROTTLE, host, &assessment->overrun);
	if (assessment->overrun.budget->scope == SCOPE_FLEET)
		fleet_note_held_back(state, meter);
}

void budget_watch(struct state *state, struct meter *meter) {
	struct assessment assessment =
		ledger_assess(state, meter, (struct cost){ .bytes = 1, .connections = 1 });
	report(state, meter, EVENT_WARNING, meter->name, &assessment.warning);
	/* Packets that were let go one by one can pass a reporting budget together. */
	struct overrun passed = ledger_assess(state, meter, (struct cost){ .bytes = 1 }).finding;
	if (passed.used > passed.value)
		report(state, meter, EVENT_FINDING, meter->name, &passed);
}
