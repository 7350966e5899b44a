/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A connection's way from SYN to admission.
 *
 * A hostile client can make the server see other bytes than the judge did: send an allowed hello that never
 * arrives (a short TTL will do), then "retransmit" another. So a flow stays "unanswered" after admission, and
 * its payload keeps coming here to be compared, until the server has taken the judged bytes.
 */
#include "base/marks.h"
#include "base/name.h"
#include "judge/facts.h"
#include "judge/leases.h"
#include "judge/packet_context.h"
#include "judge/proxied.h"

#define NAME_WITHIN_MS (5 * SECOND_MS)
#define KIND_WITHIN_MS 250 /* for a first few bytes that could be the start of anything */
#define READ_REFUSAL_MS 100
#define KEEP_JUDGED_BYTES_MS (10 * SECOND_MS)

_Static_assert(STREAM_SIZE == FIRST_PAYLOAD_SIZE, "the parser reads all that is kept");

static bool pass_bare(const struct packet_context *ctx, uint64_t length) {
	if (leads_to_proxy(ctx->state, &ctx->route)) {
		enum reason refusal = REASON_NONE;
		if (charge_proxy(ctx, length, &refusal))
			ctx->decision->verdict = VERDICT_ACCEPT;
		else if (refusal)
			refuse(ctx, refusal, NULL);
		return ctx->decision->verdict == VERDICT_ACCEPT;
	}
	struct access access = access_by_any_name(ctx->state, &ctx->route);
	if (!access.refusal && charge_overhead(ctx, access.host, length, &access.refusal))
		ctx->decision->verdict = VERDICT_ACCEPT;
	/* Audit mode reads on, and reports once it knows the name. */
	if (access.refusal && access.refusal != REASON_LIMIT_REACHED && ctx->route.sandbox->config->audit &&
	    (*access.host || ctx->flow))
		ctx->decision->verdict = VERDICT_ACCEPT;
	else if (access.refusal)
		refuse(ctx, access.refusal, access.host);
	return ctx->decision->verdict == VERDICT_ACCEPT;
}

static bool pass_syn(const struct packet_context *ctx) {
	struct decision *decision = ctx->decision;
	if (ctx->packet->payload_length || ctx->packet->odd_options)
		rewrite_syn(&decision->rewrite, ctx->packet);
	uint64_t length = decision->rewrite.length ? decision->rewrite.length : ctx->packet->length;
	if (ctx->route.tuple->destination_port != DNS_PORT)
		return pass_bare(ctx, length);
	if (charge_resolver(ctx, length))
		decision->verdict = VERDICT_ACCEPT;
	return decision->verdict == VERDICT_ACCEPT;
}

/* Conntrack still has the old connection, and the server may too. The client's next try starts clean. */
static void judge_second_syn(const struct packet_context *ctx) {
	struct flow *flow = ctx->flow;
	bool same = flow->handshake && flow->handshake->stream.first_seq == ctx->packet->seq + 1;
	if (same && flow->state != FLOW_ADMITTED) {
		pass_syn(ctx);
		return;
	}
	ctx->decision->flow = flow;
	ctx->decision->mark = same;
	ctx->decision->end = !same;
}

static bool is_full(const struct state *state, const struct sandbox *sandbox) {
	return sandbox->flow_count + sandbox->saved_flows >= state->config->flows_per_sandbox;
}

bool judge_needs_room(const struct state *state, const struct arrival *arrival) {
	const struct packet *packet = &arrival->packet;
	const struct sandbox *sandbox = arrival->well_formed && !arrival->returning &&
	                                                packet->tuple.protocol == IPPROTO_TCP &&
	                                                packet->flags & TH_SYN
	                                        ? sandbox_at(state, &packet->tuple.source)
	                                        : NULL;
	return sandbox && ((is_full(state, sandbox) && TAILQ_EMPTY(&sandbox->closed)) ||
	                   sandbox->dns_flow_count >= DNS_FLOWS_PER_SANDBOX);
}

