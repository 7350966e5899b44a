/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a refusal brings: an event, a reply and perhaps a trip; or in audit mode, only the event. */
#include "judge/exchanges.h"
#include "judge/hearing.h"

static bool is_syn(const struct packet *packet) {
	return packet->tuple.protocol == IPPROTO_TCP &&
	       (packet->flags & (TH_SYN | TH_ACK | TH_RST)) == TH_SYN;
}

/* A healthy machine sends some things unasked, and goes on answering flows that conntrack has forgotten. */
bool starts_flow(const struct hearing *hearing) {
	enum {
		DHCP_SERVER = 67,
		DHCP_CLIENT = 68,
		NTP = 123,
		DHCP6_CLIENT = 546,
		DHCP6_SERVER = 547,
		DNS_OVER_TLS = 853
	};
	enum { SERVICE_PORTS = 1024, EPHEMERAL_PORTS = 32768 };
	const struct tuple *tuple = &hearing->packet->tuple;
	uint16_t port = tuple->destination_port;
	if (port == DNS_PORT || address_is_for_many(&tuple->destination))
		return false;
	if (tuple->protocol != IPPROTO_UDP)
		return is_syn(hearing->packet) && port != DNS_OVER_TLS;
	if (hearing->route.to_control_node && tuple->source_port < SERVICE_PORTS && port >= EPHEMERAL_PORTS)
		return false;
	return port != NTP && port != DHCP_SERVER && port != DHCP_CLIENT && port != DHCP6_CLIENT &&
	       port != DHCP6_SERVER;
}

static bool was_not_granted(enum reason reason) {
	return reason == REASON_HOST_NOT_ALLOWED || reason == REASON_PORT_NOT_ALLOWED ||
	       reason == REASON_ADDRESS_NOT_ALLOWED || reason == REASON_ADDRESS_NOT_RESOLVED ||
	       reason == REASON_CONTROL_NODE || reason == REASON_NAME_MISSING ||
	       reason == REASON_PROTOCOL_NOT_ALLOWED;
}

/* Caps and containment hold in audit mode too. */
static bool is_excused(const struct sandbox *sandbox, enum reason reason) {
	return sandbox->config->audit && reason != REASON_LIMIT_REACHED && reason != REASON_QUARANTINED &&
	       reason != REASON_NODE_CUT;
}

static void admit_anyway(const struct hearing *hearing, const char *host) {
	const struct words address = address_text(&hearing->route.tuple->destination);
	if (!let_in(hearing, host && *host ? host : address.text))
		refuse(hearing, REASON_LIMIT_REACHED, host);
}

/* What comes through here packet by packet is reported once. */
static void excuse(const struct hearing *hearing, struct event *event) {
	struct flow *flow = hearing->flow;
	struct ruling *ruling = hearing->ruling;
	bool own_event = event->kind == EVENT_DNS || (flow && flow->state != FLOW_ADMITTED);
	event->audit = true;
	if (own_event || exchange_begin(hearing->world, event->sandbox, event->tuple, NULL, &ruling->forget))
		announce(hearing->world, event);
	ruling->verdict = VERDICT_ACCEPT;
	ruling->excused = true;
	if (flow && flow->state == FLOW_PENDING) {
		admit_anyway(hearing, event->host);
	} else if (flow && flow->state == FLOW_DNS && event->kind != EVENT_DNS) {
		flow->opening->unjudged = true;
		ruling->flow = flow;
		ruling->release = true;
	}
}

bool refuse_as(const struct hearing *hearing, struct event event) {
	struct ruling *ruling = hearing->ruling;
	struct flow *flow = hearing->flow;
	event.sandbox = hearing->route.sandbox;
	event.tuple = hearing->route.tuple;
	if (is_excused(event.sandbox, event.refusal)) {
		excuse(hearing, &event);
		return false;
	}
	/* What the policy would have granted is unknown, so this must not trip the tripwire either. */
	if (sandbox_is_closed(event.sandbox->config) && was_not_granted(event.refusal))
		event.refusal = REASON_POLICY_FAULTY;
	announce(hearing->world, &event);
	if (sandbox_is_node(event.sandbox) && event.kind == EVENT_FLOW && was_not_granted(event.refusal) &&
	    ((flow && flow->state == FLOW_PENDING) || starts_flow(hearing)))
		tripwire(hearing->world, event.sandbox, &event);
	ruling->verdict = VERDICT_DROP;
	ruling->flow = flow;
	ruling->end = flow && flow->state != FLOW_REFUSED;
	if (event.tuple->protocol == IPPROTO_TCP)
		forge_reset(&ruling->reply, hearing->packet);
	else
		forge_unreachable(&ruling->reply, hearing->packet);
	return true;
}

bool refuse(const struct hearing *hearing, enum reason reason, const char *host) {
	return refuse_as(hearing, (struct event){ .kind = EVENT_FLOW, .refusal = reason, .host = host });
}
