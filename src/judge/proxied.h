/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a flow to an upstream proxy has beside the usual. judge/proxy.c makes the decisions. */
#pragma once

#include "judge/access.h"
#include "judge/flows.h"
#include "judge/http_stream.h"
#include "judge/unacked.h"

/* The store keeps these numbers. */
enum proxy_phase {
	PROXY_NEW,        /* nothing has left */
	PROXY_PLAIN,      /* requests that name a URL */
	PROXY_CONNECTING, /* a CONNECT has left, and the proxy has yet to answer */
	PROXY_DECLINED,   /* it has said no, as with 407, and the client may ask again */
	PROXY_OPEN,       /* it has said yes, and the first payload is to come */
	PROXY_TUNNEL,     /* from here on it is a flow like any other */
	PROXY_SEALED,     /* a crash lost the place: a body may be finished, and no more */
};

struct proxied {
	enum proxy_phase phase;
	struct tuple target; /* as if the client had connected by itself; a name has no address */
	struct http_stream requests, replies;
	struct unacked unacked;
	uint32_t acked;       /* by the proxy */
	uint32_t host_seq;    /* where the present host's bytes begin, or `acked` if that is later */
	uint32_t saved_seq;   /* of the requests, when the store was last told */
	uint32_t request_ack; /* what the client had received when it sent its last request */
	uint64_t probed_ms;
	uint64_t earlier_out, earlier_in, earlier_payload; /* bytes for the hosts that it had before */
	size_t memory;                                     /* that its sandbox has been charged for */
	bool replies_begun;                                /* `replies.seq` is known */
	bool heard;                                        /* this daemon has seen an ACK */
	bool pipelines;
	bool stopped; /* the daemon is stopping, so what is saved now stays exact */
};

/* Whether all its payload must come to the judge. */
static inline bool proxied_is_followed(const struct flow *flow) {
	return flow && flow->proxied && flow->proxied->phase != PROXY_TUNNEL;
}

static inline struct route proxied_route(const struct flow *flow, const struct tuple *target) {
	return (struct route){ .sandbox = flow->sandbox, .tuple = target };
}

/* Whether the route leads to a proxy of its sandbox's. */
bool leads_to_proxy(struct state *state, const struct route *route);
/* Gives a pending flow its record, if it has none and leads to a proxy. */
void proxied_begin(struct state *state, const struct route *route, struct flow *flow);
/* Whether a flow that was admitted for `host` still would be. */
enum reason proxied_review(const struct state *state, const struct flow *flow, const char *host);

/* Has the store record where its requests stand. */
void proxied_save(struct state *state, struct flow *flow);
/* Charges the sandbox for the bytes that are being kept. */
void proxied_count_memory(struct flow *flow);
void proxied_drop_bytes(struct flow *flow);

/* Takes over the record that the store had. `answered` is what the conntrack mark says. */
void proxied_resume(struct flow *flow, struct proxied *saved, bool answered);