static void judge_syn(struct packet_context *ctx) {
	struct state *state = ctx->state;
	struct sandbox *sandbox = ctx->route.sandbox;
	bool dns = ctx->route.tuple->destination_port == DNS_PORT;
	if (ctx->flow && ctx->flow->state != FLOW_REFUSED) {
		judge_second_syn(ctx);
		return;
	}
	/* At the cap, the connection that closed longest ago makes way, or else one that is half-closed. */
	bool full = is_full(state, sandbox);
	struct flow *spare = ctx->flow || !full ? ctx->flow : TAILQ_FIRST(&sandbox->closed);
	struct flow *half_closed = full && !spare ? TAILQ_FIRST(&sandbox->half_closed) : NULL;
	if ((full && !spare && !half_closed) || (dns && sandbox->dns_flow_count >= DNS_FLOWS_PER_SANDBOX)) {
		refuse(ctx, REASON_LIMIT_REACHED, NULL);
		return;
	}
	if (!pass_syn(ctx))
		return;
	if (half_closed)
		state->kernel->end_flow(state->kernel_context, half_closed);
	if (spare && spare->state != FLOW_REFUSED)
		ctx->decision->forget = spare->tuple;
	if (spare)
		flow_free(state, spare);
	struct flow *flow = flow_new(state, sandbox, ctx->route.tuple);
	flow->handshake = must_alloc(sizeof *flow->handshake);
	flow->handshake->stream.first_seq = ctx->packet->seq + 1;
	flow->lifeline = ctx->route.lifeline && !dns;
	proxied_begin(state, &ctx->route, flow);
	if (dns) {
		flow->state = FLOW_DNS;
		sandbox->dns_flow_count++;
	}
}

static void refuse_first_payload(const struct packet_context *ctx, const struct first_payload *first_payload,
                                 enum reason reason, const char *host) {
	const struct stream *stream = &ctx->flow->handshake->stream;
	uint32_t ack = stream->first_seq + (uint32_t)stream_start(stream).left;
	if (!refuse_as(ctx, (struct event){ .kind = EVENT_FLOW,
	                                    .refusal = reason,
	                                    .host = host,
	                                    .nameless = !ctx->flow->named,
	                                    .encrypted_hello = first_payload->encrypted_hello }))
		return;
	if (first_payload->kind == FIRST_PAYLOAD_TLS)
		reply_tls_refusal(&ctx->decision->reply, ctx->packet, ack);
	else if (first_payload->kind == FIRST_PAYLOAD_HTTP)
		reply_http_refusal(&ctx->decision->reply, ctx->packet, ack, reason, host);
}

void admit(const struct packet_context *ctx, const struct first_payload *first_payload, bool named) {
	struct state *state = ctx->state;
	struct flow *flow = ctx->flow;
	if (flow->proxied) {
		const struct access inside = tunnel_admit(ctx, named ? first_payload->host : NULL);
		if (inside.refusal)
			refuse_first_payload(ctx, first_payload, inside.refusal, inside.host);
		return;
	}
	struct access access = named ? access_by_name(state, &ctx->route, first_payload->host)
	                             : access_by_binding(state, &ctx->route);
	flow->named = named && name_completes(access.host, first_payload->host);
	if (!access.refusal && charge(ctx, access.host, (struct cost){ .connections = 1 }, &access.refusal) &&
	    !let_in(ctx, access.host))
		access.refusal = REASON_LIMIT_REACHED;
	if (access.refusal)
		refuse_first_payload(ctx, first_payload, access.refusal,
		                     named && !*access.host ? first_payload->host : access.host);
	else if (flow->state == FLOW_ADMITTED)
		announce(state, &(struct event){ .kind = EVENT_FLOW,
		                                 .sandbox = flow->sandbox,
		                                 .host = flow->host,
		                                 .tuple = &flow->tuple,
		                                 .nameless = !flow->named,
		                                 .encrypted_hello = first_payload->encrypted_hello });
}

