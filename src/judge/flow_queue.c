/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/flow_queue.h"

#include "judge/leases.h"

#define FIRST_PACKETS 48 /* enough for the parts of one that is split */

static void drop(struct state *state, uint32_t id) {
	state->kernel->verdict(state->kernel_context, id, PASSAGE_DROP, 0);
}

static void insert(struct state *state, struct flow_queue *queue, size_t at, struct queued_packet packet) {
	struct sandbox *sandbox = queue->flow->sandbox;
	if (!sandbox->queued_packets++)
		TAILQ_INSERT_TAIL(&state->backlog, sandbox, in_backlog);
	if (!queue->count)
		TAILQ_INSERT_TAIL(&sandbox->queues, queue, link);
	if (!at)
		sandbox_retry(state, sandbox);
	state->queued_packets++;
	queue->packets = must_grow(queue->packets, queue->count, sizeof packet);
	memmove(queue->packets + at + 1, queue->packets + at, (queue->count++ - at) * sizeof packet);
	queue->packets[at] = packet;
}

static void take_out(struct state *state, struct flow_queue *queue, size_t at) {
	struct sandbox *sandbox = queue->flow->sandbox;
	state->queued_packets--;
	memmove(queue->packets + at, queue->packets + at + 1, (--queue->count - at) * sizeof *queue->packets);
	if (!queue->count) {
		TAILQ_REMOVE(&sandbox->queues, queue, link);
		free(queue->packets);
		queue->packets = NULL;
	}
	if (--sandbox->queued_packets)
		return;
	if (state->backlog_round.next == sandbox)
		state->backlog_round.next = TAILQ_NEXT(sandbox, in_backlog);
	TAILQ_REMOVE(&state->backlog, sandbox, in_backlog);
}

void flow_queue_pop(struct state *state, struct flow_queue *queue) {
	take_out(state, queue, 0);
}

void flow_queue_clear(struct state *state, struct flow_queue *queue) {
	while (queue->count) {
		drop(state, queue->packets[queue->count - 1].id);
		take_out(state, queue, queue->count - 1);
	}
}

static bool is_full(const struct state *state, const struct sandbox *sandbox, size_t spare) {
	return sandbox->queued_packets >= (QUEUED_IN_ALL - state->queued_packets) * spare / 4;
}

/*
 * A sender learns of a loss near the front from the packets behind it. Of one at the end it would learn only
 * by a timeout, which a long queue makes long.
 */
static void make_room(struct state *state, struct flow_queue *queue) {
	struct sandbox *sandbox = queue->flow->sandbox;
	size_t at = MIN(FIRST_PACKETS, queue->count - 1);
	/* A node can make one packet split into thousands. For each that is dropped, the next split waits. */
	sandbox->next_split_ms =
		MIN(MAX(sandbox->next_split_ms, state->now_ms) + 1, state->now_ms + MINUTE_MS);
	drop(state, queue->packets[at].id);
	take_out(state, queue, at);
}

/* A sender that hears nothing sends again, and must not pay for both copies. */
static bool repeats(const struct queued_packet *packet, const struct queued_packet *waiting) {
	uint32_t offset = packet->seq - waiting->seq;
	return offset < waiting->payload_length + waiting->fin;
}

void flow_queue_add(struct state *state, struct flow *flow, struct queued_packet packet) {
	bool ack = packet.account == ACCOUNT_OVERHEAD && !packet.fin;
	if (!flow->queues) {
		flow->queues = must_alloc(2 * sizeof *flow->queues);
		flow->queues[0].flow = flow->queues[1].flow = flow;
	}
	struct flow_queue *queue = &flow->queues[ack];
	/* ACKs are cumulative, so the latest says all that the one before it did. */
	if (ack && queue->count) {
		drop(state, queue->packets[0].id);
		queue->packets[0] = packet;
		return;
	}
	size_t at = queue->count;
	while (at && (int32_t)(packet.seq - queue->packets[at - 1].seq) < 0)
		at--;
	if (at && repeats(&packet, &queue->packets[at - 1])) {
		drop(state, packet.id);
		return;
	}
	/* A connection's first packets have places to spare, so that long queues keep no other out. */
	bool full = is_full(state, flow->sandbox, queue->count < FIRST_PACKETS ? 2 : 1);
	insert(state, queue, at, packet);
	if (full)
		make_room(state, queue);
}

void flow_queues_free(struct state *state, struct flow *flow) {
	EACH(queue, flow->queues, 2)
		flow_queue_clear(state, queue);
	free(flow->queues);
	flow->queues = NULL;
}

bool flow_queues_hold(const struct meter *meter, enum account account) {
	const struct flow_queue *queue;
	TAILQ_FOREACH(queue, &meter->sandbox->queues, link)
		if (queue->flow->meter == meter && queue->packets[0].account == account)
			return true;
	return false;
}
