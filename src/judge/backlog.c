/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/backlog.h"

#include "judge/containment.h"
#include "judge/leases.h"

#define WAIT_MIN_MS 2
#define SPLIT_EVERY_MS 10
#define DOWNLOAD_RATIO 16

/* While its flow control waits, a sender joins those messages into segments too large for the ruleset to
 * tell. */
static bool is_joined_flow_control(const struct world *world, const struct flow *flow) {
	return world->now_ms < flow->meter->accounts[ACCOUNT_FLOW_CONTROL].paced_until_ms && flow->queues &&
	       flow->queues->count && flow->queues->packets[0].account == ACCOUNT_FLOW_CONTROL &&
	       flow->bytes_in > DOWNLOAD_RATIO * flow->bytes_out;
}

void backlog_add(struct world *world, struct flow *flow, uint32_t id, const struct packet *packet,
                 bool aggregate, bool flow_control) {
	bool tcp = packet->tuple.protocol == IPPROTO_TCP;
	struct queued_packet queued = { id,
		                        packet->length,
		                        packet->seq,
		                        packet->payload_length,
		                        ACCOUNT_OVERHEAD,
		                        tcp && packet->flags & TH_FIN,
		                        tcp && aggregate };
	if (tcp && packet->payload_length)
		queued.account = flow_control || is_joined_flow_control(world, flow) ? ACCOUNT_FLOW_CONTROL
		                                                                     : ACCOUNT_PAYLOAD;
	flow_queue_add(world, flow, queued);
}

static uint64_t served_lately(const struct world *world, const struct flow_queue *queue) {
	return queue->served >> MIN(less_or_zero(world->now_ms / SECOND_MS, queue->served_s), 63);
}

/* A packet's own size counts for no more than a full segment, or a large one would never be next. */
static struct flow_queue *next_in_turn(const struct world *world, const struct sandbox *sandbox) {
	enum { SEGMENT_SIZE = 1500, CHOICES = 32 };
	struct flow_queue *queue, *next = NULL;
	uint64_t least = UINT64_MAX;
	size_t seen = 0;
	/* One that is served goes to the back, so the first few are enough to choose from. */
	for (queue = TAILQ_FIRST(&sandbox->queues); queue && seen < CHOICES;
	     queue = TAILQ_NEXT(queue, link)) {
		uint64_t after = served_lately(world, queue) + MIN(queue->packets[0].length, SEGMENT_SIZE);
		seen += !queue->blocked;
		if (!queue->blocked && after < least) {
			least = after;
			next = queue;
		}
	}
	return next;
}

static void note_served(struct world *world, struct flow_queue *queue) {
	struct sandbox *sandbox = queue->flow->sandbox;
	const struct queued_packet *packet = &queue->packets[0];
	bool paced = world->now_ms < queue->flow->meter->accounts[packet->account].paced_until_ms;
	queue->served = served_lately(world, queue) + (paced ? packet->length : 0);
	queue->served_s = world->now_ms / SECOND_MS;
	TAILQ_REMOVE(&sandbox->queues, queue, link);
	TAILQ_INSERT_TAIL(&sandbox->queues, queue, link);
	flow_queue_pop(world, queue);
}

/* The room that comes next is this queue's, so all that draw on the same limit wait behind it. */
static void block(struct world *world, struct flow_queue *first, const struct assessment *assessment) {
	struct sandbox *sandbox = first->flow->sandbox;
	const struct budget *budget = assessment->overrun.budget;
	const struct meter *meter = first->flow->meter;
	enum account account = first->packets[0].account;
	bool pooled = budget && (budget->scope == SCOPE_SANDBOX || budget->scope == SCOPE_NODE);
	uint64_t wait_ms = assessment->wait_ms ? MAX(assessment->wait_ms, WAIT_MIN_MS)
	                                       : SECOND_MS - world->now_ms % SECOND_MS;
	sandbox->retry_ms = MIN(sandbox->retry_ms, world->now_ms + wait_ms);
	TAILQ_EACH_SAFE(queue, &sandbox->queues, link) {
		const struct meter *other = queue->flow->meter;
		queue->blocked |= queue->packets[0].account == account && other &&
		                  (other == meter || (pooled && meter_has_budget(world, other, budget)));
	}
}

