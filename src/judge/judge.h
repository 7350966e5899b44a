/* SPDX-License-Identifier: GPL-2.0-or-later */
/* From a queued packet to a decision. */
#pragma once

#include "judge/flows.h"
#include "wire/reply.h"

struct arrival {
	uint32_t id; /* the queue's, kept if the packet is held */
	struct packet packet;
	bool well_formed, returning, to_control_node;
	bool aggregate; /* offload has joined several segments */
	const char *interface;
	const struct first_payload_facts *facts; /* of its payload by itself, if the parser has read that */
	uint32_t carrier;                        /* on an overlay, carrier_of() the node that delivered it */
};

enum verdict {
	VERDICT_DROP,
	VERDICT_ACCEPT,
	VERDICT_HOLD,
};

/* To be carried out in this order. */
struct decision {
	struct tuple forget;  /* if it has a protocol, a conntrack entry to delete */
	struct flow *flow;    /* that the next five are about */
	bool mark;            /* set its conntrack mark */
	bool release;         /* accept its held packets */
	bool end;             /* drop its held packets, reset the server, and call flow_refuse() */
	bool loosen;          /* stop conntrack from checking its sequence numbers */
	bool relay;           /* send the client what its DNS stream has for it */
	enum verdict verdict; /* for this packet */
	bool flowless;        /* accepted with no flow: in audit mode, or for a node that is registering */
	bool flooding;        /* there is a reply, but its sandbox draws so many that others go first */
	bool await_disk;      /* dropped for want of a commit, so worth judging again after the next */
	uint32_t tag;         /* if set, the accepted packets have been charged, and must pass that counter */
	struct reply rewrite; /* accept this instead */
	struct reply reply;
};

/* Whether a packet with the flow's tuple is really part of it. If not, judge it as having no flow. */
bool judge_belongs_to(const struct flow *flow, const struct arrival *arrival);
/* Whether it is a SYN that finds its sandbox at the limit, unless some connection has closed unnoticed. */
bool judge_needs_room(const struct state *state, const struct arrival *arrival);
/* Whether its payload is likely to be all that the parser must read of that flow. */
bool judge_will_parse(const struct flow *flow, const struct packet *packet);
/* Whether the flow needs fresh facts from conntrack before this packet is judged. */
bool judge_needs_conntrack(const struct flow *flow, const struct arrival *arrival);
/* `flow` is the one with the packet's tuple, or its reverse if it is returning; NULL if there is none. */
void judge_packet(struct state *state, struct flow *flow, const struct arrival *arrival,
                  struct decision *decision);
/* For a SYN-ACK that has passed without a verdict. `flow` may be NULL. */
void judge_syn_ack(struct flow *flow, const struct packet *packet);
/* Only tells of a packet that the rules have dropped. */
void judge_dropped(struct state *state, const struct arrival *arrival, enum reason reason);
/* For a flow that is due and holds packets. */
void judge_waiting(struct state *state, struct flow *flow, bool to_control_node, struct decision *decision);
/* Takes in the conntrack mark. Returns whether it needs setting again. */
bool judge_mark(const struct state *state, struct flow *flow, uint8_t mark);
/* Whether the server has long been silent about the bytes that the flow was admitted on. */
bool judge_wants_ack(const struct state *state, const struct flow *flow);
/* After a reload or a restart: moves an admitted flow to its present meter, or says why it must end. */
enum reason judge_review(struct state *state, struct flow *flow, const char *host, bool to_control_node);

/* Charges the overhead account for what egwd itself is about to send outside. False if there is no room. */
bool judge_injection(struct state *state, struct sandbox *sandbox, const struct flow *flow, uint64_t bytes);

static inline void decision_init(struct decision *decision) {
	/* Not the forged bytes, which are many and seldom used. */
	memset(decision, 0, offsetof(struct decision, rewrite));
	decision->rewrite.length = decision->reply.length = 0;
}

/* The number by which the ruleset tells that this node delivered a packet. Never 0. */
uint32_t carrier_of(const struct node_config *node);
