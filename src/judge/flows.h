/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * TCP connections. A flow stays here for as long as conntrack has its mark, closed or not: a meter's slot is
 * never reused under it, and the cap on flows is a cap on the sandbox's share of conntrack.
 */
#pragma once

#include "judge/ledger.h"
#include "wire/stream.h"

#define HELD_PER_FLOW 64
#define HELD_PER_SANDBOX 256
#define STREAM_BYTES_PER_SANDBOX (8 * MIB)
#define DNS_FLOWS_PER_SANDBOX 64
#define MANY_FLOWS 4096 /* in all; beyond it their counts are read less often */
#define FLOW_FIRST_LOOK_MS SECOND_MS
#define HANDSHAKE_WITHIN_MS SECOND_MS /* the ruleset passes the ACK that a SYN paid for only so long */
#define FLOW_LOOK_MS (30 * SECOND_MS)
#define HALF_CLOSED_SECONDS 3600 /* of silence; conntrack by itself allows a minute */

enum flow_state {
	FLOW_PENDING,
	FLOW_ADMITTED,
	FLOW_DNS,
	FLOW_REFUSED, /* lingers, so that the client can read why before it is reset */
};

/* What is needed only while the client's bytes are being judged. */
struct handshake {
	struct stream stream;
	struct dns_stream *dns; /* takes the place of the stream's bytes */
	uint32_t released;      /* bytes that have been relayed to a resolver */
	uint32_t last_ack;
	uint32_t syn_ack_size;
	bool agreed; /* the server's stream starts where this one does */
	bool unsure; /* its first bytes are too few to tell the protocol, and are not TLS */
	uint64_t held_since_ms;
	size_t held_count;
	uint32_t *held; /* the queue's ids */
};

struct flow {
	struct record record;
	UT_hash_handle hh;
	TAILQ_ENTRY(flow) of_sandbox, on_wheel, of_half_closed;
	struct tuple tuple;
	struct sandbox *sandbox;
	struct handshake *handshake;
	struct proxied *proxied; /* NULL unless it leads to a proxy */
	char *host;              /* usually that of `stats` */
	struct meter *meter;
	struct flow_queue *queues; /* NULL until a packet has had to wait */
	struct host_stats *stats;
	uint64_t bytes_out, bytes_in, packets_in;
	uint64_t bytes_when_kept; /* both ways, when its half-closed entry was last given more time */
	uint64_t counted_ms;      /* when those were read */
	uint64_t payload_out, payload_told, untold_since_ms; /* see progress.h */
	uint64_t since_ms;                                   /* in this state */
	uint32_t judged_end; /* the sequence number after the bytes that it was admitted on */
	uint16_t wheel_slot;
	/* Bits, since flows are a quarter of a large daemon's memory. */
	unsigned looks_skipped : 4;
	enum flow_state state : 2;
	bool no_timestamps : 1; /* its SYN-ACK had none */
	bool routine : 1;       /* nothing asked for its next look */
	bool taken_over : 1; /* and not counted since; an earlier daemon has put its bytes in the history */
	bool named : 1, unanswered : 1, half_closed : 1, closed : 1, mark_due : 1, lifeline : 1, probed : 1;
};

static inline struct flow *flow_find(const struct state *state, const struct tuple *tuple) {
	struct flow *flow;
	HASH_FIND(hh, state->flows, tuple, sizeof *tuple, flow);
	return flow;
}

struct flow *flow_new(struct state *state, struct sandbox *sandbox, const struct tuple *tuple);
/* Its held packets must have had their verdict. */
void flow_free(struct state *state, struct flow *flow);

/* Also for a flow that is admitted already. Fails if the sandbox has no meter or slot left. */
bool flow_assign(struct state *state, struct flow *flow, const char *host);
/* For a flow to a proxy. Reports the end for its present host, and counts for this one from now on. */
void flow_change_host(struct state *state, struct flow *flow, const char *host);
/* egwd's bits of the conntrack mark. */
uint8_t flow_mark(const struct flow *flow);
/* Takes in conntrack's counters. */
void flow_count(struct state *state, struct flow *flow, uint64_t bytes_out, uint64_t bytes_in,
                uint64_t packets_in);
/* It stays open, but makes way when its sandbox needs a flow or a slot. Not for a DNS stream. */
void flow_half_close(struct state *state, struct flow *flow);
/* After fresh counters: whether to give its entry HALF_CLOSED_SECONDS, because a packet has undone that. */
bool flow_needs_keeping(struct flow *flow);
void flow_close(struct state *state, struct flow *flow);
/* Gives up its meter, once conntrack has forgotten it. */
void flow_refuse(struct state *state, struct flow *flow);

enum reason flow_receive(struct flow *flow, uint32_t seq, struct cursor payload);
bool flow_hold(struct state *state, struct flow *flow, uint32_t id);
/* Hands over the ids of its held packets; the caller frees them. */
uint32_t *flow_take_held(struct flow *flow, size_t *count);
void flow_drop_handshake(struct flow *flow);

/* After the first, the second gives each flow that the sandbox had and still has, and then NULL. */
void flows_begin_review(struct sandbox *sandbox);
struct flow *flow_next_unreviewed(struct sandbox *sandbox);

void flow_look_in(struct state *state, struct flow *flow, uint64_t delay_ms);
void flow_look_now(struct state *state, struct flow *flow);
/* The next flow whose time has come, or NULL. By default its next look is after FLOW_LOOK_MS. */
struct flow *flow_next_due(struct state *state);
