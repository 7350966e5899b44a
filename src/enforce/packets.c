/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/packets.h"

#include "enforce/apply.h"
#include "enforce/new_pods.h"
#include "enforce/ports.h"
#include "enforce/published.h"
#include "enforce/read_ahead.h"
#include "enforce/resync.h"
#include "enforce/tracking.h"
#include "judge/dns_stream.h"
#include "judge/resync.h"

#include <unistd.h>

#define LOOKS_AT_ONCE NETLINK_BATCH
#define READS_AT_ONCE 16
#define TICK_EVERY_MS 5
#define STEP_NS 500000
#define ANSWERS_WITHIN_MS 500
#define ANSWERS_EVERY_US 5000

static void mark_later(struct enforcer *enforcer, struct flow *flow) {
	if (!enforcer->marks_due.count)
		enforcer->marks_due.since_ms = enforcer->state->now_ms;
	if (!flow->mark_due)
		*APPEND(enforcer->marks_due.flows, enforcer->marks_due.count) = flow->tuple;
	flow->mark_due = true;
}

static void set_due_marks(struct enforcer *enforcer) {
	if (!enforcer->marks_due.count ||
	    (enforcer->state->now_ms < enforcer->marks_due.since_ms + DRAIN_WITHIN_MS &&
	     (enforcer->turns.count || !queue_is_empty(&enforcer->judge_queue))))
		return;
	EACH(tuple, enforcer->marks_due.flows, enforcer->marks_due.count) {
		struct flow *flow = flow_find(enforcer->state, tuple);
		if (!flow || !flow->mark_due)
			continue;
		flow->mark_due = false;
		if (flow->state == FLOW_ADMITTED)
			tracking_mark(enforcer, flow);
	}
	enforcer->marks_due.count = 0;
}

static void relay_to_client(struct enforcer *enforcer, struct dns_stream *stream) {
	struct reply segment;
	while (dns_stream_next(stream, &segment))
		inject(&enforcer->injector, &segment.to, segment.bytes, segment.length);
}

static void carry_out(struct enforcer *enforcer, const struct decision *decision) {
	struct flow *flow = decision->flow;
	struct request request;
	if (decision->forget.protocol)
		queue_request(&enforcer->judge_queue, conntrack_deletion(&request, &decision->forget));
	if (decision->release && flow->meter)
		leases_offer(enforcer->state, flow->meter);
	if (decision->mark && decision->release)
		tracking_mark_in_order(enforcer, flow);
	else if (decision->mark)
		mark_later(enforcer, flow);
	if (decision->release)
		tracking_give_held(enforcer, flow, QUEUE_ACCEPT, decision->tag);
	if (decision->end)
		tracking_refuse(enforcer, flow);
	if (decision->loosen && !decision->end)
		conntrack_loosen(&enforcer->conntrack, &flow->tuple);
	if (decision->relay && !decision->end)
		relay_to_client(enforcer, flow->handshake->dns);
	if (decision->flooding)
		inject_aside(&enforcer->injector, &decision->reply.to, decision->reply.bytes,
		             decision->reply.length);
	else if (decision->reply.length)
		inject(&enforcer->injector, &decision->reply.to, decision->reply.bytes,
		       decision->reply.length);
}

/* `interface` gets a copy of the name, since the list of devices can change meanwhile. */
static void describe(struct enforcer *enforcer, const struct queued *queued, struct interface *interface,
                     struct arrival *arrival) {
	struct packet *packet = &arrival->packet;
	arrival->id = queued->id;
	arrival->returning = queued->returning;
	arrival->aggregate = queued->aggregate;
	arrival->carrier = queued->priority;
	text_copy(interface->name, sizeof interface->name,
	          machine_interface(&enforcer->machine, queued->interface));
	arrival->interface = interface->name;
	/* A UDP aggregate would be judged as one datagram and leave as several. */
	arrival->well_formed =
		packet_parse((struct cursor){ queued->bytes, queued->copied }, queued->length, packet) &&
		(!queued->aggregate || packet->tuple.protocol == IPPROTO_TCP);
	arrival->to_control_node = machine_has_address(&enforcer->machine, &packet->tuple.destination);
}

static struct flow *flow_of(struct enforcer *enforcer, const struct arrival *arrival) {
	const struct tuple *tuple = &arrival->packet.tuple, reversed = tuple_reversed(tuple);
	if (!arrival->well_formed || tuple->protocol != IPPROTO_TCP)
		return NULL;
	struct flow *flow = resync_find(enforcer, arrival->returning ? &reversed : tuple);
	if (flow && !judge_belongs_to(flow, arrival))
		return NULL;
	return flow && judge_needs_conntrack(flow, arrival) ? tracking_refresh(enforcer, flow, NULL) : flow;
}

