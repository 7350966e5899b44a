/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/resync.h"

#include "base/marks.h"
#include "enforce/links.h"
#include "enforce/tracking.h"
#include "judge/resync.h"

#define FLOWS_AT_ONCE 100 /* as many as a page of conntrack's list */
#define STEPS_AT_FIRST 8  /* enough that a small table is done with at once */

static struct tracked tracked_of(struct enforcer *enforcer, const struct connection *connection) {
	return (struct tracked){ connection->tuple,
		                 connection->reply.source,
		                 tracking_mark_of(enforcer, connection),
		                 connection->closed,
		                 machine_has_address(&enforcer->machine, &connection->tuple.destination),
		                 machine_has_address(&enforcer->machine, &connection->tuple.source) };
}

static bool review(struct enforcer *enforcer, const struct takeover *takeover, uint8_t mark) {
	return takeover->flow &&
	       tracking_review_flow(enforcer, takeover->flow, *takeover->host ? takeover->host : NULL, mark);
}

static void take_saved(struct enforcer *enforcer, const struct tuple *tuple, uint8_t mark) {
	for (struct saved_flow *saved; (saved = saved_flow_find(enforcer->state, tuple));) {
		const struct takeover takeover = resync_saved(enforcer->state, saved, mark);
		if (review(enforcer, &takeover, mark) && takeover.flow->record.row)
			record_saved(enforcer->state, &takeover.flow->record);
	}
}

static bool is_stray(struct enforcer *enforcer, const struct connection *connection) {
	const struct tracked tracked = tracked_of(enforcer, connection);
	return resync_is_stray(enforcer->state, &tracked);
}

static void take_stray(struct enforcer *enforcer, const struct connection *connection) {
	const struct tracked tracked = tracked_of(enforcer, connection);
	const struct tuple to_client = tuple_reversed(&connection->tuple);
	const struct takeover takeover =
		enforcer->resync.at_start ? resync_stray(enforcer->state, &tracked) : (struct takeover){ 0 };
	if (takeover.flow) {
		review(enforcer, &takeover, tracked.mark);
		return;
	}
	conntrack_delete(&enforcer->conntrack, &connection->tuple);
	if (!connection->closed && connection->tuple.protocol == IPPROTO_TCP) {
		tracking_provoke_reset(enforcer, &to_client);
		tracking_provoke_server(enforcer, connection, NULL);
	}
}

/* By what conntrack says now. */
static void take_one(struct enforcer *enforcer, struct tuple tuple) {
	struct connection connection;
	bool tracked = tracking_find(enforcer, &tuple, &connection) == 0;
	take_saved(enforcer, &tuple, tracked ? tracking_mark_of(enforcer, &connection) : 0);
	/* Asked again, since a flow that was refused just now has been ended already. */
	if (tracked && is_stray(enforcer, &connection) && tracking_find(enforcer, &tuple, &connection) == 0)
		take_stray(enforcer, &connection);
}

static void take_listed(const struct connection *connection, void *context) {
	struct enforcer *enforcer = context;
	const struct address *source = &connection->tuple.source;
	if (connection->offloaded &&
	    resync_must_leave_flowtable(enforcer->state, source, links_lead_to(enforcer, source))) {
		conntrack_delete(&enforcer->conntrack, &connection->tuple);
		return;
	}
	take_saved(enforcer, &connection->tuple, tracking_mark_of(enforcer, connection));
	if (!is_stray(enforcer, connection))
		return;
	enforcer->resync.strays++;
	take_one(enforcer, connection->tuple);
}

void resync_proceed(struct enforcer *enforcer) {
	if (!enforcer->resync.listing) {
		for (size_t i = 0; i < FLOWS_AT_ONCE && enforcer->state->saved_flows; i++)
			take_one(enforcer, enforcer->state->saved_flows->tuple);
	} else if (!conntrack_read_list(&enforcer->conntrack, 1, take_listed, enforcer)) {
		enforcer->resync.listing =
			enforcer->resync.again && conntrack_list(&enforcer->conntrack) == 0;
		enforcer->resync.again = false;
	}
}

static void begin(struct enforcer *enforcer) {
	enforcer->resync.again = enforcer->resync.listing;
	enforcer->resync.listing = enforcer->resync.listing || conntrack_list(&enforcer->conntrack) == 0;
	enforcer->resync.strays = 0;
	for (size_t i = 0; i < STEPS_AT_FIRST && enforcer->resync.strays < FLOWS_AT_ONCE / 2; i++)
		resync_proceed(enforcer);
}

void resync_sweep(struct enforcer *enforcer) {
	enforcer->resync.at_start &= resync_is_under_way(enforcer);
	begin(enforcer);
}

void resync_start(struct enforcer *enforcer) {
	resync_drop_pending(enforcer->state);
	enforcer->resync.at_start = true;
	begin(enforcer);
}

struct flow *resync_find(struct enforcer *enforcer, const struct tuple *tuple) {
	struct flow *flow = tracking_unless_orphaned(enforcer, flow_find(enforcer->state, tuple));
	if (flow || !resync_is_under_way(enforcer))
		return flow;
	take_one(enforcer, *tuple);
	return flow_find(enforcer->state, tuple);
}
