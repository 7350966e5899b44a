/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a refusal brings: an event, a reply and perhaps a trip; or in audit mode, only the event. */
#include "judge/exchanges.h"
#include "judge/packet_context.h"
#include "judge/proxied.h"

static bool is_syn(const struct packet *packet) {
	return packet->tuple.protocol == IPPROTO_TCP &&
	       (packet->flags & (TH_SYN | TH_ACK | TH_RST)) == TH_SYN;
}

/* A healthy machine sends some things unasked, and goes on answering flows that conntrack has forgotten. */
bool starts_flow(const struct packet_context *ctx) {
	enum {
		DHCP_SERVER = 67,
		DHCP_CLIENT = 68,
		NTP = 123,
		DHCP6_CLIENT = 546,
		DHCP6_SERVER = 547,
		DNS_OVER_TLS = 853
	};
	enum { SERVICE_PORTS = 1024, EPHEMERAL_PORTS = 32768 };
	const struct tuple *tuple = &ctx->packet->tuple;
	uint16_t port = tuple->destination_port;
	if (port == DNS_PORT || address_is_for_many(&tuple->destination))
		return false;
	if (tuple->protocol != IPPROTO_UDP)
		return is_syn(ctx->packet) && port != DNS_OVER_TLS;
	if (ctx->route.to_control_node && tuple->source_port < SERVICE_PORTS && port >= EPHEMERAL_PORTS)
		return false;
	return port != NTP && port != DHCP_SERVER && port != DHCP_CLIENT && port != DHCP6_CLIENT &&
	       port != DHCP6_SERVER;
}

static bool was_not_allowed(enum reason reason) {
	return reason == REASON_HOST_NOT_ALLOWED || reason == REASON_PORT_NOT_ALLOWED ||
	       reason == REASON_ADDRESS_NOT_ALLOWED || reason == REASON_ADDRESS_NOT_RESOLVED ||
	       reason == REASON_CONTROL_NODE || reason == REASON_NAME_MISSING ||
	       reason == REASON_PROTOCOL_NOT_ALLOWED || reason == REASON_HOST_DENIED;
}

/* Caps and containment hold in audit mode too. */
static bool is_only_reported(const struct sandbox *sandbox, enum reason reason) {
	return sandbox->config->audit && reason != REASON_LIMIT_REACHED && reason != REASON_QUARANTINED &&
	       reason != REASON_NODE_CUT;
}

static void reject(const struct packet_context *ctx, struct event event) {
	struct decision *decision = ctx->decision;
	struct flow *flow = ctx->flow;
	/* What the policy would have allowed is unknown, so this must not trip the tripwire either. */
	if (sandbox_is_closed(event.sandbox->config) && was_not_allowed(event.refusal))
		event.refusal = REASON_POLICY_FAULTY;
	announce(ctx->state, &event);
	if (sandbox_is_node(event.sandbox) && event.kind == EVENT_FLOW && was_not_allowed(event.refusal) &&
	    ((flow && flow->state == FLOW_PENDING) || starts_flow(ctx)))
		tripwire(ctx->state, event.sandbox, &event);
	decision->verdict = VERDICT_DROP;
	decision->flow = flow;
	decision->end = flow && flow->state != FLOW_REFUSED;
	if (event.tuple->protocol == IPPROTO_TCP)
		reply_reset(&decision->reply, ctx->packet);
	else
		reply_unreachable(&decision->reply, ctx->packet);
}

static void admit_anyway(const struct packet_context *ctx, const char *host) {
	const struct words address = address_text(&ctx->route.tuple->destination);
	if (!let_in(ctx, host && *host ? host : address.text))
		reject(ctx, (struct event){ EVENT_FLOW, ctx->route.sandbox, .host = host,
		                            .tuple = ctx->route.tuple, .refusal = REASON_LIMIT_REACHED });
}

/* What comes through here packet by packet is reported once. */
static void only_report(const struct packet_context *ctx, struct event *event) {
	struct flow *flow = ctx->flow;
	struct decision *decision = ctx->decision;
	bool own_event = event->kind == EVENT_DNS || (flow && flow->state != FLOW_ADMITTED);
	event->audit = true;
	if (own_event || exchange_begin(ctx->state, event->sandbox, event->tuple, NULL, &decision->forget))
		announce(ctx->state, event);
	decision->verdict = VERDICT_ACCEPT;
	decision->flowless = true;
	if (proxied_is_followed(flow))
		stop_following(ctx);
	if (flow && flow->state == FLOW_PENDING) {
		admit_anyway(ctx, event->host);
	}
}

bool refuse_as(const struct packet_context *ctx, struct event event) {
	bool refused = !is_only_reported(ctx->route.sandbox, event.refusal);
	event.sandbox = ctx->route.sandbox;
	event.tuple = ctx->route.tuple;
	if (refused)
		reject(ctx, event);
	else
		only_report(ctx, &event);
	return refused;
}

bool refuse(const struct packet_context *ctx, enum reason reason, const char *host) {
	return refuse_as(ctx, (struct event){ .kind = EVENT_FLOW, .refusal = reason, .host = host });
}
