/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/tracking.h"

#include "base/marks.h"
#include "judge/containment.h"

#include <errno.h>

uint8_t tracking_mark_of(const struct daemon *daemon, const struct connection *connection) {
	return mark_unpack(daemon->config->conntrack_mask, connection->mark);
}

bool tracking_mark(struct daemon *daemon, const struct flow *flow) {
	uint32_t mask = daemon->config->conntrack_mask;
	return conntrack_set_mark(&daemon->conntrack, &flow->tuple, mark_pack(mask, flow_mark(flow)), mask) ==
	       0;
}

void tracking_give_held(struct daemon *daemon, struct flow *flow, enum queue_verdict verdict, uint32_t tag) {
	size_t count;
	AUTO_FREE uint32_t *held = flow_take_held(flow, &count);
	EACH(id, held, count)
		queue_verdict_with(&daemon->judge_queue, *id, verdict, tag);
}

static void take_counters(struct daemon *daemon, struct flow *flow, const struct connection *connection) {
	if (connection->counted)
		flow_count(&daemon->world, flow, connection->bytes_out, connection->bytes_in,
		           connection->packets_in);
}

static int look_up(struct daemon *daemon, struct flow *flow, struct connection *connection) {
	/* An entry exists only once its SYN has been let through. */
	queue_flush(&daemon->judge_queue);
	int error = conntrack_get(&daemon->conntrack, &flow->tuple, connection);
	if (!error && memcmp(&connection->tuple, &flow->tuple, sizeof flow->tuple) != 0)
		return -ENOENT; /* the reverse of some other connection */
	if (!error)
		take_counters(daemon, flow, connection);
	return error;
}

void tracking_count(struct daemon *daemon, struct flow *flow) {
	look_up(daemon, flow, &(struct connection){ 0 });
}

static void forget(struct daemon *daemon, struct flow *flow) {
	tracking_give_held(daemon, flow, QUEUE_DROP, 0);
	flow_close(&daemon->world, flow);
	flow_free(&daemon->world, flow);
}

struct flow *tracking_refresh(struct daemon *daemon, struct flow *flow) {
	struct connection connection;
	int error = flow->state == FLOW_REFUSED ? -ENOENT : look_up(daemon, flow, &connection);
	if (error == -ENOENT) {
		const struct tuple tuple = flow->tuple;
		tracking_read_events(daemon); /* its last counters may be on their way */
		if (flow_find(&daemon->world, &tuple))
			forget(daemon, flow);
		return NULL;
	}
	if (!error && judge_mark(&daemon->world, flow, tracking_mark_of(daemon, &connection)))
		tracking_mark(daemon, flow);
	/* A server that took the first bytes in silence is made to say so, or they could need the daemon for
	 * good. */
	if (!error && !connection.closed && judge_wants_ack(&daemon->world, flow)) {
		flow->probed = true;
		tracking_provoke_server(daemon, &connection, flow);
	}
	if (!error && connection.closed) {
		tracking_give_held(daemon, flow, QUEUE_DROP, 0);
		flow_close(&daemon->world, flow);
	}
	return flow;
}

static void take_event(const struct connection *connection, void *context) {
	struct daemon *daemon = context;
	struct flow *flow = flow_find(&daemon->world, &connection->tuple);
	if (!flow || flow->state == FLOW_REFUSED)
		return;
	if (connection->gone) {
		take_counters(daemon, flow, connection);
		forget(daemon, flow);
	} else if (connection->closed && !flow->closed) {
		flow_look_now(&daemon->world, flow); /* this event has no counters */
	}
}

void tracking_read_events(struct daemon *daemon) {
	conntrack_read_events(&daemon->conntrack, take_event, daemon);
}

static void send_segment(const struct daemon *daemon, const struct tuple *tuple, uint32_t seq,
                         uint8_t flags) {
	struct forged segment;
	forge_tcp(&segment, tuple, seq, 0, flags, (struct cursor){ 0 });
	if (segment.length)
		inject(&daemon->injector, &segment.to, segment.bytes, segment.length);
}

/*
 * A reset counts only with the exact sequence number, which conntrack does not tell. But a stray ACK draws
 * one that has it, and once the entry is gone, that is answered with a reset.
 */
void tracking_provoke_reset(const struct daemon *daemon, const struct tuple *tuple) {
	send_segment(daemon, tuple, 0, TH_ACK);
}

static uint64_t segment_size(const struct tuple *tuple) {
	return tuple->source.family == AF_INET ? 40 : 60;
}

void tracking_provoke_server(struct daemon *daemon, const struct connection *connection,
                             const struct flow *flow) {
	const struct tuple to_server = tuple_reversed(&connection->reply);
	struct sandbox *sandbox = sandbox_at(&daemon->world, &connection->tuple.source);
	if (judge_injection(&daemon->world, sandbox, flow, 2 * segment_size(&to_server)))
		tracking_provoke_reset(daemon, &to_server);
}

void tracking_refuse(struct daemon *daemon, struct flow *flow) {
	struct connection connection;
	tracking_give_held(daemon, flow, QUEUE_DROP, 0);
	if (flow->state != FLOW_REFUSED && look_up(daemon, flow, &connection) == 0) {
		const struct tuple to_server = tuple_reversed(&connection.reply);
		conntrack_delete(&daemon->conntrack, &flow->tuple);
		bool unsent = flow->state != FLOW_ADMITTED && flow->opening;
		if (unsent && judge_injection(&daemon->world, flow->sandbox, flow, segment_size(&to_server)))
			send_segment(daemon, &to_server,
			             flow->opening->stream.first_seq + flow->opening->released, TH_RST);
		else if (!unsent && !flow->closed)
			tracking_provoke_server(daemon, &connection, flow);
	}
	flow_refuse(&daemon->world, flow);
}

void tracking_end(struct daemon *daemon, struct flow *flow) {
	const struct tuple to_client = tuple_reversed(&flow->tuple);
	bool open = !flow->closed;
	tracking_refuse(daemon, flow);
	flow_free(&daemon->world, flow);
	if (open)
		tracking_provoke_reset(daemon, &to_client);
}

bool tracking_review_flow(struct daemon *daemon, struct flow *flow, const char *host, uint8_t mark) {
	enum reason refusal = judge_review(&daemon->world, flow, host,
	                                   machine_has_address(&daemon->machine, &flow->tuple.destination));
	if (refusal && host && !flow->closed && !containment_refusal(flow->sandbox))
		announce(&daemon->world, &(struct event){ .kind = EVENT_FLOW,
		                                          .sandbox = flow->sandbox,
		                                          .host = host,
		                                          .tuple = &flow->tuple,
		                                          .refusal = refusal });
	if (refusal)
		tracking_end(daemon, flow);
	else if (host && mark != flow_mark(flow))
		tracking_mark(daemon, flow);
	return !refusal;
}

void tracking_review(struct daemon *daemon, struct sandbox *sandbox) {
	TAILQ_EACH_SAFE(flow, &sandbox->closed, of_sandbox)
		tracking_review_flow(daemon, flow, flow->state == FLOW_ADMITTED ? flow->host : NULL,
		                     flow_mark(flow));
	TAILQ_EACH_SAFE(flow, &sandbox->open, of_sandbox)
		tracking_review_flow(daemon, flow, flow->state == FLOW_ADMITTED ? flow->host : NULL,
		                     flow_mark(flow));
}
