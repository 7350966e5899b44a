/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/throttles.h"

#include "judge/usage.h"

#define SEGMENT_SIZE 1500

/* The budget as it is written decides, since behind a supervisor `deny` throttles packets too. */
static bool may_be_told(const struct overrun *terms) {
	return terms->budget && terms->value && !terms->lacks_credit && terms->account == ACCOUNT_PAYLOAD &&
	       terms->budget->on_exceed != ON_EXCEED_DENY && terms->on_exceed != ON_EXCEED_FINDING;
}

void throttle_note(const struct state *state, struct meter *meter, const struct assessment *assessment) {
	enum spend spend = assessment->spend;
	if ((spend != SPEND_DELAY && spend != SPEND_THROTTLE && spend != SPEND_REFUSE) ||
	    !may_be_told(&assessment->overrun))
		return;
	meter->held_ms = state->now_ms;
	meter->held_by = assessment->overrun.limit;
}

static uint64_t time_until_free(const struct state *state, const struct meter *meter,
                                const struct overrun *terms) {
	uint64_t by_age[WINDOW_BUCKETS] = { 0 }, bucket_ms = limit_bucket_ms(terms->limit), used = 0;
	uint64_t least = limit_counts_bytes(terms->limit) ? SEGMENT_SIZE : 1;
	uint64_t may_stay =
		terms->on_exceed == ON_EXCEED_REFUSE ? less_or_zero(terms->value, least) : terms->value / 2;
	usage_of(state, meter, terms, by_age);
	for (size_t age = 0; age < WINDOW_BUCKETS; age++) {
		used += by_age[age];
		if (used > may_stay)
			return terms->limit == LIMIT_BYTES_TOTAL
			               ? THROTTLE_ENDLESS
			               : (WINDOW_BUCKETS - age) * bucket_ms - state->now_ms % bucket_ms;
	}
	return 0;
}

struct throttle throttle_of(const struct state *state, struct meter *meter) {
	struct throttle longest = { 0 };
	enum limit limit = meter->held_by;
	if (!meter->held_ms ||
	    (limit != LIMIT_BYTES_TOTAL &&
	     less_or_zero(state->now_ms, meter->held_ms) > WINDOW_BUCKETS * limit_bucket_ms(limit)))
		return longest;
	EACH_BIT(index, meter->budgets) {
		struct overrun terms = ledger_usage(state, meter, meter_budget(state, meter, index), limit);
		uint64_t left_ms = may_be_told(&terms) ? time_until_free(state, meter, &terms) : 0;
		if (left_ms > longest.left_ms)
			longest = (struct throttle){ left_ms, terms.on_exceed };
	}
	if (!longest.left_ms)
		meter->held_ms = 0;
	return longest;
}