bool judge_will_parse(const struct flow *flow, const struct packet *packet) {
	return flow->state == FLOW_PENDING && !flow->proxied && !flow->lifeline && flow->handshake &&
	       !flow->handshake->stream.piece_count && packet->payload.left <= STREAM_SIZE &&
	       packet->seq == flow->handshake->stream.first_seq;
}

/* The stream's bytes may have been read ahead, as this packet's. */
static bool read_start(const struct packet_context *ctx, struct cursor start, union facts *out) {
	const struct cursor payload = ctx->packet->payload;
	if (!ctx->arrival || !ctx->arrival->facts || start.left != payload.left ||
	    memcmp(start.at, payload.at, start.left) != 0)
		return facts_read(ctx->state, ctx->route.sandbox, PARSE_FIRST_PAYLOAD, start, out);
	out->first_payload = *ctx->arrival->facts;
	return true;
}

void judge_first_payload(const struct packet_context *ctx) {
	struct cursor start = stream_start(&ctx->flow->handshake->stream);
	union facts facts;
	if (!read_start(ctx, start, &facts)) {
		refuse(ctx, REASON_PARSER_FAILED, NULL);
		return;
	}
	const struct first_payload *first_payload = &facts.first_payload.first_payload;
	enum first_payload_result result = facts.first_payload.result;
	/* A gRPC client says no more until the server speaks, so its name is awaited only where needed. */
	if (first_payload->kind == FIRST_PAYLOAD_HTTP2 && !access_by_binding(ctx->state, &ctx->route).refusal)
		result = FIRST_PAYLOAD_NAMELESS;
	ctx->flow->handshake->unsure =
		first_payload->kind == FIRST_PAYLOAD_HTTP2 ||
		(result == FIRST_PAYLOAD_UNSURE && first_payload->kind != FIRST_PAYLOAD_TLS);
	if (result == FIRST_PAYLOAD_NAMED || result == FIRST_PAYLOAD_NAMELESS)
		admit(ctx, first_payload, result == FIRST_PAYLOAD_NAMED);
	else if (result == FIRST_PAYLOAD_MALFORMED)
		refuse_first_payload(ctx, first_payload, REASON_NAME_MALFORMED, "");
	else if (start.left >= STREAM_SIZE)
		refuse_first_payload(ctx, first_payload, REASON_NAME_MISSING, "");
	else
		hold(ctx);
}

/* Conntrack's counters tell: no segment without payload is larger than a SYN-ACK. */
static bool server_spoke_first(const struct flow *flow) {
	uint64_t syn_ack_size =
		MAX(flow->handshake->syn_ack_size, flow->tuple.source.family == AF_INET ? 60U : 80U);
	return !flow->handshake->stream.piece_count && flow->bytes_in > flow->packets_in * syn_ack_size;
}

static bool may_go_nameless(const struct packet_context *ctx) {
	return ctx->route.sandbox->config->audit ||
	       (ctx->flow->proxied ? tunnel_may_go_nameless(ctx)
	                           : !access_by_binding(ctx->state, &ctx->route).refusal);
}

static void judge_pending(const struct packet_context *ctx) {
	bool speaks = ctx->packet->payload_length;
	if (speaks && !ctx->route.lifeline)
		judge_first_payload(ctx);
	else if (speaks || (!ctx->flow->proxied && server_spoke_first(ctx->flow) && may_go_nameless(ctx)))
		admit(ctx, &(struct first_payload){ .kind = FIRST_PAYLOAD_OTHER }, false);
	else
		pass_bare(ctx, ctx->packet->length);
}

