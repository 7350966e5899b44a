/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/adoption.h"

#include "base/marks.h"
#include "daemon/links.h"
#include "daemon/rows.h"
#include "daemon/tracking.h"
#include "judge/access.h"

#define SHARE_OF_ROWS 100 /* as many as a page of conntrack's list */
#define SHARES_AT_FIRST 8 /* enough that a small table is done with at once */

static bool was_admitted(uint8_t mark) {
	return mark & MARK_SLOT && (mark & MARK_SLOT) != MARK_PENDING;
}

void adoption_hand_over(struct daemon *daemon) {
	HASH_EACH(flow, daemon->world.flows)
		if (flow->state == FLOW_PENDING && !flow->closed && !flow->lifeline &&
		    flow->opening->agreed) {
			flow->judged_end = flow->opening->stream.first_seq;
			record_change(&daemon->world, &flow->record);
		}
}

/* None of its bytes has left, so the client sends them all again. */
static void adopt_pending(struct daemon *daemon, const struct flow_row *row) {
	struct flow *flow = flow_new(&daemon->world, row->sandbox, &row->tuple);
	flow->opening = must_alloc(sizeof *flow->opening);
	flow->opening->stream.first_seq = row->judged_end;
	flow->opening->agreed = true;
	tracking_review_flow(daemon, flow, NULL, MARK_PENDING);
}

static void adopt_admitted(struct daemon *daemon, const struct flow_row *row, uint8_t mark) {
	struct flow *flow = flow_new(&daemon->world, row->sandbox, &row->tuple);
	flow->record.row = row->record.row;
	flow->named = row->named;
	flow->judged_end = row->judged_end;
	flow->unanswered = mark & MARK_UNANSWERED;
	if (tracking_review_flow(daemon, flow, row->host, mark))
		record_saved(&daemon->world, &flow->record);
}

/* `mark` is its connection's, or 0 if that is gone. */
static void use_row(struct daemon *daemon, struct flow_row *row, uint8_t mark) {
	bool unknown = !flow_find(&daemon->world, &row->tuple);
	HASH_DEL(daemon->adoption.rows, row);
	row->sandbox->saved_flows--;
	if (unknown && *row->host && was_admitted(mark))
		adopt_admitted(daemon, row, mark);
	else if (unknown && !*row->host && mark == MARK_PENDING)
		adopt_pending(daemon, row);
	else
		record_drop(&daemon->world, &row->record);
	free(row);
}

static struct flow_row *row_for(const struct daemon *daemon, const struct tuple *tuple) {
	struct flow_row *row;
	HASH_FIND(hh, daemon->adoption.rows, tuple, sizeof *tuple, row);
	return row;
}

static bool look_up(struct daemon *daemon, const struct tuple *tuple, struct connection *connection) {
	return conntrack_get(&daemon->conntrack, tuple, connection) == 0 &&
	       memcmp(&connection->tuple, tuple, sizeof *tuple) == 0;
}

static bool is_exempt(const struct config *config, const struct address *address) {
	EACH(bridge, config->bridges, config->bridge_count)
		if (address_among(address, (*bridge)->exempt, (*bridge)->exempt_count))
			return true;
	return false;
}

static bool is_stray(const struct daemon *daemon, const struct connection *connection) {
	const struct address *source = &connection->tuple.source;
	if (sandbox_at(&daemon->world, source))
		return tracking_mark_of(daemon, connection) && !flow_find(&daemon->world, &connection->tuple);
	/* Opened from outside while no rule stood in the way. */
	return sandbox_at(&daemon->world, &connection->reply.source) &&
	       !machine_has_address(&daemon->machine, source) && !is_exempt(daemon->config, source);
}

/* Admitted too shortly before a crash to have a row. It goes on if its address leaves no doubt about its
 * meter. */
