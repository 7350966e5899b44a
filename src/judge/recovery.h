/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Brings the ledger in step with the kernel's counters, at a start or when the tables are in doubt. */
#pragma once

#include "judge/leases.h"

struct recovery {
	bool intact;       /* the kernel's counters are the ledger's, and each has been read */
	bool touched;      /* but they may be a saved copy, from some time ago */
	bool leases_known; /* the accounts tell every open lease; false after a crash */
	uint64_t lost_at_ms;
	uint64_t first_packet; /* from which those counters started */
};

/* Takes in one of the old table's counters. `meter` is NULL if its row was never saved. False if it was
 * reset. */
bool recovery_take_counter(struct state *state, struct sandbox *sandbox, struct meter *meter,
                           enum account account, struct reading counter, const struct recovery *recovery);
/* Settles the accounts before the table is replaced, and writes off whatever cannot be accounted for. */
void recovery_settle(struct state *state, const struct recovery *recovery);
