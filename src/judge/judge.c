/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Sorts packets by sender and protocol. */
#include "judge/departures.h"
#include "judge/exchanges.h"
#include "judge/packet_context.h"
#include "judge/proxied.h"
#include "policy/cluster.h"
#include "policy/uniqueness.h"

/* Only a node's `udp` list allows any. Every datagram comes this way. */
static void judge_datagram(const struct packet_context *ctx) {
	const struct route *route = &ctx->route;
	struct access access = access_by_binding(ctx->state, route);
	if (access.refusal && access.refusal != REASON_CONTROL_NODE && access.refusal != REASON_HOST_DENIED)
		access.refusal = REASON_PROTOCOL_NOT_ALLOWED;
	if (!access.refusal &&
	    charge(ctx, access.host, (struct cost){ .bytes = ctx->packet->length }, &access.refusal)) {
		ctx->decision->verdict = VERDICT_ACCEPT;
		if (exchange_begin(ctx->state, route->sandbox, route->tuple, NULL, &ctx->decision->forget))
			announce(ctx->state, &(struct event){ .kind = EVENT_FLOW,
			                                      .sandbox = route->sandbox,
			                                      .host = access.host,
			                                      .tuple = route->tuple });
	}
	if (access.refusal)
		refuse(ctx, access.refusal, access.host);
}

uint32_t carrier_of(const struct node_config *node) {
	return hash_bytes(node->self.name, strlen(node->self.name)) | 1;
}

/* Anyone who can reach the port can put a packet on such an overlay. */
static bool uses_vxlan(const struct node_config *node) {
	enum { VXLAN = 4789, LINUX_VXLAN = 8472 };
	EACH(port, node->control_ports, node->control_port_count)
		if (port->protocol == IPPROTO_UDP && (port->number == VXLAN || port->number == LINUX_VXLAN))
			return true;
	return false;
}

/* The node that an unknown source's packet came from; NULL on a bridge, or if that cannot be told. */
static struct sandbox *node_behind(const struct state *state, const struct arrival *arrival) {
	const struct node_config *sharer = NULL, *carrier = NULL;
	size_t sharers = 0, carriers = 0;
	EACH(each, state->config->nodes, state->config->node_count) {
		const struct node_config *node = *each;
		if (!node->shared && strcmp(node->self.interface.name, arrival->interface) == 0)
			return sandbox_named(state, node->self.name);
		EACH(overlay, node->overlays, node->overlay_count) {
			if (strcmp(overlay->name, arrival->interface) != 0)
				continue;
			sharer = node;
			sharers++;
			if (carrier_of(node) == arrival->carrier) {
				carrier = node;
				carriers++;
			}
		}
	}
	if (sharers == 1 && !uses_vxlan(sharer))
		return sandbox_named(state, sharer->self.name);
	return carriers == 1 ? sandbox_named(state, carrier->self.name) : NULL;
}

/*
 * A NodePort opens on every node, and kube-proxy passes on whatever anyone sends there: over the overlay, to
 * a pod that serves it. So that says nothing about the node.
 */
static bool is_for_a_service(const struct packet_context *ctx) {
	const struct config *config = ctx->state->config;
	bool on_overlay = false, to_pod = false;
	EACH(node, config->nodes, config->node_count)
		EACH(overlay, (*node)->overlays, (*node)->overlay_count)
			on_overlay |= strcmp(overlay->name, ctx->arrival->interface) == 0;
	EACH(bridge, config->bridges, config->bridge_count)
		to_pod |= address_among(&ctx->route.tuple->destination, (*bridge)->exempt,
		                        (*bridge)->exempt_count);
	return on_overlay && to_pod;
}

/* A cluster's node becomes known by registering with the API server. */
static bool is_registering(const struct packet_context *ctx) {
	const struct tuple *tuple = ctx->route.tuple;
	return ctx->arrival->well_formed && ctx->route.to_control_node && tuple->protocol == IPPROTO_TCP &&
	       is_registration_port(ctx->state->config, ctx->arrival->interface, tuple->destination_port);
}

/* A reload governs a new node at once, and brings in its sandboxes over the next steps. */
static bool is_arriving(const struct packet_context *ctx) {
	return ctx->state->last_config && (!ctx->route.sandbox || ctx->route.sandbox->next) &&
	       ctx->arrival->well_formed &&
	       range_has_other_claim(ctx->state->config, range_single(&ctx->route.tuple->source), "");
}

