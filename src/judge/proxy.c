/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A connection to an upstream proxy is judged by what it asks the proxy for. It stays "unanswered", so all
 * its payload comes here, for as long as the proxy may read a request from it.
 *
 * Only the proxy's own answer to a CONNECT ends that, since after a refusal the proxy reads on. A server
 * could forge that answer inside a body, so a CONNECT never follows a plain request. The tunnel's first
 * payload is then judged as in tcp.c.
 *
 * Bodies may hold anything. Heads and chunk lines are kept until the proxy has acknowledged them, so that a
 * retransmission cannot replace them.
 */
#include "base/info.h"
#include "base/name.h"
#include "judge/packet_context.h"
#include "judge/proxied.h"
#include "policy/address_class.h"

#define UNACKED_PER_FLOW (256 * KIB)
#define UNACKED_PER_SANDBOX (8 * MIB)
#define PROBE_ABOVE (16 * KIB)
#define PROBE_EVERY_MS 500      /* as often as Linux answers */
#define WINDOW_MAX (1024 * MIB) /* TCP's; further from the last ACK, a sequence number is ambiguous */
#define SAVE_EVERY (256 * MIB)  /* so that the same holds for a saved one */
#define OWED_AT_MOST (64 * KIB)
#define SPANS_PER_PART 128 /* comparing so many takes as long as reading a part */

/* The ruleset shows few of the ACKs that come with a reply, so the proxy is made to send a bare one. */
static void probe(const struct packet_context *ctx) {
	struct flow *flow = ctx->flow;
	if (ctx->state->now_ms < flow->proxied->probed_ms + PROBE_EVERY_MS)
		return;
	flow->proxied->probed_ms = ctx->state->now_ms;
	flow->probed = false;
	flow_look_now(ctx->state, flow);
}

static void enter(const struct packet_context *ctx, enum proxy_phase phase) {
	if (ctx->flow->proxied->phase != phase)
		proxied_save(ctx->state, ctx->flow);
	ctx->flow->proxied->phase = phase;
}

static void release_held(const struct packet_context *ctx, bool mark) {
	ctx->decision->flow = ctx->flow;
	ctx->decision->mark |= mark;
	ctx->decision->release |= mark || ctx->flow->handshake->held_count;
}

/* If the client awaits other replies, a 403 would be taken for one of them, or land in the middle of one. */
static bool is_pipelining(const struct packet_context *ctx) {
	const struct proxied *proxied = ctx->flow->proxied;
	return proxied->pipelines ||
	       (proxied->phase == PROXY_PLAIN && ctx->packet->ack == proxied->request_ack);
}

static uint32_t segment_end(const struct packet_context *ctx) {
	return ctx->packet->seq + ctx->packet->payload_length;
}

/* `target` is NULL if the request gave none. */
static void refuse_request(const struct packet_context *ctx, const struct tuple *target, enum reason reason,
                           const char *host) {
	struct packet_context asked = *ctx;
	asked.route.tuple = target ? target : ctx->route.tuple;
	if (refuse_as(&asked, (struct event){ .kind = EVENT_FLOW,
	                                      .refusal = reason,
	                                      .host = host,
	                                      .proxy = target ? &ctx->flow->tuple : NULL }) &&
	    !is_pipelining(ctx))
		reply_http_refusal(&ctx->decision->reply, ctx->packet, segment_end(ctx), reason, host);
}

/*
 * What the last host has yet to receive could be sent again at the next one's cost, so it pays for that now.
 * If it cannot, the request waits until the proxy has those bytes.
 */
static bool settle(const struct packet_context *ctx) {
	struct proxied *proxied = ctx->flow->proxied;
	uint32_t owed = proxied->requests.seq - proxied->host_seq;
	if (owed && (owed > OWED_AT_MOST ||
	             !charge(ctx, ctx->flow->host, (struct cost){ .bytes = owed }, &(enum reason){ 0 }))) {
		probe(ctx);
		return false;
	}
	proxied->host_seq = proxied->requests.seq;
	return true;
}

/* Has the flow count for this host from now on. Fails like charge(). */
static bool move_to(const struct packet_context *ctx, const struct tuple *target, const char *host,
                    enum reason *refusal) {
	struct flow *flow = ctx->flow;
	bool first = flow->state == FLOW_PENDING;
	if ((!first && !settle(ctx)) || !charge(ctx, host, (struct cost){ .connections = 1 }, refusal))
		return false;
	if (!assign_host(ctx, host)) {
		*refusal = REASON_LIMIT_REACHED;
		return false;
	}
	if (!first)
		flow_change_host(ctx->state, flow, host);
	flow->proxied->target = *target;
	flow->unanswered = true;
	flow->probed |= first;
	proxied_save(ctx->state, ctx->flow);
	release_held(ctx, true);
	return true;
}

