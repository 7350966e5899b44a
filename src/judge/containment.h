/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What follows from a refusal or an overrun: events, quarantines, cuts. */
#pragma once

#include "judge/ledger.h"

/* Tells the listener. Refusals are all counted, but told only so often. */
void announce(struct world *world, const struct event *event);
/* Counts one more reply to the sandbox. Returns whether they come faster than any real client asks. */
bool is_flooding(const struct world *world, struct sandbox *sandbox);

/* Quarantines a sandbox or cuts a node, unless it already is. `host` may be NULL. */
void contain(struct world *world, struct sandbox *sandbox, const char *by, enum reason code, const char *host,
             const char *reason);
void containment_clear(struct containment *containment);
/* Why nothing of this sandbox's may leave, or REASON_NONE. */
enum reason containment_refusal(const struct sandbox *sandbox);

/* Contains or reports, as an assessment calls for. */
void budget_act(struct world *world, struct meter *meter, const char *host,
                const struct assessment *assessment);
/* Warns if what the meter has spent is near a limit, and reports if it is past one. */
void budget_watch(struct world *world, struct meter *meter);

/* Whether a trip cuts this node, which may be NULL, or is only reported. */
bool trip_cuts(const struct sandbox *node);
/* A node, or something unknown behind it, started a flow that it was not granted. */
void tripwire(struct world *world, struct sandbox *node, const struct event *refusal);
