/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A connection's way from SYN to admission.
 *
 * A hostile client can make the server see other bytes than the judge did: send an allowed hello that never
 * arrives (a short TTL will do), then "retransmit" another. So a flow stays "unanswered" after admission, and
 * its payload keeps coming here to be compared, until the server has taken the judged bytes.
 */
#include "base/marks.h"
#include "judge/facts.h"
#include "judge/hearing.h"
#include "judge/leases.h"
#include "policy/cluster.h"

#define NAME_WITHIN_MS (5 * SECOND_MS)
#define KIND_WITHIN_MS 250 /* for a first few bytes that could be the start of anything */
#define READ_REFUSAL_MS 100
#define KEEP_JUDGED_BYTES_MS (10 * SECOND_MS)

static bool before(uint32_t a, uint32_t b) {
	return (int32_t)(a - b) < 0;
}

static bool pass_bare(const struct hearing *hearing, uint64_t length) {
	struct access access = access_by_any_name(hearing->world, &hearing->route);
	if (!access.refusal && charge_overhead(hearing, access.host, length, &access.refusal))
		hearing->ruling->verdict = VERDICT_ACCEPT;
	/* Audit mode reads on, and reports once it knows the name. */
	if (access.refusal && access.refusal != REASON_LIMIT_REACHED &&
	    hearing->route.sandbox->config->audit && (*access.host || hearing->flow))
		hearing->ruling->verdict = VERDICT_ACCEPT;
	else if (access.refusal)
		refuse(hearing, access.refusal, access.host);
	return hearing->ruling->verdict == VERDICT_ACCEPT;
}

static bool pass_syn(const struct hearing *hearing) {
	struct ruling *ruling = hearing->ruling;
	if (hearing->packet->payload_length || hearing->packet->odd_options)
		forge_plain_syn(&ruling->rewrite, hearing->packet);
	uint64_t length = ruling->rewrite.length ? ruling->rewrite.length : hearing->packet->length;
	if (hearing->route.tuple->destination_port != DNS_PORT)
		return pass_bare(hearing, length);
	if (charge_resolver(hearing, length))
		ruling->verdict = VERDICT_ACCEPT;
	return ruling->verdict == VERDICT_ACCEPT;
}

/* Conntrack still has the old connection, and the server may too. The client's next try starts clean. */
static void judge_second_syn(const struct hearing *hearing) {
	struct flow *flow = hearing->flow;
	bool same = flow->opening && flow->opening->stream.first_seq == hearing->packet->seq + 1;
	if (same && flow->state != FLOW_ADMITTED) {
		pass_syn(hearing);
		return;
	}
	hearing->ruling->flow = flow;
	hearing->ruling->mark = same;
	hearing->ruling->end = !same;
}

static void judge_syn(struct hearing *hearing) {
	struct world *world = hearing->world;
	struct sandbox *sandbox = hearing->route.sandbox;
	bool dns = hearing->route.tuple->destination_port == DNS_PORT;
	if (hearing->flow && hearing->flow->state != FLOW_REFUSED) {
		judge_second_syn(hearing);
		return;
	}
	/* At the cap, the connection that closed longest ago makes way. */
	bool full = sandbox->flow_count + sandbox->saved_flows >= world->config->flows_per_sandbox;
	struct flow *spare = hearing->flow || !full ? hearing->flow : TAILQ_FIRST(&sandbox->closed);
	if ((full && !spare) || (dns && sandbox->dns_flow_count >= DNS_FLOWS_PER_SANDBOX)) {
		refuse(hearing, REASON_LIMIT_REACHED, NULL);
		return;
	}
	if (!pass_syn(hearing))
		return;
	if (spare && spare->state != FLOW_REFUSED)
		hearing->ruling->forget = spare->tuple;
	if (spare)
		flow_free(world, spare);
	struct flow *flow = flow_new(world, sandbox, hearing->route.tuple);
	flow->opening = must_alloc(sizeof *flow->opening);
	flow->opening->stream.first_seq = hearing->packet->seq + 1;
	flow->lifeline = hearing->route.lifeline && !dns;
	if (dns) {
		flow->state = FLOW_DNS;
		sandbox->dns_flow_count++;
	}
}

