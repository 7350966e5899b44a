/* SPDX-License-Identifier: GPL-2.0-or-later */
/* How much credit a control node should hold, so that no verdict waits and no peer goes short. No I/O. */
#pragma once

#include "policy/pool_part.h"

/* In one measure. */
struct demand {
	uint64_t charged, at_ms; /* the daemon's running sum when it was last read */
	uint64_t lately;         /* roughly what the last five seconds took */
	uint64_t lacked;         /* the largest cost that has found too little credit, until it is met */
};

void demand_note(struct demand *demand, uint64_t charged, uint64_t lacked, uint64_t now_ms);

struct credit_plan {
	uint64_t more; /* to ask for */
	uint64_t most; /* to give the rest back; UINT64_MAX if it keeps all */
	bool urgent;   /* it will soon run out */
};

/* `room` is from part_room(). */
struct credit_plan demand_plan(const struct demand *demand, const struct pool_part *others,
                               enum measure measure, uint64_t credit, uint64_t room, size_t control_nodes);