static bool is_present_target(const struct flow *flow, const struct tuple *target, const char *host) {
	return flow->state == FLOW_ADMITTED && strcmp(flow->host, host) == 0 &&
	       memcmp(target, &flow->proxied->target, sizeof *target) == 0;
}

/* An address is judged as if the client had connected to it. The proxy looks a name up itself. */
static struct access access_to(const struct packet_context *ctx, const struct tuple *target,
                               const struct http_part *request) {
	const struct route route = proxied_route(ctx->flow, target);
	struct access access = { REASON_RESOLVER_NOT_ALLOWED, "" };
	if (target->destination_port != DNS_PORT && target->destination.family)
		access = request->connect ? access_by_any_name(ctx->state, &route)
		                          : access_by_binding(ctx->state, &route);
	else if (target->destination_port != DNS_PORT)
		access.refusal = access_review(ctx->state, &route, request->host, true);
	if (!*access.host)
		text_copy(access.host, sizeof access.host, request->host);
	return access;
}

static bool is_in_turn(const struct packet_context *ctx, const struct tuple *target, const char *host,
                       const struct http_part *request) {
	const struct proxied *proxied = ctx->flow->proxied;
	if (!request->connect)
		return proxied->phase != PROXY_DECLINED;
	/* If the proxy said no, it would read the bytes behind a CONNECT as a request. */
	return !seq_before(proxied->requests.seq + request->size, segment_end(ctx)) &&
	       (proxied->phase == PROXY_NEW ||
	        (proxied->phase == PROXY_DECLINED && is_present_target(ctx->flow, target, host)));
}

static struct tuple target_of(const struct flow *flow, const struct http_part *request) {
	struct tuple target = flow->tuple;
	struct address address;
	target.destination =
		address_parse(request->host, &address) ? address_unmapped(&address) : (struct address){ 0 };
	target.destination_port = request->port;
	return target;
}

static bool judge_request(const struct packet_context *ctx, const struct http_part *request) {
	struct flow *flow = ctx->flow;
	struct proxied *proxied = flow->proxied;
	const struct tuple target = target_of(flow, request);
	struct access access = access_to(ctx, &target, request);
	/* Audit mode reads on, so that it sees each host. */
	enum reason reported = flow->sandbox->config->audit ? access.refusal : REASON_NONE;
	enum reason refusal = reported ? REASON_NONE : access.refusal;
	if (!refusal && !is_in_turn(ctx, &target, access.host, request))
		refusal = REASON_REQUEST_OUT_OF_TURN;
	if (!refusal && proxied->phase == PROXY_NEW && !leads_to_proxy(ctx->state, &ctx->route))
		refusal = REASON_PROXY_NOT_LISTED;
	bool moves = !is_present_target(flow, &target, access.host);
	if (refusal || (moves && !move_to(ctx, &target, access.host, &refusal))) {
		if (refusal)
			refuse_request(ctx, &target, refusal, access.host);
		return false;
	}
	flow->named = request->connect || !target.destination.family;
	if (moves)
		announce(ctx->state, &(struct event){ .kind = EVENT_FLOW,
		                                      .sandbox = flow->sandbox,
		                                      .host = flow->host,
		                                      .tuple = &flow->tuple,
		                                      .refusal = reported,
		                                      .audit = reported,
		                                      .nameless = !flow->named });
	proxied->pipelines = is_pipelining(ctx);
	proxied->request_ack = ctx->packet->ack;
	enter(ctx, request->connect ? PROXY_CONNECTING : PROXY_PLAIN);
	if (request->body)
		proxied_save(ctx->state, ctx->flow);
	return true;
}

/* A client that has a proxy asks it for egwd's own page too. */
static void answer_for_egwd(const struct packet_context *ctx) {
	ctx->decision->flow = ctx->flow;
	ctx->decision->end = true;
	if (is_pipelining(ctx))
		reply_reset(&ctx->decision->reply, ctx->packet);
	else
		info_answer(ctx, segment_end(ctx));
}

static bool take_part(const struct packet_context *ctx, const struct http_step *step) {
	struct proxied *proxied = ctx->flow->proxied;
	bool request = proxied->requests.next == HTTP_NEXT_HEAD && *step->part.host;
	if (!request && proxied->phase != PROXY_PLAIN) {
		refuse_request(ctx, NULL, REASON_NAME_MALFORMED, "");
		return false;
	}
	if (request && !step->part.connect && strcmp(step->part.host, INFO_HOST) == 0) {
		answer_for_egwd(ctx);
		return false;
	}
	if (request && !judge_request(ctx, &step->part))
		return false;
	unacked_add(&proxied->unacked, proxied->requests.seq, step->bytes);
	http_stream_take(&proxied->requests, &step->part);
	release_held(ctx, false);
	return true;
}