/*
 * Offload joins up to 64 KiB into one packet, which at a slow pace is a long silence. Dropping it would be
 * worse, since its sender then backs off.
 */
static void split_first(struct world *world, struct flow_queue *queue, uint64_t packet_max) {
	struct sandbox *sandbox = queue->flow->sandbox;
	const struct queued_packet *packet = &queue->packets[0];
	if (!packet_max || !packet->aggregate || packet->length <= packet_max)
		return;
	if (world->now_ms < sandbox->next_split_ms) {
		sandbox->retry_ms = MIN(sandbox->retry_ms, sandbox->next_split_ms);
		return;
	}
	sandbox->next_split_ms = world->now_ms + SPLIT_EVERY_MS;
	world->kernel->verdict(world->kernel_context, packet->id, PASSAGE_SPLIT, 0);
	flow_queue_pop(world, queue);
}

static void refuse_host(struct world *world, struct meter *meter) {
	TAILQ_EACH_SAFE(flow, &meter->sandbox->open, of_sandbox) {
		if (flow->meter != meter)
			continue;
		announce(world, &(struct event){ .kind = EVENT_FLOW,
		                                 .sandbox = flow->sandbox,
		                                 .host = flow->host,
		                                 .tuple = &flow->tuple,
		                                 .refusal = REASON_BUDGET_EXCEEDED });
		world->kernel->end_flow(world->kernel_context, flow);
	}
}

static void try_first(struct world *world, struct flow_queue *queue) {
	struct flow *flow = queue->flow;
	const struct queued_packet *packet = &queue->packets[0];
	if (!flow->meter) { /* a reload has taken its budget away */
		world->kernel->verdict(world->kernel_context, packet->id, PASSAGE_RETRY, 0);
		flow_queue_pop(world, queue);
		return;
	}
	/* The ruleset holds a FIN back for want of either lease, so it has to be granted. */
	const struct cost cost = { .bytes = packet->length,
		                   .account = packet->account,
		                   .urgent = packet->fin && !packet->payload_length };
	struct assessment assessment = containment_refusal(flow->sandbox)
	                                       ? (struct assessment){ .spend = SPEND_DENY }
	                                       : leases_pass(world, flow, packet->id, cost);
	if (assessment.spend == SPEND_OK) {
		note_served(world, queue);
	} else if (assessment.spend >= SPEND_REFUSE) {
		flow_queue_clear(world, queue);
		if (assessment.spend == SPEND_REFUSE)
			refuse_host(world, flow->meter);
	} else {
		block(world, queue, &assessment);
		split_first(world, queue, assessment.packet_max);
	}
}

static void serve(struct world *world, struct sandbox *sandbox) {
	struct flow_queue *queue;
	sandbox->retry_ms = world->now_ms + SECOND_MS;
	TAILQ_FOREACH(queue, &sandbox->queues, link)
		queue->blocked = false;
	while ((queue = next_in_turn(world, sandbox)))
		try_first(world, queue);
}

uint64_t backlog_run(struct world *world) {
	uint64_t next_ms = UINT64_MAX;
	TAILQ_EACH_SAFE(sandbox, &world->backlog, in_backlog) {
		if (sandbox->retry_ms <= world->now_ms)
			serve(world, sandbox);
		if (sandbox->queued_packets)
			next_ms = MIN(next_ms, sandbox->retry_ms);
	}
	/* Under a node's budget, sandboxes take turns at being first. */
	struct sandbox *first = TAILQ_FIRST(&world->backlog);
	if (first) {
		TAILQ_REMOVE(&world->backlog, first, in_backlog);
		TAILQ_INSERT_TAIL(&world->backlog, first, in_backlog);
	}
	return next_ms;
}

void backlog_hurry(struct world *world) {
	struct sandbox *sandbox;
	TAILQ_FOREACH(sandbox, &world->backlog, in_backlog)
		sandbox->retry_ms = 0;
}