static void judge_admitted(const struct packet_context *ctx) {
	const struct packet *packet = ctx->packet;
	struct flow *flow = ctx->flow;
	if (flow->unanswered && packet->payload_length && seq_before(packet->seq, flow->judged_end)) {
		if (!flow->handshake)
			return; /* nothing to compare it with; a server that has those bytes won't miss it */
		if (!stream_agrees(&flow->handshake->stream, packet->seq, packet->payload)) {
			refuse(ctx, REASON_STREAM_CONFLICT, flow->host);
			return;
		}
	}
	/* After a repeated SYN its mark is that of a handshake, which passes no lease. */
	enum reason refusal = REASON_NONE;
	if (!packet->payload_length && !charge_overhead(ctx, flow->host, packet->length, &refusal))
		return;
	ctx->decision->flow = flow;
	ctx->decision->mark = !flow->unanswered; /* it would not be here if its mark were right */
	ctx->decision->verdict = VERDICT_ACCEPT;
}

/* Mostly the tail of a connection that is over: not worth an event unless it has something to say. */
static void judge_stray(const struct packet_context *ctx) {
	const struct flow *flow = ctx->flow;
	enum reason contained = containment_refusal(ctx->route.sandbox);
	if (!flow && (ctx->packet->payload_length || (!contained && ctx->route.sandbox->config->audit)))
		refuse(ctx, contained ? contained : REASON_FLOW_UNKNOWN, NULL);
	else if (!flow || ctx->state->now_ms >= flow->since_ms + READ_REFUSAL_MS)
		reply_reset(&ctx->decision->reply, ctx->packet);
}

static bool is_ambiguous(const struct flow *flow, const struct packet *packet) {
	/* Urgent data is taken out of the stream that the server reads. */
	bool judged = flow->state != FLOW_ADMITTED || proxied_is_followed(flow) ||
	              (flow->unanswered && seq_before(packet->seq, flow->judged_end));
	return packet->flags & TH_SYN || (packet->flags & TH_URG && judged);
}

/* A supervisor's resolver counts as one, since its queries are judged one by one. */
static bool is_lifeline(const struct packet_context *ctx, bool syn) {
	struct route route = ctx->route;
	route.lifeline = true;
	if (!route.sandbox->config->lifelines)
		return false;
	if (route.tuple->destination_port == DNS_PORT)
		return true;
	return syn ? !access_by_any_name(ctx->state, &route).refusal : ctx->flow && ctx->flow->lifeline;
}

void judge_tcp(struct packet_context *ctx) {
	const struct packet *packet = ctx->packet;
	struct flow *flow = ctx->flow;
	bool syn = packet_is_clean_syn(packet);
	ctx->route.lifeline = is_lifeline(ctx, syn);
	enum reason refusal = ctx->route.lifeline ? REASON_NONE : containment_refusal(ctx->route.sandbox);

	if (!syn && (!flow || flow->state == FLOW_REFUSED)) {
		judge_stray(ctx);
		return;
	}
	if (!syn && !flow->lifeline)
		proxied_begin(ctx->state, &ctx->route, flow);
	bool to_proxy = !syn && packet->payload_length && proxied_is_followed(flow);
	if (!refusal && !syn && is_ambiguous(flow, packet))
		refusal = REASON_PACKET_MALFORMED;
	if (!refusal && !syn && !to_proxy && flow->state == FLOW_PENDING && packet->payload_length)
		refusal =
			flow->closed ? REASON_FLOW_UNKNOWN : flow_receive(flow, packet->seq, packet->payload);

	if (refusal)
		refuse(ctx, refusal, flow ? flow->host : NULL);
	else if (syn)
		judge_syn(ctx);
	else if (to_proxy)
		judge_proxied(ctx);
	else if (flow->state == FLOW_DNS)
		judge_tcp_queries(ctx);
	else if (flow->state == FLOW_PENDING)
		judge_pending(ctx);
	else
		judge_admitted(ctx);
}

void judge_server_ack(const struct packet_context *ctx) {
	struct flow *flow = ctx->flow;
	if (proxied_is_followed(flow)) {
		judge_proxy_answer(ctx);
		return;
	}
	ctx->decision->verdict = VERDICT_ACCEPT;
	if (!flow || flow->state != FLOW_ADMITTED ||
	    (flow->unanswered && seq_before(ctx->packet->ack, flow->judged_end)))
		return;
	flow->unanswered = false;
	flow_drop_handshake(flow);
	ctx->decision->flow = flow;
	ctx->decision->mark = true;
}

