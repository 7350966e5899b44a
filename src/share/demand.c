/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "share/demand.h"

#define LATELY_MS (5 * SECOND_MS)
#define IDLE_SHARE 64 /* of a limit, for all idle control nodes together */
#define FIRST_REQUEST_SIZE (4 * KIB)

void demand_note(struct demand *demand, uint64_t charged, uint64_t lacked, uint64_t now_ms) {
	uint64_t passed_ms = MIN(less_or_zero(now_ms, demand->at_ms), LATELY_MS);
	uint64_t fresh = demand->at_ms ? less_or_zero(charged, demand->charged) : 0;
	demand->lately -= MIN(demand->lately, (demand->lately / LATELY_MS + 1) * passed_ms);
	demand->lately += fresh;
	demand->lacked = MAX(demand->lacked, lacked);
	demand->charged = charged;
	demand->at_ms = now_ms;
}

static uint64_t idle_credit(const struct pool_part *others, enum measure measure, size_t control_nodes) {
	uint64_t least = UINT64_MAX;
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		least = MIN(least, measure_limit(others->limits, measure, limit) ?: UINT64_MAX);
	return MAX(least / IDLE_SHARE / control_nodes,
	           measure == MEASURE_CONNECTIONS ? 1 : FIRST_REQUEST_SIZE);
}

struct credit_plan demand_plan(const struct demand *demand, const struct pool_part *others,
                               enum measure measure, uint64_t credit, uint64_t room, size_t control_nodes) {
	if (room == UINT64_MAX)
		return (struct credit_plan){ .most = 0 };
	uint64_t wanted =
		MAX(idle_credit(others, measure, control_nodes), 2 * (demand->lately + demand->lacked));
	/* Half of what is left, so that a peer always finds some. Only a packet that waits may take more. */
	uint64_t target = MAX(MIN(wanted, room / 2), demand->lacked <= room ? demand->lacked : 0);
	bool excess = credit > target && (credit / 2 > wanted || credit > room - room / 4);
	return (struct credit_plan){ .more = less_or_zero(target, credit),
		                     .most = excess ? target : UINT64_MAX,
		                     .urgent = credit < target &&
		                               (credit <= target / 2 || demand->lacked > credit) };
}
