/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What follows when a budget is reached, or nearly. */
#pragma once

#include "judge/ledger.h"

/* Contains or reports, as an assessment calls for. */
void budget_act(struct state *state, struct meter *meter, const char *host,
                const struct assessment *assessment);
/* Warns if what the meter has spent is near a limit, and reports if it is past one. */
void budget_watch(struct state *state, struct meter *meter);
