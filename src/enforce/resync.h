/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Connections that are older than this daemon, or than its rules: each is taken over or ended. Where there
 * are many that is done in steps, and one whose packet comes to the daemon meanwhile goes first.
 */
#pragma once

#include "enforce/enforcer.h"

/* At the start: begins to take over the connections that the store remembers, and to sweep. */
void resync_start(struct enforcer *enforcer);
/* Begins to deal with the connections that conntrack has and the judge does not know. */
void resync_sweep(struct enforcer *enforcer);
/* Does a step of what has been begun. */
void resync_proceed(struct enforcer *enforcer);

/* Meanwhile a connection may have a mark that now means another meter, so no lease may be lent. */
static inline bool resync_is_under_way(const struct enforcer *enforcer) {
	return enforcer->resync.listing || enforcer->state->saved_flows;
}

/* Like flow_find(), but takes the connection over first if its turn has yet to come. */
struct flow *resync_find(struct enforcer *enforcer, const struct tuple *tuple);
