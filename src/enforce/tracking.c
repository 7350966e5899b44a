/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/tracking.h"

#include "base/marks.h"
#include "judge/containment.h"
#include "judge/dns_stream.h"
#include "judge/progress.h"

#include <errno.h>

uint8_t tracking_mark_of(const struct enforcer *enforcer, const struct connection *connection) {
	return mark_unpack(enforcer->state->config->conntrack_mask, connection->mark);
}

static const struct nlmsghdr *marking(const struct enforcer *enforcer, const struct flow *flow,
                                      struct request *request) {
	uint32_t mask = enforcer->state->config->conntrack_mask;
	return conntrack_marking(request, &flow->tuple, mark_pack(mask, flow_mark(flow)), mask);
}

bool tracking_mark(struct enforcer *enforcer, const struct flow *flow) {
	struct request request;
	return conntrack_request(&enforcer->conntrack, marking(enforcer, flow, &request)) == 0;
}

void tracking_mark_in_order(struct enforcer *enforcer, const struct flow *flow) {
	struct request request;
	queue_request(&enforcer->judge_queue, marking(enforcer, flow, &request));
}

void tracking_give_held(struct enforcer *enforcer, struct flow *flow, enum queue_verdict verdict,
                        uint32_t tag) {
	size_t count;
	AUTO_FREE uint32_t *held = flow_take_held(flow, &count);
	EACH(id, held, count)
		queue_verdict_with(&enforcer->judge_queue, *id, verdict, tag);
}

static void take_counters(struct enforcer *enforcer, struct flow *flow, const struct connection *connection) {
	if (!connection->counted)
		return;
	flow_count(enforcer->state, flow, connection->bytes_out, connection->bytes_in,
	           connection->packets_in);
	progress_note(enforcer->state, flow,
	              payload_within(&flow->tuple, connection->bytes_out, connection->packets_out,
	                             !flow->no_timestamps));
}

int tracking_find(struct enforcer *enforcer, const struct tuple *tuple, struct connection *connection) {
	int error = conntrack_get(&enforcer->conntrack, tuple, connection);
	/* It may be the reverse of some other connection. */
	return !error && memcmp(&connection->tuple, tuple, sizeof *tuple) != 0 ? -ENOENT : error;
}

static int look_up(struct enforcer *enforcer, struct flow *flow, struct connection *connection) {
	/* An entry exists only once its SYN has been let through. */
	queue_flush(&enforcer->judge_queue);
	int error = tracking_find(enforcer, &flow->tuple, connection);
	if (!error)
		take_counters(enforcer, flow, connection);
	return error;
}

void tracking_count(struct enforcer *enforcer, struct flow *flow) {
	look_up(enforcer, flow, &(struct connection){ 0 });
}

static void forget(struct enforcer *enforcer, struct flow *flow) {
	tracking_give_held(enforcer, flow, QUEUE_DROP, 0);
	flow_close(enforcer->state, flow);
	flow_free(enforcer->state, flow);
}

/* False if it ended. */
static bool review_known(struct enforcer *enforcer, struct flow *flow) {
	return tracking_review_flow(enforcer, flow, flow->state == FLOW_ADMITTED ? flow->host : NULL,
	                            flow_mark(flow));
}

struct flow *tracking_unless_orphaned(struct enforcer *enforcer, struct flow *flow) {
	if (!flow || !flow->sandbox->is_in_review ||
	    sandbox_at(enforcer->state, &flow->tuple.source) == flow->sandbox)
		return flow;
	review_known(enforcer, flow);
	return NULL;
}

struct flow *tracking_refresh(struct enforcer *enforcer, struct flow *flow, const struct connection *known) {
	struct connection connection = known ? *known : (struct connection){ 0 };
	if (!tracking_unless_orphaned(enforcer, flow))
		return NULL;
	int error = flow->state == FLOW_REFUSED ? -ENOENT : 0;
	if (!error && memcmp(&connection.tuple, &flow->tuple, sizeof flow->tuple) == 0)
		take_counters(enforcer, flow, &connection);
	else if (!error)
		error = look_up(enforcer, flow, &connection);
	if (error == -ENOENT) {
		const struct tuple tuple = flow->tuple;
		tracking_read_events(enforcer); /* its last counters may be on their way */
		if (flow_find(enforcer->state, &tuple))
			forget(enforcer, flow);
		return NULL;
	}
	if (!error && judge_mark(enforcer->state, flow, tracking_mark_of(enforcer, &connection)))
		tracking_mark(enforcer, flow);
	/* A server that took the first bytes in silence is made to say so, or they could need the daemon for
	 * good. */
	if (!error && !connection.closed && judge_wants_ack(enforcer->state, flow)) {
		flow->probed = true;
		tracking_provoke_server(enforcer, &connection, flow);
		if (connection.half_closed) /* the exchange shortens its timeout again */
			flow_look_in(enforcer->state, flow, FLOW_FIRST_LOOK_MS);
	}
	if (!error && connection.half_closed) {
		flow_half_close(enforcer->state, flow);
		if (flow_needs_keeping(flow) && connection.seconds_left < HALF_CLOSED_SECONDS)
			conntrack_keep(&enforcer->conntrack, &flow->tuple, HALF_CLOSED_SECONDS);
	}
	if (!error && connection.closed && !(flow->handshake && dns_stream_is_open(flow->handshake->dns))) {
		tracking_give_held(enforcer, flow, QUEUE_DROP, 0);
		flow_close(enforcer->state, flow);
	}
	return flow;
}

