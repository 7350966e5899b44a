/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the parts of the judge share while they rule on one packet. */
#pragma once

#include "judge/access.h"
#include "judge/containment.h"
#include "judge/judge.h"

struct packet_context {
	struct state *state;
	struct route route;
	struct flow *flow;
	const struct arrival *arrival;
	const struct packet *packet;
	struct decision *decision;
};

/* refusal.c */
/*
 * Announces the refusal, ends the flow if there is one, and resets or turns away the sender. In audit mode it
 * accepts the packet after all, and returns false.
 */
bool refuse(const struct packet_context *ctx, enum reason reason, const char *host);
bool refuse_as(const struct packet_context *ctx, struct event event);
/* Whether the packet is an attempt at something new, which a healthy node would not make. */
bool starts_flow(const struct packet_context *ctx);

/* charges.c */
/* Charges the host. On failure `refusal` is set, unless the packet is only to be dropped and sent again. */
bool charge(const struct packet_context *ctx, const char *host, struct cost cost, enum reason *refusal);
/* For a segment that goes to the host before it is admitted. A SYN also pays for the ACK that follows it. */
bool charge_overhead(const struct packet_context *ctx, const char *host, uint64_t bytes,
                     enum reason *refusal);
/* For segments to a resolver. Refuses them if the sandbox has no name to look up. */
bool charge_resolver(const struct packet_context *ctx, uint64_t bytes);
/* For what it takes to reach a proxy, before it is asked for a host. Fails if the sandbox has no host. */
bool charge_proxy(const struct packet_context *ctx, uint64_t bytes, enum reason *refusal);

/* tcp.c */
void judge_tcp(struct packet_context *ctx);
void judge_server_ack(const struct packet_context *ctx);

/* Reads what has arrived of it, and then admits the flow, refuses it, or holds the packet. */
void judge_first_payload(const struct packet_context *ctx);
void admit(const struct packet_context *ctx, const struct first_payload *first_payload, bool named);

/* proxy.c, for a flow that proxied_is_followed() */
void judge_proxied(const struct packet_context *ctx); /* a segment with payload */
void judge_proxy_answer(const struct packet_context *ctx);
bool tunnel_may_go_nameless(const struct packet_context *ctx);
/* Lets the first payload in, or says why not. `name` is NULL if it gave none. */
struct access tunnel_admit(const struct packet_context *ctx, const char *name);

/* admission.c */
/* flow_assign(), which frees a slot if it must. */
bool assign_host(const struct packet_context *ctx, const char *host);
/* Admits a pending flow. Fails if the sandbox has no meter left. */
bool let_in(const struct packet_context *ctx, const char *host);
/* Audit mode lets through a proxied flow that it cannot read. */
void stop_following(const struct packet_context *ctx);
/* Holds the packet, or refuses its flow if there is no room. */
void hold(const struct packet_context *ctx);

/* info.c */
bool is_for_info(const struct packet_context *ctx);
void judge_info(const struct packet_context *ctx);
/* Replies with the sandbox's page, as last words that acknowledge up to `ack`. */
void info_answer(const struct packet_context *ctx, uint32_t ack);

/* dns.c */
void judge_udp_query(const struct packet_context *ctx);
void judge_answer(const struct packet_context *ctx);

/* dns_tcp.c */
void judge_tcp_queries(const struct packet_context *ctx);
void judge_tcp_answers(const struct packet_context *ctx);