static void refuse_greeting(const struct hearing *hearing, const struct greeting *greeting,
                            enum reason reason, const char *host) {
	const struct stream *stream = &hearing->flow->opening->stream;
	uint32_t ack = stream->first_seq + (uint32_t)stream_start(stream).left;
	if (!refuse_as(hearing, (struct event){ .kind = EVENT_FLOW,
	                                        .refusal = reason,
	                                        .host = host,
	                                        .nameless = !hearing->flow->named,
	                                        .encrypted_hello = greeting->encrypted_hello }))
		return;
	if (greeting->kind == GREETING_TLS)
		forge_tls_refusal(&hearing->ruling->reply, hearing->packet, ack);
	else if (greeting->kind == GREETING_HTTP)
		forge_http_refusal(&hearing->ruling->reply, hearing->packet, ack, reason, host);
}

/* A request to a supervisor's upstream proxy names another host, but the proxy is who receives it. */
static struct access access_as_named(const struct hearing *hearing, const struct greeting *greeting) {
	const struct route *route = &hearing->route;
	const char *proxy = upstream_proxy_at(hearing->world->config, route->sandbox->config,
	                                      route->tuple->destination_port);
	if (proxy && greeting->kind == GREETING_HTTP) {
		struct access access = access_by_name(hearing->world, route, proxy);
		if (!access.refusal)
			return access;
	}
	return access_by_name(hearing->world, route, greeting->host);
}

static void admit(const struct hearing *hearing, const struct greeting *greeting, bool named) {
	struct world *world = hearing->world;
	struct flow *flow = hearing->flow;
	struct access access =
		named ? access_as_named(hearing, greeting) : access_by_binding(world, &hearing->route);
	flow->named = named && strcmp(access.host, greeting->host) == 0;
	if (!access.refusal &&
	    charge(hearing, access.host, (struct cost){ .connections = 1 }, &access.refusal) &&
	    !let_in(hearing, access.host))
		access.refusal = REASON_LIMIT_REACHED;
	if (access.refusal)
		refuse_greeting(hearing, greeting, access.refusal,
		                named && !*access.host ? greeting->host : access.host);
	else if (flow->state == FLOW_ADMITTED)
		announce(world, &(struct event){ .kind = EVENT_FLOW,
		                                 .sandbox = flow->sandbox,
		                                 .host = flow->host,
		                                 .tuple = &flow->tuple,
		                                 .nameless = !flow->named,
		                                 .encrypted_hello = greeting->encrypted_hello });
}

static void judge_first_payload(const struct hearing *hearing) {
	struct cursor start = stream_start(&hearing->flow->opening->stream);
	union facts facts;
	if (!facts_read(hearing->world, hearing->route.sandbox, PARSE_GREETING, start, &facts)) {
		refuse(hearing, REASON_PARSER_FAILED, NULL);
		return;
	}
	const struct greeting *greeting = &facts.greeting.greeting;
	enum greeting_result result = facts.greeting.result;
	hearing->flow->opening->unsure = result == GREETING_UNSURE && greeting->kind != GREETING_TLS;
	if (result == GREETING_NAMED || result == GREETING_NAMELESS)
		admit(hearing, greeting, result == GREETING_NAMED);
	else if (result == GREETING_MALFORMED)
		refuse_greeting(hearing, greeting, REASON_NAME_MALFORMED, "");
	else if (start.left >= STREAM_SIZE)
		refuse_greeting(hearing, greeting, REASON_NAME_MISSING, "");
	else
		hold(hearing);
}

/* Conntrack's counters tell: no segment without payload is larger than a SYN-ACK. */
static bool server_spoke_first(const struct flow *flow) {
	uint64_t syn_ack_size =
		MAX(flow->opening->syn_ack_size, flow->tuple.source.family == AF_INET ? 60U : 80U);
	return !flow->opening->stream.piece_count && flow->bytes_in > flow->packets_in * syn_ack_size;
}

