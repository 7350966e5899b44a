/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Keeps the judge's flows and conntrack's entries in step. */
#pragma once

#include "enforce/enforcer.h"

/* A flow that is reviewed and kept costs 1. */
#define ENDING_EFFORT 20
#define STEP_EFFORT 480

/* The connection that began with this tuple. Returns 0 or -errno. */
int tracking_find(struct enforcer *enforcer, const struct tuple *tuple, struct connection *connection);
/* Returns the flow, which may be NULL. If its sandbox has lost that address, ends it and returns NULL. */
struct flow *tracking_unless_orphaned(struct enforcer *enforcer, struct flow *flow);
/*
 * Takes in conntrack's view of the flow, and asks for that unless it is `known`. Returns NULL if the flow is
 * gone, and has been freed.
 */
struct flow *tracking_refresh(struct enforcer *enforcer, struct flow *flow, const struct connection *known);
/* Takes in only its counters. */
void tracking_count(struct enforcer *enforcer, struct flow *flow);
uint8_t tracking_mark_of(const struct enforcer *enforcer, const struct connection *connection);
bool tracking_mark(struct enforcer *enforcer, const struct flow *flow);
/*
 * The same, between the judge's verdicts so far and the next. It fails only if the entry has gone, and then
 * the rules drop the payload.
 */
void tracking_mark_in_order(struct enforcer *enforcer, const struct flow *flow);
/* Reads some, and returns whether more wait. Call it before judging packets that may reuse a tuple. */
bool tracking_read_events(struct enforcer *enforcer);

void tracking_give_held(struct enforcer *enforcer, struct flow *flow, enum queue_verdict verdict,
                        uint32_t tag);
/* Makes conntrack forget the flow, resets its server, and leaves it refused. */
void tracking_refuse(struct enforcer *enforcer, struct flow *flow);
/* The same, but also resets the client, and frees the flow. */
void tracking_end(struct enforcer *enforcer, struct flow *flow);
/*
 * Ends those of a sandbox's unreviewed flows that it may no longer have, and moves the others to their
 * meters. Returns the effort, and stops once that reaches `most`.
 */
size_t tracking_review(struct enforcer *enforcer, struct sandbox *sandbox, size_t most);
/* The same for one, with its conntrack mark. `host` is NULL until it is admitted. False if it ended. */
bool tracking_review_flow(struct enforcer *enforcer, struct flow *flow, const char *host, uint8_t mark);
/* Has a client, the tuple's destination, reset a connection that conntrack has forgotten. */
void tracking_provoke_reset(const struct enforcer *enforcer, const struct tuple *tuple);
/* The same for the server, if the sandbox's overhead account has room. `flow` may be NULL. */
void tracking_provoke_server(struct enforcer *enforcer, const struct connection *connection,
                             const struct flow *flow);