static void take_copy(struct cursor bytes, void *context) {
	struct enforcer *enforcer = context;
	struct packet packet;
	if (!packet_parse(bytes, bytes.left, &packet))
		return;
	const struct tuple tuple = tuple_reversed(&packet.tuple);
	judge_syn_ack(flow_find(enforcer->state, &tuple), &packet);
}

/* A SYN-ACK's copy comes before the payload that follows it, and before a SYN that reuses its ports. */
static void read_copies(struct enforcer *enforcer) {
	if (enforcer->copies)
		copies_read(enforcer->copies, take_copy, enforcer);
}

static void serve(struct enforcer *enforcer, const struct queued *queued,
                  const struct first_payload_facts *facts, bool *in_step) {
	struct arrival arrival;
	struct decision decision;
	struct interface interface;
	describe(enforcer, queued, &interface, &arrival);
	arrival.facts = facts;
	if (queued->dropped == REASON_INBOUND_NOT_ALLOWED)
		published_refuse(enforcer, &arrival);
	else if (queued->dropped)
		judge_dropped(enforcer->state, &arrival, queued->dropped);
	if (queued->dropped || !ports_admit(enforcer, &arrival, queued->port)) {
		queue_verdict(&enforcer->judge_queue, queued->id, QUEUE_DROP);
		return;
	}
	if (new_pods_serve(enforcer, &arrival))
		return;
	if (!*in_step && arrival.packet.tuple.protocol == IPPROTO_TCP && !arrival.returning) {
		read_copies(enforcer);
		*in_step = true;
	}
	if (judge_needs_room(enforcer->state, &arrival))
		packets_tick(enforcer);
	struct flow *flow = flow_of(enforcer, &arrival);
	judge_packet(enforcer->state, flow, &arrival, &decision);
	carry_out(enforcer, &decision);
	uint32_t priority = !decision.tag && decision.flowless && !flow ? QUEUE_GRANTED : decision.tag;
	if (decision.verdict == VERDICT_ACCEPT)
		queue_accept_as(&enforcer->judge_queue, queued->id, priority, decision.rewrite.bytes,
		                decision.rewrite.length);
	else if (decision.verdict == VERDICT_DROP && decision.await_disk && !decision.end &&
	         enforcer->awaiting_disk.count < COUNT(enforcer->awaiting_disk.ids))
		enforcer->awaiting_disk.ids[enforcer->awaiting_disk.count++] = queued->id;
	else if (decision.verdict == VERDICT_DROP)
		queue_verdict(&enforcer->judge_queue, queued->id, QUEUE_DROP);
	apply_containment(enforcer);
}

/* Unknown sources are all one sender, and so are forged ones from another link. */
static const struct sandbox *sender_of(struct enforcer *enforcer, const struct queued *queued) {
	struct packet packet;
	packet_parse((struct cursor){ queued->bytes, queued->copied }, queued->length, &packet);
	if (queued->returning)
		return sandbox_at(enforcer->state, &packet.tuple.destination);
	const struct sandbox *sandbox = sandbox_at(enforcer->state, &packet.tuple.source);
	const char *interface = machine_interface(&enforcer->machine, queued->interface);
	return sandbox && strcmp(sandbox->config->interface.name, interface) == 0 ? sandbox : NULL;
}

void packets_read(struct enforcer *enforcer) {
	struct queued packets[QUEUE_BATCH];
	size_t count = QUEUE_BATCH;
	for (size_t reads = 0; count == QUEUE_BATCH && reads < READS_AT_ONCE; reads++) {
		count = queue_read(&enforcer->judge_queue, packets);
		EACH(packet, packets, count)
			if (!turns_add(&enforcer->turns, sender_of(enforcer, packet), packet)) {
				queue_verdict(&enforcer->judge_queue, packet->id, QUEUE_DROP);
				enforcer->judge_queue.drops++;
			}
	}
}