static void judge_requests(const struct packet_context *ctx) {
	struct flow *flow = ctx->flow;
	struct http_step step;
	do
		http_stream_read(ctx->state, flow->sandbox, &flow->proxied->requests, PARSE_REQUEST,
		                 ctx->packet, &step);
	while (step.kind == STEP_PART && take_part(ctx, &step));
	if (step.kind == STEP_DONE && flow->state == FLOW_ADMITTED)
		ctx->decision->verdict = VERDICT_ACCEPT;
	else if (step.kind == STEP_FAULT)
		refuse_request(ctx, NULL, step.fault, "");
	else if (step.kind == STEP_PARTIAL && !ctx->decision->release) /* or it would go with the others */
		hold(ctx);
}

static bool is_true_repeat(const struct packet_context *ctx) {
	const struct proxied *proxied = ctx->flow->proxied;
	if (!http_may_work(ctx->state, ctx->flow->sandbox,
	                   (uint32_t)(proxied->unacked.count / SPANS_PER_PART)))
		return false;
	enum repeat repeat = unacked_compare(&proxied->unacked, ctx->packet);
	if (repeat == REPEAT_DIFFERS)
		refuse(ctx, REASON_STREAM_CONFLICT, ctx->flow->host);
	else if (repeat == REPEAT_FORGOTTEN && proxied->heard)
		refuse(ctx, REASON_FLOW_UNKNOWN, ctx->flow->host);
	else if (repeat == REPEAT_FORGOTTEN)
		probe(ctx);
	return repeat == REPEAT_SAME;
}

static struct access access_in_tunnel(const struct packet_context *ctx, const char *name) {
	const struct flow *flow = ctx->flow;
	const struct route route = proxied_route(flow, &flow->proxied->target);
	struct access access = { REASON_NAME_MISMATCH, "" };
	if (route.tuple->destination.family)
		return name ? access_by_name(ctx->state, &route, name)
		            : access_by_binding(ctx->state, &route);
	text_copy(access.host, sizeof access.host, name ? name : flow->host);
	/* Audit mode has reported the host already. */
	if (strcmp(access.host, flow->host) == 0)
		access.refusal =
			flow->sandbox->config->audit && access_review(ctx->state, &route, flow->host, true)
				? REASON_NONE
				: access_review(ctx->state, &route, flow->host, name);
	return access;
}

bool tunnel_may_go_nameless(const struct packet_context *ctx) {
	return !access_in_tunnel(ctx, NULL).refusal;
}

struct access tunnel_admit(const struct packet_context *ctx, const char *name) {
	struct flow *flow = ctx->flow;
	struct access access = access_in_tunnel(ctx, name);
	bool moves = strcmp(access.host, flow->host) != 0;
	flow->named = name && name_completes(access.host, name);
	if (access.refusal || (moves && !move_to(ctx, &flow->proxied->target, access.host, &access.refusal)))
		return access;
	if (!let_in(ctx, access.host)) {
		access.refusal = REASON_LIMIT_REACHED;
		return access;
	}
	if (moves)
		announce(ctx->state, &(struct event){ EVENT_FLOW, flow->sandbox, .host = flow->host,
		                                      .tuple = &flow->tuple, .nameless = !flow->named });
	enter(ctx, PROXY_TUNNEL);
	proxied_drop_bytes(flow);
	flow->since_ms = ctx->state->now_ms;
	flow->probed = false;
	flow_look_in(ctx->state, flow, FLOW_FIRST_LOOK_MS);
	return access;
}

static void judge_opening(const struct packet_context *ctx) {
	struct flow *flow = ctx->flow;
	bool server_spoke_first = !flow->handshake->stream.piece_count &&
	                          seq_before(flow->proxied->replies.seq, ctx->packet->ack);
	enum reason refusal = flow_receive(flow, ctx->packet->seq, ctx->packet->payload);
	if (refusal)
		refuse(ctx, refusal, flow->host);
	else if (server_spoke_first && tunnel_may_go_nameless(ctx))
		admit(ctx, &(struct first_payload){ .kind = FIRST_PAYLOAD_OTHER }, false);
	else
		judge_first_payload(ctx);
}