static bool may_go_nameless(const struct hearing *hearing) {
	return hearing->route.sandbox->config->audit ||
	       !access_by_binding(hearing->world, &hearing->route).refusal;
}

static void judge_pending(const struct hearing *hearing) {
	bool speaks = hearing->packet->payload_length;
	if (speaks && !hearing->route.lifeline)
		judge_first_payload(hearing);
	else if (speaks || (server_spoke_first(hearing->flow) && may_go_nameless(hearing)))
		admit(hearing, &(struct greeting){ .kind = GREETING_OTHER }, false);
	else
		pass_bare(hearing, hearing->packet->length);
}

static void judge_admitted(const struct hearing *hearing) {
	const struct packet *packet = hearing->packet;
	struct flow *flow = hearing->flow;
	if (flow->unanswered && packet->payload_length && before(packet->seq, flow->judged_end)) {
		if (!flow->opening)
			return; /* nothing to compare it with; a server that has those bytes won't miss it */
		if (!stream_agrees(&flow->opening->stream, packet->seq, packet->payload)) {
			refuse(hearing, REASON_STREAM_CONFLICT, flow->host);
			return;
		}
	}
	/* After a repeated SYN its mark is that of a handshake, which passes no lease. */
	enum reason refusal = REASON_NONE;
	if (!packet->payload_length && !charge_overhead(hearing, flow->host, packet->length, &refusal))
		return;
	hearing->ruling->flow = flow;
	hearing->ruling->mark = !flow->unanswered; /* it would not be here if its mark were right */
	hearing->ruling->verdict = VERDICT_ACCEPT;
}

/* Mostly the tail of a connection that is over: not worth an event unless it has something to say. */
static void judge_stray(const struct hearing *hearing) {
	const struct flow *flow = hearing->flow;
	enum reason contained = containment_refusal(hearing->route.sandbox);
	if (!flow &&
	    (hearing->packet->payload_length || (!contained && hearing->route.sandbox->config->audit)))
		refuse(hearing, contained ? contained : REASON_FLOW_UNKNOWN, NULL);
	else if (!flow || hearing->world->now_ms >= flow->since_ms + READ_REFUSAL_MS)
		forge_reset(&hearing->ruling->reply, hearing->packet);
}

static bool is_ambiguous(const struct flow *flow, const struct packet *packet) {
	/* Urgent data is taken out of the stream that the server reads. */
	bool judged =
		flow->state != FLOW_ADMITTED || (flow->unanswered && before(packet->seq, flow->judged_end));
	return packet->flags & TH_SYN || (packet->flags & TH_URG && judged);
}

/* A supervisor's resolver counts as one, since its queries are judged one by one. */
static bool is_lifeline(const struct hearing *hearing, bool syn) {
	struct route route = hearing->route;
	route.lifeline = true;
	if (!route.sandbox->config->lifelines)
		return false;
	if (route.tuple->destination_port == DNS_PORT)
		return true;
	return syn ? !access_by_any_name(hearing->world, &route).refusal
	           : hearing->flow && hearing->flow->lifeline;
}

void judge_tcp(struct hearing *hearing) {
	const struct packet *packet = hearing->packet;
	struct flow *flow = hearing->flow;
	bool syn = packet_is_clean_syn(packet);
	hearing->route.lifeline = is_lifeline(hearing, syn);
	enum reason refusal =
		hearing->route.lifeline ? REASON_NONE : containment_refusal(hearing->route.sandbox);

	if (!syn && (!flow || flow->state == FLOW_REFUSED)) {
		judge_stray(hearing);
		return;
	}
	if (!refusal && !syn && is_ambiguous(flow, packet))
		refusal = REASON_PACKET_MALFORMED;
	if (!refusal && !syn && flow->state != FLOW_ADMITTED && packet->payload_length &&
	    !flow->opening->unjudged)
		refusal =
			flow->closed ? REASON_FLOW_UNKNOWN : flow_receive(flow, packet->seq, packet->payload);

	if (refusal)
		refuse(hearing, refusal, flow ? flow->host : NULL);
	else if (syn)
		judge_syn(hearing);
	else if (flow->state == FLOW_DNS)
		judge_tcp_queries(hearing);
	else if (flow->state == FLOW_PENDING)
		judge_pending(hearing);
	else
		judge_admitted(hearing);
}

