/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/backlog.h"

#include "judge/containment.h"
#include "judge/leases.h"

#define WAIT_MIN_MS 2
#define SPLIT_EVERY_MS 10
#define DOWNLOAD_RATIO 16
#define PACKETS_AT_ONCE 512
#define PACKETS_FOR_A_SANDBOX 8 /* what taking its lease back costs */
#define REFUSALS_AT_ONCE 32

/* While its flow control waits, a sender joins those messages into segments too large for the ruleset to
 * tell. */
static bool is_joined_flow_control(const struct state *state, const struct flow *flow) {
	return state->now_ms < flow->meter->accounts[ACCOUNT_FLOW_CONTROL].paced_until_ms && flow->queues &&
	       flow->queues->count && flow->queues->packets[0].account == ACCOUNT_FLOW_CONTROL &&
	       flow->bytes_in > DOWNLOAD_RATIO * flow->bytes_out;
}

void backlog_add(struct state *state, struct flow *flow, uint32_t id, const struct packet *packet,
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
		queued.account = flow_control || is_joined_flow_control(state, flow) ? ACCOUNT_FLOW_CONTROL
		                                                                     : ACCOUNT_PAYLOAD;
	flow_queue_add(state, flow, queued);
}

static uint64_t served_lately(const struct state *state, const struct flow_queue *queue) {
	return queue->served >> MIN(less_or_zero(state->now_ms / SECOND_MS, queue->served_s), 63);
}

/* A packet's own size counts for no more than a full segment, or a large one would never be next. */
static struct flow_queue *next_in_turn(const struct state *state, const struct sandbox *sandbox) {
	enum { SEGMENT_SIZE = 1500, CHOICES = 32 };
	struct flow_queue *queue, *next = NULL;
	uint64_t least = UINT64_MAX;
	size_t seen = 0;
	/* One that is served goes to the back, so the first few are enough to choose from. */
	for (queue = TAILQ_FIRST(&sandbox->queues); queue && seen < CHOICES;
	     queue = TAILQ_NEXT(queue, link)) {
		uint64_t after = served_lately(state, queue) + MIN(queue->packets[0].length, SEGMENT_SIZE);
		seen += !queue->blocked;
		if (!queue->blocked && after < least) {
			least = after;
			next = queue;
		}
	}
	return next;
}

static void note_served(struct state *state, struct flow_queue *queue) {
	struct sandbox *sandbox = queue->flow->sandbox;
	const struct queued_packet *packet = &queue->packets[0];
	bool paced = state->now_ms < queue->flow->meter->accounts[packet->account].paced_until_ms;
	queue->served = served_lately(state, queue) + (paced ? packet->length : 0);
	queue->served_s = state->now_ms / SECOND_MS;
	TAILQ_REMOVE(&sandbox->queues, queue, link);
	TAILQ_INSERT_TAIL(&sandbox->queues, queue, link);
	flow_queue_pop(state, queue);
}

/* The room that comes next is this queue's, so all that draw on the same limit wait behind it. */
static void block(struct state *state, struct flow_queue *first, const struct assessment *assessment) {
	struct sandbox *sandbox = first->flow->sandbox;
	const struct budget *budget = assessment->overrun.budget;
	const struct meter *meter = first->flow->meter;
	enum account account = first->packets[0].account;
	bool pooled = budget && (budget->scope == SCOPE_SANDBOX || budget_is_of_group(budget));
	uint64_t wait_ms = assessment->wait_ms ? MAX(assessment->wait_ms, WAIT_MIN_MS)
	                                       : SECOND_MS - state->now_ms % SECOND_MS;
	sandbox->retry_ms = MIN(sandbox->retry_ms, state->now_ms + wait_ms);
	TAILQ_EACH_SAFE(queue, &sandbox->queues, link) {
		const struct meter *other = queue->flow->meter;
		queue->blocked |= queue->packets[0].account == account && other &&
		                  (other == meter || (pooled && meter_has_budget(state, other, budget)));
	}
}

/*
 * Offload joins up to 64 KiB into one packet, which at a slow pace is a long silence. Dropping it would be
 * worse, since its sender then backs off.
 */
static void split_first(struct state *state, struct flow_queue *queue, uint64_t packet_max) {
	struct sandbox *sandbox = queue->flow->sandbox;
	const struct queued_packet *packet = &queue->packets[0];
	if (!packet_max || !packet->aggregate || packet->length <= packet_max)
		return;
	if (state->now_ms < sandbox->next_split_ms) {
		sandbox->retry_ms = MIN(sandbox->retry_ms, sandbox->next_split_ms);
		return;
	}
	sandbox->next_split_ms = state->now_ms + SPLIT_EVERY_MS;
	state->kernel->verdict(state->kernel_context, packet->id, PASSAGE_SPLIT, 0);
	flow_queue_pop(state, queue);
}

