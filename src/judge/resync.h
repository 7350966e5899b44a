/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What becomes of a connection that is older than this daemon, or than its rules. */
#pragma once

#include "judge/flows.h"

/* A flow as the store has it. */
struct saved_flow {
	UT_hash_handle hh;
	struct record record;
	struct sandbox *sandbox;
	struct tuple tuple;
	struct proxied *proxied; /* may be NULL */
	uint32_t judged_end;
	bool named;
	char host[]; /* "" if it was still waiting for one */
};

/* A connection as conntrack has it. */
struct tracked {
	struct tuple tuple;
	struct address reply_source;
	uint8_t mark; /* egwd's bits */
	bool closed, to_control_node, from_control_node;
};

/* If there is a flow, it has been taken over, and has yet to be reviewed for this host. */
struct takeover {
	struct flow *flow;
	char host[HOST_SIZE]; /* "" if it is still waiting for one */
};

struct saved_flow *saved_flow_add(struct state *state, struct sandbox *sandbox, const struct tuple *tuple,
                                  const char *host);
struct saved_flow *saved_flow_find(const struct state *state, const struct tuple *tuple);
void saved_flows_clear(struct state *state);

/* At a stop: saves the flows that are still waiting for a name, with no host, and the place in each proxy's
 * stream. */
void resync_save_pending(struct state *state);
/* At a start: such a row is good for this one start, so it leaves the disk before any payload passes. */
void resync_drop_pending(struct state *state);

/* Frees the saved flow. `mark` is its connection's, or 0 if that is gone. */
struct takeover resync_saved(struct state *state, struct saved_flow *saved, uint8_t mark);
/* Whether it has a mark but no flow, or was opened from outside while no rule stood in the way. */
bool resync_is_stray(const struct state *state, const struct tracked *connection);
/* At a start, a stray may have been admitted too shortly before a crash to be saved. Others must end. */
struct takeover resync_stray(struct state *state, const struct tracked *connection);
/* A flowtable has it, so none of its packets would reach a rule. Whether they would have to. */
bool resync_must_leave_flowtable(const struct state *state, const struct address *source, bool behind_link);
/* Whether a lookup or a SYN that was let out since then has had no answer. */
bool resync_awaits_answers(const struct state *state, uint64_t since_ms);
