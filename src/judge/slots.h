/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A flow's conntrack mark selects its meter by a slot, of which a sandbox has few. */
#pragma once

#include "judge/leases.h"

/* Fails if every slot is taken. */
bool meter_take_slot(struct state *state, struct meter *meter);
/* It must have no flows and no lease. */
void meter_drop_slot(struct meter *meter);
/* Another meter with a slot, which the budgets cannot tell from this one; or NULL. */
struct meter *meter_twin(const struct state *state, const struct meter *meter);