static void take_event(const struct connection *connection, void *context) {
	struct enforcer *enforcer = context;
	struct flow *flow = flow_find(enforcer->state, &connection->tuple);
	if (!flow || flow->state == FLOW_REFUSED)
		return;
	/* The event may be older than the flow, and of an earlier connection on its ports. */
	bool doubtful = flow->since_ms >= enforcer->events_read_ms;
	if (connection->gone && !doubtful) {
		take_counters(enforcer, flow, connection);
		forget(enforcer, flow);
	} else if (doubtful || (connection->closed && !flow->closed)) {
		flow_look_now(enforcer->state, flow); /* for the counters, which this event lacks */
	} else if (connection->half_closed) {
		flow_half_close(enforcer->state, flow);
	}
}

bool tracking_read_events(struct enforcer *enforcer) {
	bool more = conntrack_read_events(&enforcer->conntrack, take_event, enforcer);
	if (!more)
		enforcer->events_read_ms = enforcer->state->now_ms;
	return more;
}

static void send_segment(const struct enforcer *enforcer, const struct tuple *tuple, uint32_t seq,
                         uint8_t flags, size_t size) {
	struct reply segment;
	reply_tcp(&segment, tuple, seq, 0, flags, (struct cursor){ (const uint8_t *)"", size });
	if (segment.length)
		inject(&enforcer->injector, &segment.to, segment.bytes, segment.length);
}

/*
 * A reset counts only with the exact sequence number, which conntrack does not tell. But a stray ACK draws
 * one that has it, and once the entry is gone, that is answered with a reset.
 */
void tracking_provoke_reset(const struct enforcer *enforcer, const struct tuple *tuple) {
	/* With a byte in it, since Linux answers empty strays only twice a second. */
	send_segment(enforcer, tuple, 0, TH_ACK, 1);
}

static uint64_t segment_size(const struct tuple *tuple) {
	return tuple->source.family == AF_INET ? 40 : 60;
}

void tracking_provoke_server(struct enforcer *enforcer, const struct connection *connection,
                             const struct flow *flow) {
	const struct tuple to_server = tuple_reversed(&connection->reply);
	struct sandbox *sandbox = sandbox_at(enforcer->state, &connection->tuple.source);
	if (judge_injection(enforcer->state, sandbox, flow, 2 * segment_size(&to_server)))
		send_segment(enforcer, &to_server, 0, TH_ACK, 0);
}

void tracking_refuse(struct enforcer *enforcer, struct flow *flow) {
	struct connection connection;
	tracking_give_held(enforcer, flow, QUEUE_DROP, 0);
	if (flow->state != FLOW_REFUSED && look_up(enforcer, flow, &connection) == 0) {
		const struct tuple to_server = tuple_reversed(&connection.reply);
		conntrack_delete(&enforcer->conntrack, &flow->tuple);
		bool unsent = flow->state != FLOW_ADMITTED && flow->handshake;
		if (unsent && judge_injection(enforcer->state, flow->sandbox, flow, segment_size(&to_server)))
			send_segment(enforcer, &to_server,
			             flow->handshake->stream.first_seq + flow->handshake->released, TH_RST,
			             0);
		else if (!unsent && !flow->closed)
			tracking_provoke_server(enforcer, &connection, flow);
	}
	flow_refuse(enforcer->state, flow);
}

void tracking_end(struct enforcer *enforcer, struct flow *flow) {
	const struct tuple to_client = tuple_reversed(&flow->tuple);
	bool open = !flow->closed;
	tracking_refuse(enforcer, flow);
	flow_free(enforcer->state, flow);
	if (open)
		tracking_provoke_reset(enforcer, &to_client);
}

bool tracking_review_flow(struct enforcer *enforcer, struct flow *flow, const char *host, uint8_t mark) {
	enum reason refusal = judge_review(enforcer->state, flow, host,
	                                   machine_has_address(&enforcer->machine, &flow->tuple.destination));
	if (refusal && host && !flow->closed && !containment_refusal(flow->sandbox))
		announce(enforcer->state, &(struct event){ .kind = EVENT_FLOW,
		                                           .sandbox = flow->sandbox,
		                                           .host = host,
		                                           .tuple = &flow->tuple,
		                                           .refusal = refusal });
	if (refusal)
		tracking_end(enforcer, flow);
	else if (host && mark != flow_mark(flow))
		tracking_mark(enforcer, flow);
	return !refusal;
}

size_t tracking_review(struct enforcer *enforcer, struct sandbox *sandbox, size_t most) {
	size_t effort = 0;
	for (struct flow *flow; effort < most && (flow = flow_next_unreviewed(sandbox));)
		effort += review_known(enforcer, flow) ? 1 : ENDING_EFFORT;
	return effort;
}