/* The kernel forwards a packet as part of its verdict, so that is the sender's time too. */
static uint64_t serve_turn(struct enforcer *enforcer, bool *in_step) {
	uint64_t allowed_ns = turns_begin(&enforcer->turns), began_ns = boot_clock_ns();
	do {
		struct kept_packet *packet = turns_take(&enforcer->turns);
		if (!packet)
			break;
		read_ahead(enforcer->state, turns_owner(&enforcer->turns), packet);
		serve(enforcer, &packet->queued, packet->facts, in_step);
		kept_packet_free(packet);
	} while (boot_clock_ns() - began_ns < allowed_ns);
	queue_flush(&enforcer->judge_queue);
	uint64_t took_ns = boot_clock_ns() - began_ns;
	turns_end(&enforcer->turns, took_ns);
	return took_ns;
}

static bool look_at_flows(struct enforcer *enforcer) {
	struct tuple tuples[LOOKS_AT_ONCE];
	struct connection connections[LOOKS_AT_ONCE];
	size_t looks = 0;
	new_pods_tick(enforcer);
	for (const struct flow *flow; looks < LOOKS_AT_ONCE && (flow = flow_next_due(enforcer->state));
	     looks++)
		tuples[looks] = flow->tuple;
	queue_flush(&enforcer->judge_queue);
	conntrack_get_many(&enforcer->conntrack, tuples, looks, connections);
	for (size_t i = 0; i < looks; i++) { /* by tuple, since one look can free other flows */
		struct flow *flow =
			tracking_refresh(enforcer, flow_find(enforcer->state, &tuples[i]), &connections[i]);
		if (!flow || !flow->handshake || !flow->handshake->held_count)
			continue;
		struct decision decision;
		judge_waiting(enforcer->state, flow,
		              machine_has_address(&enforcer->machine, &flow->tuple.destination), &decision);
		carry_out(enforcer, &decision);
	}
	queue_flush(&enforcer->judge_queue);
	return looks == LOOKS_AT_ONCE;
}

bool packets_serve(struct enforcer *enforcer) {
	bool in_step = false; /* with the copies */
	if (!enforcer->turns.count)
		return false;
	for (uint64_t took_ns = 0; enforcer->turns.count && took_ns < STEP_NS;)
		took_ns += serve_turn(enforcer, &in_step);
	set_due_marks(enforcer);
	/* Not after each packet, or one connection's end would delay the next one's start. */
	if (enforcer->state->now_ms >= enforcer->next_tick_ms && !packets_tick(enforcer))
		enforcer->next_tick_ms = enforcer->state->now_ms + TICK_EVERY_MS;
	return enforcer->turns.count;
}

bool packets_tick(struct enforcer *enforcer) {
	bool more = tracking_read_events(enforcer);
	read_copies(enforcer);
	return look_at_flows(enforcer) || more;
}

void packets_saved(struct enforcer *enforcer, bool saved) {
	EACH(id, &enforcer->awaiting_disk.ids[0], enforcer->awaiting_disk.count)
		queue_verdict(&enforcer->judge_queue, *id, saved ? QUEUE_REPEAT : QUEUE_DROP);
	enforcer->awaiting_disk.count = 0;
	queue_flush(&enforcer->judge_queue);
}

void packets_hand_over(struct enforcer *enforcer) {
	struct queued packets[QUEUE_BATCH];
	uint64_t began_ms = enforcer->state->now_ms;
	/* These first, since the next daemon would not expect the answers among them. */
	for (; enforcer->queue_is_kept && enforcer->turns.count &&
	       enforcer->state->now_ms < began_ms + ANSWERS_WITHIN_MS / 4;
	     enforcer_read_clock(enforcer))
		packets_serve(enforcer);
	while (packets_tick(enforcer) && enforcer->state->now_ms < began_ms + ANSWERS_WITHIN_MS / 2)
		enforcer_read_clock(enforcer);
	if (!enforcer->queue_is_kept)
		return;
	do {
		bool in_step = false;
		usleep(ANSWERS_EVERY_US);
		enforcer_read_clock(enforcer);
		for (size_t count; (count = queue_read(&enforcer->judge_queue, packets)) &&
		                   enforcer->state->now_ms < began_ms + ANSWERS_WITHIN_MS;
		     enforcer_read_clock(enforcer))
			EACH(packet, packets, count)
				if (packet->returning)
					serve(enforcer, packet, NULL, &in_step);
		queue_flush(&enforcer->judge_queue);
		read_copies(enforcer);
	} while (enforcer->state->now_ms < began_ms + ANSWERS_WITHIN_MS &&
	         resync_awaits_answers(enforcer->state, began_ms - ANSWERS_WITHIN_MS));
	queue_verdict_on_all(&enforcer->judge_queue, QUEUE_REPEAT);
}