static bool adopt_stray(struct daemon *daemon, const struct connection *connection) {
	struct world *world = &daemon->world;
	const struct tuple *tuple = &connection->tuple;
	const struct route route = { sandbox_at(world, &tuple->source), tuple,
		                     machine_has_address(&daemon->machine, &tuple->destination), false };
	uint8_t mark = tracking_mark_of(daemon, connection);
	if (!daemon->adoption.at_start || !route.sandbox || connection->closed || !was_admitted(mark) ||
	    mark & MARK_UNANSWERED || !access_is_plain(world, &route))
		return false;
	struct access access = access_by_any_name(world, &route);
	if (access.refusal)
		return false;
	struct flow *flow = flow_new(world, route.sandbox, tuple);
	flow->named = true;
	tracking_review_flow(daemon, flow, access.host, mark);
	return true;
}

static void end_stray(struct daemon *daemon, const struct connection *connection) {
	const struct tuple to_client = tuple_reversed(&connection->tuple);
	conntrack_delete(&daemon->conntrack, &connection->tuple);
	if (!connection->closed && connection->tuple.protocol == IPPROTO_TCP) {
		tracking_provoke_reset(daemon, &to_client);
		tracking_provoke_server(daemon, connection, NULL);
	}
}

/* By what conntrack says now. */
static void decide(struct daemon *daemon, struct tuple tuple) {
	struct connection connection;
	bool tracked = look_up(daemon, &tuple, &connection);
	for (struct flow_row *row; (row = row_for(daemon, &tuple));)
		use_row(daemon, row, tracked ? tracking_mark_of(daemon, &connection) : 0);
	/* Asked again, since a flow that was refused just now has been ended already. */
	if (tracked && is_stray(daemon, &connection) && look_up(daemon, &tuple, &connection) &&
	    !adopt_stray(daemon, &connection))
		end_stray(daemon, &connection);
}

/* A flowtable took it before egwd governed it, so none of its packets would ever reach a rule. */
static bool bypasses_rules(struct daemon *daemon, const struct connection *connection) {
	const struct address *source = &connection->tuple.source;
	return connection->offloaded && !is_exempt(daemon->config, source) &&
	       (sandbox_at(&daemon->world, source) || links_lead_to(daemon, source));
}

static void take_listed(const struct connection *connection, void *context) {
	struct daemon *daemon = context;
	if (bypasses_rules(daemon, connection)) {
		conntrack_delete(&daemon->conntrack, &connection->tuple);
		return;
	}
	struct flow_row *row = row_for(daemon, &connection->tuple);
	if (row)
		use_row(daemon, row, tracking_mark_of(daemon, connection));
	if (is_stray(daemon, connection))
		decide(daemon, connection->tuple);
}

void adoption_proceed(struct daemon *daemon) {
	if (!daemon->adoption.listing) {
		for (size_t i = 0; i < SHARE_OF_ROWS && daemon->adoption.rows; i++)
			decide(daemon, daemon->adoption.rows->tuple);
	} else if (!conntrack_read_list(&daemon->conntrack, 1, take_listed, daemon)) {
		daemon->adoption.listing = daemon->adoption.again && conntrack_list(&daemon->conntrack) == 0;
		daemon->adoption.again = false;
	}
}

static void begin(struct daemon *daemon) {
	daemon->adoption.again = daemon->adoption.listing;
	daemon->adoption.listing = daemon->adoption.listing || conntrack_list(&daemon->conntrack) == 0;
	for (size_t i = 0; i < SHARES_AT_FIRST; i++)
		adoption_proceed(daemon);
}

void adoption_sweep(struct daemon *daemon) {
	daemon->adoption.at_start &= adoption_is_under_way(daemon);
	begin(daemon);
}

void adoption_take_over(struct daemon *daemon) {
	/* A row with no host is good for this one start, so it leaves the disk before any payload passes. */
	HASH_EACH(row, daemon->adoption.rows)
		if (!*row->host)
			record_drop(&daemon->world, &row->record);
	daemon->adoption.at_start = true;
	begin(daemon);
}

struct flow *adoption_find(struct daemon *daemon, const struct tuple *tuple) {
	struct flow *flow = flow_find(&daemon->world, tuple);
	if (flow || !adoption_is_under_way(daemon))
		return flow;
	decide(daemon, *tuple);
	return flow_find(&daemon->world, tuple);
}

void adoption_free(struct daemon *daemon) {
	HASH_EACH(row, daemon->adoption.rows) {
		HASH_DEL(daemon->adoption.rows, row);
		free(row);
	}
}
