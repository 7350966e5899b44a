/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/packets.h"

#include "daemon/adoption.h"
#include "daemon/enact.h"
#include "daemon/new_pods.h"
#include "daemon/tracking.h"

#define LOOKS_AT_ONCE 16

static void mark_later(struct daemon *daemon, struct flow *flow) {
	if (!daemon->marks_due_count)
		daemon->marks_due_since_ms = daemon->world.now_ms;
	if (!flow->mark_due)
		*APPEND(daemon->marks_due, daemon->marks_due_count) = flow->tuple;
	flow->mark_due = true;
}

static void set_due_marks(struct daemon *daemon) {
	if (!daemon->marks_due_count ||
	    (daemon->world.now_ms < daemon->marks_due_since_ms + DRAIN_WITHIN_MS &&
	     !queue_is_empty(&daemon->judge_queue)))
		return;
	EACH(tuple, daemon->marks_due, daemon->marks_due_count) {
		struct flow *flow = flow_find(&daemon->world, tuple);
		if (!flow || !flow->mark_due)
			continue;
		flow->mark_due = false;
		if (flow->state == FLOW_ADMITTED)
			tracking_mark(daemon, flow);
	}
	daemon->marks_due_count = 0;
}

/* Returns the verdict that stands. */
static enum verdict carry_out(struct daemon *daemon, const struct ruling *ruling) {
	struct flow *flow = ruling->flow;
	bool marked = true;
	if (ruling->forget.protocol)
		conntrack_delete(&daemon->conntrack, &ruling->forget);
	if (ruling->release && flow->meter)
		leases_offer(&daemon->world, flow->meter);
	if (ruling->mark && ruling->release)
		marked = tracking_mark(daemon, flow);
	else if (ruling->mark)
		mark_later(daemon, flow);
	if (ruling->release)
		tracking_give_held(daemon, flow, marked ? QUEUE_ACCEPT : QUEUE_DROP, ruling->tag);
	if (ruling->end || !marked) /* unmarked, it would pass no meter */
		tracking_refuse(daemon, flow);
	if (ruling->flooding)
		inject_aside(&daemon->injector, &ruling->reply.to, ruling->reply.bytes, ruling->reply.length);
	else if (ruling->reply.length)
		inject(&daemon->injector, &ruling->reply.to, ruling->reply.bytes, ruling->reply.length);
	return marked ? ruling->verdict : VERDICT_DROP;
}

static void describe(struct daemon *daemon, const struct queued *queued, struct arrival *arrival) {
	struct packet *packet = &arrival->packet;
	arrival->id = queued->id;
	arrival->returning = queued->returning;
	arrival->carrier = queued->priority;
	arrival->interface = machine_interface(&daemon->machine, queued->interface);
	/* A UDP aggregate would be judged as one datagram and leave as several. */
	arrival->well_formed =
		packet_parse((struct cursor){ queued->bytes, queued->copied }, queued->length, packet) &&
		(!queued->aggregate || packet->tuple.protocol == IPPROTO_TCP);
	arrival->to_control_node = machine_has_address(&daemon->machine, &packet->tuple.destination);
}

static struct flow *flow_of(struct daemon *daemon, const struct arrival *arrival) {
	const struct tuple *tuple = &arrival->packet.tuple, reversed = tuple_reversed(tuple);
	if (!arrival->well_formed || tuple->protocol != IPPROTO_TCP)
		return NULL;
	struct flow *flow = adoption_find(daemon, arrival->returning ? &reversed : tuple);
	if (flow && !judge_belongs_to(flow, arrival))
		return NULL;
	return flow && judge_needs_conntrack(flow, arrival) ? tracking_refresh(daemon, flow) : flow;
}

static void serve(struct daemon *daemon, const struct queued *queued, bool *in_step) {
	struct arrival arrival;
	struct ruling ruling;
	describe(daemon, queued, &arrival);
	if (new_pods_serve(daemon, &arrival))
		return;
	/* The end of a connection was announced before the SYN that reuses its ports was queued. */
	if (!*in_step && arrival.packet.tuple.protocol == IPPROTO_TCP && !arrival.returning) {
		tracking_read_events(daemon);
		*in_step = true;
	}
	struct flow *flow = flow_of(daemon, &arrival);
	judge_packet(&daemon->world, flow, &arrival, &ruling);
	enum verdict verdict = carry_out(daemon, &ruling);
	uint32_t priority = !ruling.tag && ruling.excused && !flow ? QUEUE_GRANTED : ruling.tag;
	if (verdict == VERDICT_ACCEPT)
		queue_accept_as(&daemon->judge_queue, queued->id, priority, ruling.rewrite.bytes,
		                ruling.rewrite.length);
	else if (verdict == VERDICT_DROP)
		queue_verdict(&daemon->judge_queue, queued->id, QUEUE_DROP);
	enact_pending(daemon);
}

void packets_serve(struct daemon *daemon) {
	struct queued packets[QUEUE_BATCH];
	size_t count = queue_read(&daemon->judge_queue, packets);
	bool in_step = false; /* with conntrack's events */
	EACH(packet, packets, count)
		serve(daemon, packet, &in_step);
	queue_flush(&daemon->judge_queue);
	set_due_marks(daemon);
	packets_tend(daemon);
}

bool packets_tend(struct daemon *daemon) {
	size_t looks = 0;
	new_pods_tend(daemon);
	for (struct flow *flow; looks < LOOKS_AT_ONCE && (flow = flow_next_due(&daemon->world)); looks++) {
		flow = tracking_refresh(daemon, flow);
		if (!flow || !flow->opening || !flow->opening->held_count)
			continue;
		struct ruling ruling;
		judge_waiting(&daemon->world, flow,
		              machine_has_address(&daemon->machine, &flow->tuple.destination), &ruling);
		carry_out(daemon, &ruling);
	}
	queue_flush(&daemon->judge_queue);
	return looks == LOOKS_AT_ONCE;
}