/* An unknown source gets no answer: its address may be anyone's, and an answer would take its bytes there. */
static void judge_unknown_source(const struct packet_context *ctx) {
	const struct arrival *arrival = ctx->arrival;
	struct sandbox *node = node_behind(ctx->state, arrival);
	struct event event = { .kind = EVENT_FLOW,
		               .sandbox = node,
		               .interface = arrival->interface,
		               .audit = ctx->state->config->audit && arrival->well_formed,
		               .tuple = ctx->route.tuple,
		               .refusal = arrival->well_formed ? REASON_SOURCE_UNKNOWN
		                                               : REASON_PACKET_MALFORMED };
	if (is_arriving(ctx))
		return;
	if (is_registering(ctx)) {
		ctx->decision->verdict = VERDICT_ACCEPT;
		ctx->decision->flowless = true;
		return;
	}
	announce(ctx->state, &event);
	ctx->decision->flowless = event.audit;
	if (event.audit)
		ctx->decision->verdict = VERDICT_ACCEPT;
	if (arrival->well_formed && starts_flow(ctx) &&
	    !departure_hear(ctx->state, arrival->interface, &event.tuple->source) && !is_for_a_service(ctx) &&
	    !config_bridge(ctx->state->config, arrival->interface))
		tripwire(ctx->state, node, &event);
}

static void judge_returning(struct packet_context *ctx) {
	const struct tuple tuple = tuple_reversed(&ctx->packet->tuple);
	ctx->route = (struct route){ sandbox_at(ctx->state, &tuple.source), &tuple, false, false };
	judge_syn_ack(ctx->flow, ctx->packet);
	if (!ctx->arrival->well_formed || !ctx->route.sandbox)
		ctx->state->refusals[REASON_ANSWER_UNEXPECTED]++;
	else if (tuple.destination_port == DNS_PORT)
		judge_answer(ctx);
	else
		judge_server_ack(ctx);
	ctx->route.tuple = NULL;
}

void judge_packet(struct state *state, struct flow *flow, const struct arrival *arrival,
                  struct decision *decision) {
	const struct packet *packet = &arrival->packet;
	const struct tuple *tuple = &packet->tuple;
	struct sandbox *sandbox = sandbox_at(state, &tuple->source);
	struct packet_context ctx = { state,  { sandbox, tuple, arrival->to_control_node, false },
		                      flow,   arrival,
		                      packet, decision };
	const struct config *config = state->config;
	decision_init(decision);

	if (arrival->returning)
		judge_returning(&ctx);
	else if (!sandbox || strcmp(sandbox->config->interface.name, arrival->interface) != 0)
		judge_unknown_source(&ctx);
	else if (!arrival->well_formed)
		announce(state, &(struct event){ .kind = EVENT_FLOW,
		                                 .sandbox = sandbox,
		                                 .tuple = tuple,
		                                 .refusal = REASON_PACKET_MALFORMED });
	else if (containment_refusal(sandbox) == REASON_NODE_CUT)
		sandbox->refusals[REASON_NODE_CUT]++;
	else if (is_for_info(&ctx))
		judge_info(&ctx);
	else if (tuple->destination_port == DNS_PORT &&
	         !address_among(&tuple->destination, config->resolvers, config->resolver_count))
		refuse(&ctx, REASON_RESOLVER_NOT_ALLOWED, NULL);
	else if (tuple->protocol == IPPROTO_TCP)
		judge_tcp(&ctx);
	else if (tuple->destination_port == DNS_PORT)
		judge_udp_query(&ctx);
	else if (containment_refusal(sandbox))
		refuse(&ctx, REASON_QUARANTINED, NULL);
	else if (tuple->protocol == IPPROTO_UDP)
		judge_datagram(&ctx);
	else
		refuse(&ctx, REASON_PROTOCOL_NOT_ALLOWED, NULL);
	decision->flooding =
		sandbox && decision->reply.length && !decision->flow && is_flooding(state, sandbox);
}

void judge_dropped(struct state *state, const struct arrival *arrival, enum reason reason) {
	const struct tuple tuple =
		arrival->returning ? tuple_reversed(&arrival->packet.tuple) : arrival->packet.tuple;
	struct event event = { EVENT_FLOW, sandbox_at(state, &tuple.source), .tuple = &tuple,
		               .refusal = reason };
	if (!arrival->returning &&
	    (!event.sandbox || strcmp(event.sandbox->config->interface.name, arrival->interface) != 0)) {
		event.sandbox = node_behind(state, arrival);
		event.interface = arrival->interface;
	}
	announce(state, &event);
}

enum reason judge_review(struct state *state, struct flow *flow, const char *host, bool to_control_node) {
	struct sandbox *sandbox = flow->sandbox;
	struct route route = { sandbox, &flow->tuple, to_control_node, true };
	if (sandbox_at(state, &flow->tuple.source) != sandbox)
		return REASON_SOURCE_UNKNOWN;
	if (!sandbox->config->lifelines || host)
		flow->lifeline = sandbox->config->lifelines && !flow->proxied &&
		                 !access_review(state, &route, host, true);
	route.lifeline = false;
	enum reason refusal = flow->lifeline ? REASON_NONE : containment_refusal(sandbox);
	if (refusal || !host)
		return refusal;
	if (!flow->lifeline && !sandbox->config->audit)
		refusal = flow->proxied ? proxied_review(state, flow, host)
		                        : access_review(state, &route, host, flow->named);
	return refusal || flow_assign(state, flow, host) ? refusal : REASON_LIMIT_REACHED;
}
