/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/lease_queue.h"

#include "enforce/resync.h"
#include "enforce/tracking.h"
#include "judge/backlog.h"

static void serve(struct enforcer *enforcer, const struct queued *queued) {
	struct packet packet;
	struct tuple tuple;
	bool parsed =
		packet_parse((struct cursor){ queued->bytes, queued->copied }, queued->length, &packet) &&
		packet_connection(&packet, &tuple);
	struct flow *flow = parsed ? resync_find(enforcer, &tuple) : NULL;
	/* A mark with no flow behind it. Without its entry, the next packet meets the judge. */
	if (parsed && !flow)
		conntrack_delete(&enforcer->conntrack, &tuple);
	enforcer->rules.needs_repair |= queued->priority == QUEUE_QUOTAS_RESET;
	if (!flow || flow->state != FLOW_ADMITTED || enforcer->rules.needs_repair)
		queue_verdict(&enforcer->lease_queue, queued->id, QUEUE_DROP);
	else if (!flow->meter)
		queue_verdict(&enforcer->lease_queue, queued->id,
		              tracking_mark(enforcer, flow) ? QUEUE_REPEAT : QUEUE_DROP);
	else
		backlog_add(enforcer->state, flow, queued->id, &packet, queued->aggregate,
		            queued->priority == QUEUE_FLOW_CONTROL);
}

void lease_queue_serve(struct enforcer *enforcer) {
	struct queued packets[QUEUE_BATCH];
	size_t count = queue_read(&enforcer->lease_queue, packets);
	EACH(packet, packets, count)
		serve(enforcer, packet);
}

uint64_t lease_queue_tick(struct enforcer *enforcer) {
	struct state *state = enforcer->state;
	uint64_t next_ms = enforcer->rules.needs_repair ? UINT64_MAX : backlog_run(state);
	queue_flush(&enforcer->lease_queue);
	if (state->draining.count)
		leases_reopen(state, queue_is_empty(&enforcer->lease_queue));
	return next_ms == UINT64_MAX ? UINT64_MAX : less_or_zero(next_ms, state->now_ms);
}
