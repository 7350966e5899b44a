/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Keeps the judge's flows and conntrack's entries in step. */
#pragma once

#include "daemon/daemon.h"

/* Takes in conntrack's view of the flow. Returns NULL if the flow is gone, and has been freed. */
struct flow *tracking_refresh(struct daemon *daemon, struct flow *flow);
/* Takes in only its counters. */
void tracking_count(struct daemon *daemon, struct flow *flow);
uint8_t tracking_mark_of(const struct daemon *daemon, const struct connection *connection);
bool tracking_mark(struct daemon *daemon, const struct flow *flow);
/* Call when conntrack has events, and before judging packets that may reuse a tuple. */
void tracking_read_events(struct daemon *daemon);

void tracking_give_held(struct daemon *daemon, struct flow *flow, enum queue_verdict verdict, uint32_t tag);
/* Makes conntrack forget the flow, resets its server, and leaves it refused. */
void tracking_refuse(struct daemon *daemon, struct flow *flow);
/* The same, but also resets the client, and frees the flow. */
void tracking_end(struct daemon *daemon, struct flow *flow);
/* Ends those of a sandbox's flows that it may no longer have, and moves the others to their meters. */
void tracking_review(struct daemon *daemon, struct sandbox *sandbox);
/* The same for one, whose conntrack mark is `mark`. `host` is NULL until it is admitted. False if it ended.
 */
bool tracking_review_flow(struct daemon *daemon, struct flow *flow, const char *host, uint8_t mark);
/* Has the tuple's destination reset a connection that conntrack has forgotten. */
void tracking_provoke_reset(const struct daemon *daemon, const struct tuple *tuple);
/* The same for the server, if the sandbox's overhead account has room. `flow` may be NULL. */
void tracking_provoke_server(struct daemon *daemon, const struct connection *connection,
                             const struct flow *flow);
