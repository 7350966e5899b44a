/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/lease_queue.h"

#include "daemon/adoption.h"
#include "daemon/tracking.h"
#include "judge/backlog.h"

static void serve(struct daemon *daemon, const struct queued *queued) {
	struct packet packet;
	struct tuple tuple;
	bool parsed =
		packet_parse((struct cursor){ queued->bytes, queued->copied }, queued->length, &packet) &&
		packet_connection(&packet, &tuple);
	struct flow *flow = parsed ? adoption_find(daemon, &tuple) : NULL;
	/* A mark with no flow behind it. Without its entry, the next packet meets the judge. */
	if (parsed && !flow)
		conntrack_delete(&daemon->conntrack, &tuple);
	daemon->rules.broken |= queued->priority == QUEUE_QUOTAS_RESET;
	if (!flow || flow->state != FLOW_ADMITTED || daemon->rules.broken)
		queue_verdict(&daemon->lease_queue, queued->id, QUEUE_DROP);
	else if (!flow->meter)
		queue_verdict(&daemon->lease_queue, queued->id,
		              tracking_mark(daemon, flow) ? QUEUE_REPEAT : QUEUE_DROP);
	else
		backlog_add(&daemon->world, flow, queued->id, &packet, queued->aggregate,
		            queued->priority == QUEUE_FLOW_CONTROL);
}

void lease_queue_serve(struct daemon *daemon) {
	struct queued packets[QUEUE_BATCH];
	size_t count = queue_read(&daemon->lease_queue, packets);
	EACH(packet, packets, count)
		serve(daemon, packet);
}

uint64_t lease_queue_tend(struct daemon *daemon) {
	struct world *world = &daemon->world;
	uint64_t next_ms = daemon->rules.broken ? UINT64_MAX : backlog_run(world);
	queue_flush(&daemon->lease_queue);
	if (world->draining.count)
		leases_reopen(world, queue_is_empty(&daemon->lease_queue));
	return next_ms == UINT64_MAX ? UINT64_MAX : less_or_zero(next_ms, world->now_ms);
}