/*
 * A SYN that the judge passed may never arrive, and conntrack can be led to accept payload all the same. The
 * server may then be reading from an earlier SYN's offset, where other bytes lie than the judged ones. So
 * payload belongs to a flow only once the server has acknowledged that very SYN.
 */
bool judge_belongs_to(const struct flow *flow, const struct arrival *arrival) {
	const struct packet *packet = &arrival->packet;
	return !flow->handshake || flow->state == FLOW_ADMITTED || flow->handshake->agreed ||
	       arrival->returning || packet->flags & TH_SYN || !packet->payload_length;
}

void judge_syn_ack(struct flow *flow, const struct packet *packet) {
	struct handshake *handshake = flow ? flow->handshake : NULL;
	if (!handshake || flow->state == FLOW_ADMITTED ||
	    (packet->flags & (TH_SYN | TH_ACK)) != (TH_SYN | TH_ACK))
		return;
	flow->no_timestamps = !packet->options.has_timestamp;
	handshake->agreed = packet->ack == handshake->stream.first_seq;
	handshake->syn_ack_size = MAX(handshake->syn_ack_size, packet->length);
}

bool judge_needs_conntrack(const struct flow *flow, const struct arrival *arrival) {
	const struct packet *packet = &arrival->packet;
	if (arrival->returning || flow->state == FLOW_REFUSED)
		return false;
	/* The request may be for another host, so the last one's bytes are counted first. */
	const struct proxied *proxied = flow->proxied;
	if (proxied && proxied->phase == PROXY_PLAIN && proxied->requests.next == HTTP_NEXT_HEAD &&
	    !proxied->requests.body && packet->seq == proxied->requests.seq)
		return true;
	return packet->flags & TH_SYN || (flow->state == FLOW_PENDING && !packet->payload_length);
}

bool judge_mark(const struct state *state, struct flow *flow, uint8_t mark) {
	if (flow->state != FLOW_ADMITTED)
		return false;
	if (proxied_is_followed(flow))
		return mark != flow_mark(flow);
	if (mark == (flow_mark(flow) & MARK_SLOT))
		flow->unanswered = false;
	if (!flow->unanswered || state->now_ms > flow->since_ms + KEEP_JUDGED_BYTES_MS)
		flow_drop_handshake(flow);
	return mark != flow_mark(flow);
}

bool judge_wants_ack(const struct state *state, const struct flow *flow) {
	return flow->state == FLOW_ADMITTED && flow->unanswered && !flow->probed &&
	       state->now_ms >= flow->since_ms + FLOW_FIRST_LOOK_MS / 2;
}

void judge_waiting(struct state *state, struct flow *flow, bool to_control_node, struct decision *decision) {
	const struct handshake *handshake = flow->handshake;
	uint64_t waited_ms = less_or_zero(state->now_ms, handshake->held_since_ms);
	const struct packet last = { .tuple = flow->tuple,
		                     .seq = handshake->stream.first_seq,
		                     .ack = handshake->last_ack,
		                     .flags = TH_ACK };
	const struct packet_context ctx = { state, { flow->sandbox, &flow->tuple, to_control_node, false },
		                            flow,  NULL,
		                            &last, decision };
	struct cursor start = stream_start(&handshake->stream);
	decision_init(decision);
	flow_look_in(state, flow, WHEEL_TICK_MS);

	if ((flow->state == FLOW_PENDING || proxied_is_followed(flow)) && waited_ms >= KIND_WITHIN_MS &&
	    start.left && handshake->stream.piece_count == 1 && handshake->unsure && may_go_nameless(&ctx))
		admit(&ctx, &(struct first_payload){ .kind = FIRST_PAYLOAD_OTHER }, false);
	else if (waited_ms >= NAME_WITHIN_MS)
		refuse(&ctx, REASON_NAME_TIMEOUT, NULL);
}