static bool has_room(const struct packet_context *ctx) {
	const struct proxied *proxied = ctx->flow->proxied;
	/* A flow that keeps nothing is not held up by the others. */
	bool full =
		ctx->flow->sandbox->proxied_bytes >= UNACKED_PER_SANDBOX * (proxied->unacked.count ? 1 : 2);
	return !full && proxied->unacked.memory < UNACKED_PER_FLOW &&
	       segment_end(ctx) - proxied->acked <= WINDOW_MAX;
}

/* Whatever has to wait is dropped, and its sender tries again. */
static void judge_payload(const struct packet_context *ctx) {
	const struct proxied *proxied = ctx->flow->proxied;
	const struct http_stream *requests = &proxied->requests;
	bool fresh = seq_before(requests->seq, segment_end(ctx));
	if ((uint32_t)(ctx->packet->seq - proxied->acked + WINDOW_MAX) > 2 * WINDOW_MAX ||
	    (seq_before(ctx->packet->seq, requests->seq) && !is_true_repeat(ctx)))
		return;
	if (fresh && proxied->phase == PROXY_OPEN)
		judge_opening(ctx);
	else if (fresh && proxied->phase == PROXY_SEALED && segment_end(ctx) - requests->seq > requests->body)
		refuse(ctx, REASON_FLOW_UNKNOWN, ctx->flow->host);
	else if (fresh && !has_room(ctx))
		probe(ctx);
	else if (!fresh || proxied->phase != PROXY_CONNECTING)
		judge_requests(ctx);
}

void judge_proxied(const struct packet_context *ctx) {
	struct flow *flow = ctx->flow;
	/* A reset that never arrives can make conntrack believe that it has closed. */
	if (flow->closed || !flow->handshake)
		return;
	judge_payload(ctx);
	if (ctx->decision->end)
		ctx->decision->mark = ctx->decision->release = false;
	proxied_count_memory(flow);
	if (flow->proxied->unacked.memory > PROBE_ABOVE)
		probe(ctx);
	if (flow->proxied->requests.seq - flow->proxied->saved_seq > SAVE_EVERY)
		proxied_save(ctx->state, ctx->flow);
}

static void take_reply(const struct packet_context *ctx, const struct http_part *reply) {
	struct proxied *proxied = ctx->flow->proxied;
	bool final = proxied->replies.next == HTTP_NEXT_HEAD && reply->status >= 200;
	http_stream_take(&proxied->replies, reply);
	if (!final || proxied->phase != PROXY_CONNECTING)
		return;
	enter(ctx, reply->status < 300 ? PROXY_OPEN : PROXY_DECLINED);
	if (proxied->phase == PROXY_OPEN)
		ctx->flow->handshake->stream.first_seq = proxied->requests.seq;
}

/* Returns whether the segment may pass. The client must not have an answer that the judge has yet to read. */
static bool read_replies(const struct packet_context *ctx) {
	struct proxied *proxied = ctx->flow->proxied;
	struct http_step step = { .kind = STEP_PART };
	/* A restart has lost the SYN-ACK. */
	if (!proxied->replies_begun)
		proxied->replies.seq = ctx->packet->seq;
	proxied->replies_begun = true;
	while (step.kind == STEP_PART &&
	       (proxied->phase == PROXY_CONNECTING || proxied->phase == PROXY_DECLINED)) {
		http_stream_read(ctx->state, ctx->flow->sandbox, &proxied->replies, PARSE_REPLY, ctx->packet,
		                 &step);
		if (step.kind == STEP_PART)
			take_reply(ctx, &step.part);
	}
	if (step.kind == STEP_FAULT)
		enter(ctx, PROXY_SEALED);
	return step.kind != STEP_LATER;
}

void judge_proxy_answer(const struct packet_context *ctx) {
	const struct packet *packet = ctx->packet;
	struct flow *flow = ctx->flow;
	struct proxied *proxied = flow->proxied;
	ctx->decision->verdict = VERDICT_ACCEPT;
	if (!flow->handshake || (packet->flags & (TH_ACK | TH_RST)) != TH_ACK)
		return;
	if (flow->state == FLOW_PENDING && packet->flags & TH_SYN) {
		proxied->replies.seq = packet->seq + 1;
		proxied->replies_begun = true;
	}
	if (flow->state == FLOW_PENDING || packet->flags & TH_SYN)
		return;
	proxied->heard = true;
	if (packet->ack - proxied->acked <= proxied->requests.seq - proxied->acked) {
		proxied->acked = packet->ack;
		unacked_acknowledge(&proxied->unacked, packet->ack);
		if (seq_before(proxied->host_seq, packet->ack))
			proxied->host_seq = packet->ack;
	}
	if (packet->payload_length && !read_replies(ctx))
		ctx->decision->verdict = VERDICT_DROP;
	proxied_count_memory(flow);
}
