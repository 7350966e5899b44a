/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/new_pods.h"

#include "enforce/resync.h"
#include "enforce/tracking.h"
#include "judge/events.h"
#include "judge/new_pods.h"
#include "policy/cluster.h"

#define WAIT_MS (10 * SECOND_MS)
#define LOOK_EVERY_MS 20
#define WAITING_PER_SOURCE 16

static bool is_redirected(struct enforcer *enforcer, const struct tuple *tuple) {
	struct connection connection;
	return conntrack_get(&enforcer->conntrack, tuple, &connection) == 0 &&
	       !address_equal(&connection.reply.source, &tuple->destination);
}

static bool make_wait(struct enforcer *enforcer, const struct arrival *arrival) {
	const struct tuple *tuple = &arrival->packet.tuple;
	__auto_type waiting = &enforcer->new_pods;
	size_t own = 0;
	EACH(other, &waiting->packets[0], waiting->count)
		own += address_equal(&other->tuple.source, &tuple->source);
	if (own >= WAITING_PER_SOURCE || waiting->count >= COUNT(waiting->packets))
		return false;
	struct waiting_packet *packet = &waiting->packets[waiting->count++];
	*packet =
		(struct waiting_packet){ arrival->id, *tuple, .until_ms = enforcer->state->now_ms + WAIT_MS };
	text_copy(packet->bridge.name, sizeof packet->bridge.name, arrival->interface);
	return true;
}

/* A connection that passed before its supervisor was known has no mark and no flow. It gets both. */
static void take_over(struct enforcer *enforcer, struct sandbox *sandbox, const struct arrival *arrival) {
	const struct tuple *tuple = &arrival->packet.tuple;
	struct connection connection;
	if (arrival->packet.tuple.protocol != IPPROTO_TCP || resync_find(enforcer, tuple))
		return;
	struct access access = early_lifeline(enforcer->state, sandbox, arrival);
	if (!access.refusal && tracking_find(enforcer, tuple, &connection) == 0 &&
	    !tracking_mark_of(enforcer, &connection))
		tracking_review_flow(enforcer, flow_new(enforcer->state, sandbox, tuple), access.host, 0);
}

bool new_pods_serve(struct enforcer *enforcer, const struct arrival *arrival) {
	const struct tuple *tuple = &arrival->packet.tuple;
	struct reply reply;
	if (may_be_new_container(enforcer->state, arrival) && make_wait(enforcer, arrival))
		return true;
	if (!is_from_pod_bridge(enforcer->state, arrival))
		return false;
	struct sandbox *sandbox = sandbox_at(enforcer->state, &tuple->source);
	if (sandbox)
		take_over(enforcer, sandbox, arrival);
	/* An answer to a forged source would carry the pod's bytes there. */
	if (sandbox || enforcer->state->config->audit ||
	    !machine_routes_through(&enforcer->machine, arrival->interface, &tuple->source))
		return false;

	enum pod_verdict verdict = judge_new_pod(enforcer->state, arrival, &reply);
	if (verdict == POD_PASS || (verdict == POD_PASS_IF_REDIRECTED && is_redirected(enforcer, tuple))) {
		queue_verdict_with(&enforcer->judge_queue, arrival->id, QUEUE_ACCEPT, QUEUE_GRANTED);
		return true;
	}
	if (verdict != POD_NO_SUCH_NAME)
		return verdict == POD_WAIT && make_wait(enforcer, arrival);
	if (reply.length)
		inject(&enforcer->injector, &reply.to, reply.bytes, reply.length);
	queue_verdict(&enforcer->judge_queue, arrival->id, QUEUE_DROP);
	return true;
}

static void give_up(struct enforcer *enforcer, const struct waiting_packet *packet) {
	announce(enforcer->state, &(struct event){ .kind = EVENT_FLOW,
	                                           .interface = packet->bridge.name,
	                                           .tuple = &packet->tuple,
	                                           .refusal = REASON_SOURCE_UNKNOWN });
	queue_verdict(&enforcer->judge_queue, packet->id, QUEUE_DROP);
}

void new_pods_tick(struct enforcer *enforcer) {
	const struct state *state = enforcer->state;
	__auto_type waiting = &enforcer->new_pods;
	size_t kept = 0;
	if (state->now_ms < waiting->next_look_ms)
		return;
	waiting->next_look_ms = state->now_ms + LOOK_EVERY_MS;
	EACH(packet, &waiting->packets[0], waiting->count) {
		if (is_classified(state, &packet->tuple.source))
			queue_verdict(&enforcer->judge_queue, packet->id, QUEUE_REPEAT);
		else if (state->now_ms >= packet->until_ms)
			give_up(enforcer, packet);
		else
			waiting->packets[kept++] = *packet;
	}
	waiting->count = kept;
}