void judge_server_ack(const struct hearing *hearing) {
	struct flow *flow = hearing->flow;
	hearing->ruling->verdict = VERDICT_ACCEPT;
	if (!flow || flow->state != FLOW_ADMITTED ||
	    (flow->unanswered && before(hearing->packet->ack, flow->judged_end)))
		return;
	flow->unanswered = false;
	flow_drop_opening(flow);
	hearing->ruling->flow = flow;
	hearing->ruling->mark = true;
}

/*
 * A SYN that the judge passed may never arrive, and conntrack can be led to accept payload all the same. The
 * server may then be reading from an earlier SYN's offset, where other bytes lie than the judged ones. So
 * payload belongs to a flow only once the server has acknowledged that very SYN.
 */
bool judge_belongs_to(const struct flow *flow, const struct arrival *arrival) {
	const struct packet *packet = &arrival->packet;
	return !flow->opening || flow->state == FLOW_ADMITTED || flow->opening->agreed ||
	       arrival->returning || packet->flags & TH_SYN || !packet->payload_length;
}

void note_syn_ack(const struct hearing *hearing) {
	const struct packet *packet = hearing->packet;
	struct opening *opening = hearing->flow ? hearing->flow->opening : NULL;
	if (!opening || hearing->flow->state == FLOW_ADMITTED ||
	    (packet->flags & (TH_SYN | TH_ACK)) != (TH_SYN | TH_ACK))
		return;
	opening->agreed = packet->ack == opening->stream.first_seq;
	opening->syn_ack_size = MAX(opening->syn_ack_size, packet->length);
}

bool judge_needs_conntrack(const struct flow *flow, const struct arrival *arrival) {
	const struct packet *packet = &arrival->packet;
	if (arrival->returning || flow->state == FLOW_REFUSED)
		return false;
	return packet->flags & TH_SYN || (flow->state == FLOW_PENDING && !packet->payload_length);
}

bool judge_mark(const struct world *world, struct flow *flow, uint8_t mark) {
	if (flow->state != FLOW_ADMITTED)
		return false;
	if (mark == (flow_mark(flow) & MARK_SLOT))
		flow->unanswered = false;
	if (!flow->unanswered || world->now_ms > flow->since_ms + KEEP_JUDGED_BYTES_MS)
		flow_drop_opening(flow);
	return mark != flow_mark(flow);
}

bool judge_wants_ack(const struct world *world, const struct flow *flow) {
	return flow->state == FLOW_ADMITTED && flow->unanswered && !flow->probed &&
	       world->now_ms >= flow->since_ms + FLOW_FIRST_LOOK_MS / 2;
}

void judge_waiting(struct world *world, struct flow *flow, bool to_control_node, struct ruling *ruling) {
	const struct opening *opening = flow->opening;
	uint64_t waited_ms = less_or_zero(world->now_ms, opening->held_since_ms);
	const struct packet last = { .tuple = flow->tuple,
		                     .seq = opening->stream.first_seq,
		                     .ack = opening->last_ack,
		                     .flags = TH_ACK };
	const struct hearing hearing = { world, { flow->sandbox, &flow->tuple, to_control_node, false },
		                         flow,  NULL,
		                         &last, ruling };
	struct cursor start = stream_start(&opening->stream);
	ruling_init(ruling);
	flow_look_in(world, flow, WHEEL_TICK_MS);

	if (flow->state == FLOW_PENDING && waited_ms >= KIND_WITHIN_MS && start.left &&
	    opening->stream.piece_count == 1 && opening->unsure && may_go_nameless(&hearing))
		admit(&hearing, &(struct greeting){ .kind = GREETING_OTHER }, false);
	else if (waited_ms >= NAME_WITHIN_MS)
		refuse(&hearing, REASON_NAME_TIMEOUT, NULL);
}