static void refuse_flow(struct state *state, struct flow *flow) {
	announce(state, &(struct event){ .kind = EVENT_FLOW,
	                                 .sandbox = flow->sandbox,
	                                 .host = flow->host,
	                                 .tuple = &flow->tuple,
	                                 .refusal = REASON_BUDGET_EXCEEDED });
	state->kernel->end_flow(state->kernel_context, flow);
}

/* Ends a few of its meter's flows. `last` stays until the others are gone, and its packet brings it back. */
static void refuse_host(struct state *state, struct flow *last) {
	size_t count = 0;
	TAILQ_EACH_SAFE(flow, &last->sandbox->open, of_sandbox) {
		if (flow == last || flow->meter != last->meter)
			continue;
		if (count++ == REFUSALS_AT_ONCE)
			return;
		refuse_flow(state, flow);
	}
	if (last->closed)
		flow_queues_free(state, last);
	else
		refuse_flow(state, last);
}

/* Returns the effort, in packets. */
static size_t try_first(struct state *state, struct flow_queue *queue) {
	struct flow *flow = queue->flow;
	const struct queued_packet *packet = &queue->packets[0];
	if (!flow->meter) { /* a reload has taken its budget away */
		state->kernel->verdict(state->kernel_context, packet->id, PASSAGE_RETRY, 0);
		flow_queue_pop(state, queue);
		return 1;
	}
	/* The ruleset holds a FIN back for want of either lease, so it has to be let go. */
	const struct cost cost = { .bytes = packet->length,
		                   .account = packet->account,
		                   .urgent = packet->fin && !packet->payload_length };
	struct assessment assessment = containment_refusal(flow->sandbox)
	                                       ? (struct assessment){ .spend = SPEND_DENY }
	                                       : leases_pass(state, flow, packet->id, cost);
	if (assessment.spend == SPEND_OK) {
		note_served(state, queue);
	} else if (assessment.spend == SPEND_REFUSE) {
		refuse_host(state, flow);
	} else if (assessment.spend > SPEND_REFUSE) {
		flow_queue_clear(state, queue);
	} else {
		block(state, queue, &assessment);
		split_first(state, queue, assessment.packet_max);
	}
	return assessment.spend == SPEND_REFUSE ? PACKETS_AT_ONCE : 1;
}

static size_t serve(struct state *state, struct sandbox *sandbox) {
	struct flow_queue *queue;
	size_t effort = PACKETS_FOR_A_SANDBOX;
	sandbox->retry_ms = state->now_ms + SECOND_MS;
	TAILQ_FOREACH(queue, &sandbox->queues, link)
		queue->blocked = false;
	while (effort < PACKETS_AT_ONCE && (queue = next_in_turn(state, sandbox)))
		effort += try_first(state, queue);
	if (effort >= PACKETS_AT_ONCE)
		sandbox->retry_ms = 0;
	return effort;
}

static void begin_round(struct state *state) {
	struct sandbox *first = TAILQ_FIRST(&state->backlog);
	if (first) { /* in a group, sandboxes take turns at being first */
		TAILQ_REMOVE(&state->backlog, first, in_backlog);
		TAILQ_INSERT_TAIL(&state->backlog, first, in_backlog);
	}
	state->backlog_round.next = TAILQ_FIRST(&state->backlog);
	state->backlog_round.due_ms = UINT64_MAX;
	state->backlog_round.hurrying = state->backlog_round.hurried;
	state->backlog_round.hurried = false;
}

uint64_t backlog_run(struct state *state) {
	uint64_t *due_ms = &state->backlog_round.due_ms;
	struct sandbox *sandbox;
	if (!state->backlog_round.next && state->now_ms >= *due_ms)
		begin_round(state);
	for (size_t effort = 0; effort < PACKETS_AT_ONCE && (sandbox = state->backlog_round.next); effort++) {
		state->backlog_round.next = TAILQ_NEXT(sandbox, in_backlog);
		if (state->backlog_round.hurrying || sandbox->retry_ms <= state->now_ms)
			effort += serve(state, sandbox);
		if (sandbox->queued_packets)
			*due_ms = MIN(*due_ms, sandbox->retry_ms);
	}
	return state->backlog_round.next ? state->now_ms : *due_ms;
}

void backlog_hurry(struct state *state) {
	state->backlog_round.hurried = true;
	state->backlog_round.due_ms = 0;
}
