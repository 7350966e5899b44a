/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The packets of one connection that wait for room in a budget. */
#pragma once

#include "judge/flows.h"

/* Holding a packet, not dropping it, lets its sender go on the moment there is room, not after a back-off. */
#define QUEUED_PER_SANDBOX 512
#define QUEUED_IN_ALL 16384
#define QUEUED_WHEN_FULL 16 /* for each sandbox, once half of all the places are taken */

struct queued_packet {
	uint32_t id, length; /* the kernel's id, and the whole size */
	uint32_t seq, payload_length;
	enum account account;
	bool fin;
};

/* A flow has two: one for data and the FIN, in the order of the stream, and one for its latest ACK. */
struct flow_queue {
	TAILQ_ENTRY(flow_queue) link; /* in its sandbox's list, while it holds anything */
	struct flow *flow;
	struct queued_packet *packets;
	size_t count;
	uint64_t bytes;
	uint64_t bytes_max;        /* while it is paced; otherwise 0 */
	uint64_t served, served_s; /* bytes that it has sent lately, halved each second since then */
	bool blocked;
};

/* Takes the packet, or drops it or another. */
void flow_queue_add(struct world *world, struct flow *flow, struct queued_packet packet);
/* Removes the first, which has had its verdict. */
void flow_queue_pop(struct world *world, struct flow_queue *queue);
/* Drops from the end until at most `bytes` are left. */
void flow_queue_trim(struct world *world, struct flow_queue *queue, uint64_t bytes);
/* Drops all that the flow has waiting. */
void flow_queues_free(struct world *world, struct flow *flow);
bool flow_queues_hold(const struct meter *meter, enum account account);
