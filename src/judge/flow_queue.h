/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The packets of one connection that wait for room in a budget. */
#pragma once

#include "judge/flows.h"

/*
 * Holding a packet, not dropping it, lets its sender go on the moment there is room, not after a back-off. A
 * sandbox may hold a quarter as many as there are places left.
 */
#define QUEUED_IN_ALL 16384

struct queued_packet {
	uint32_t id, length; /* the kernel's id, and the whole size */
	uint32_t seq, payload_length;
	enum account account;
	bool fin, aggregate;
};

/* A flow has two: one for data and the FIN, in the order of the stream, and one for its latest ACK. */
struct flow_queue {
	TAILQ_ENTRY(flow_queue) link; /* in its sandbox's list, while it holds anything */
	struct flow *flow;
	struct queued_packet *packets;
	size_t count;
	uint64_t served, served_s; /* bytes that it has sent lately, halved each second since then */
	bool blocked;
};

/* Takes the packet, or drops it or another. */
void flow_queue_add(struct state *state, struct flow *flow, struct queued_packet packet);
/* Removes the first, which has had its verdict. */
void flow_queue_pop(struct state *state, struct flow_queue *queue);
void flow_queue_clear(struct state *state, struct flow_queue *queue);
/* Drops all that the flow has waiting. */
void flow_queues_free(struct state *state, struct flow *flow);
bool flow_queues_hold(const struct meter *meter, enum account account);
