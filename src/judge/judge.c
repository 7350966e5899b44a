/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Sorts packets by sender and protocol. */
#include "judge/departures.h"
#include "judge/exchanges.h"
#include "judge/hearing.h"
#include "policy/cluster.h"

/* Only a node's `udp` list grants any. Every datagram comes this way. */
static void judge_datagram(const struct hearing *hearing) {
	const struct route *route = &hearing->route;
	struct access access = access_by_binding(hearing->world, route);
	if (access.refusal && access.refusal != REASON_CONTROL_NODE)
		access.refusal = REASON_PROTOCOL_NOT_ALLOWED;
	if (!access.refusal && charge(hearing, access.host, (struct cost){ .bytes = hearing->packet->length },
	                              &access.refusal)) {
		hearing->ruling->verdict = VERDICT_ACCEPT;
		if (exchange_begin(hearing->world, route->sandbox, route->tuple, NULL,
		                   &hearing->ruling->forget))
			announce(hearing->world, &(struct event){ .kind = EVENT_FLOW,
			                                          .sandbox = route->sandbox,
			                                          .host = access.host,
			                                          .tuple = route->tuple });
	}
	if (access.refusal)
		refuse(hearing, access.refusal, access.host);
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

/* The node that a stranger's packet came from; NULL on a bridge, or if that cannot be told. */
static struct sandbox *node_behind(const struct world *world, const struct arrival *arrival) {
	const struct node_config *sharer = NULL, *carrier = NULL;
	size_t sharers = 0, carriers = 0;
	EACH(each, world->config->nodes, world->config->node_count) {
		const struct node_config *node = *each;
		if (!node->shared && strcmp(node->self.interface.name, arrival->interface) == 0)
			return sandbox_named(world, node->self.name);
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
		return sandbox_named(world, sharer->self.name);
	return carriers == 1 ? sandbox_named(world, carrier->self.name) : NULL;
}

/*
 * A NodePort opens on every node, and kube-proxy passes on whatever anyone sends there: over the overlay, to
 * a pod that serves it. So that says nothing about the node.
 */
static bool is_for_a_service(const struct hearing *hearing) {
	const struct config *config = hearing->world->config;
	bool on_overlay = false, to_pod = false;
	EACH(node, config->nodes, config->node_count)
		EACH(overlay, (*node)->overlays, (*node)->overlay_count)
			on_overlay |= strcmp(overlay->name, hearing->arrival->interface) == 0;
	EACH(bridge, config->bridges, config->bridge_count)
		to_pod |= address_among(&hearing->route.tuple->destination, (*bridge)->exempt,
		                        (*bridge)->exempt_count);
	return on_overlay && to_pod;
}

/* A cluster's node becomes known by registering with the API server. */
static bool is_registering(const struct hearing *hearing) {
	const struct tuple *tuple = hearing->route.tuple;
	return hearing->arrival->well_formed && hearing->route.to_control_node &&
	       tuple->protocol == IPPROTO_TCP &&
	       is_registration_port(hearing->world->config, hearing->arrival->interface,
	                            tuple->destination_port);
}

/* A stranger gets no answer: its address may be anyone's, and the answer would carry its bytes there. */
static void judge_stranger(const struct hearing *hearing) {
	const struct arrival *arrival = hearing->arrival;
	struct sandbox *node = node_behind(hearing->world, arrival);
	struct event event = { .kind = EVENT_FLOW,
		               .sandbox = node,
		               .interface = arrival->interface,
		               .audit = hearing->world->config->audit && arrival->well_formed,
		               .tuple = hearing->route.tuple,
		               .refusal = arrival->well_formed ? REASON_SOURCE_UNKNOWN
		                                               : REASON_PACKET_MALFORMED };
	if (is_registering(hearing)) {
		hearing->ruling->verdict = VERDICT_ACCEPT;
		hearing->ruling->excused = true;
		return;
	}
	announce(hearing->world, &event);
	hearing->ruling->excused = event.audit;
	if (event.audit)
		hearing->ruling->verdict = VERDICT_ACCEPT;
	if (arrival->well_formed && starts_flow(hearing) &&
	    !departure_hear(hearing->world, arrival->interface, &event.tuple->source) &&
	    !is_for_a_service(hearing) && !config_bridge(hearing->world->config, arrival->interface))
		tripwire(hearing->world, node, &event);
}

static void judge_returning(struct hearing *hearing) {
	const struct tuple tuple = tuple_reversed(&hearing->packet->tuple);
	hearing->route = (struct route){ sandbox_at(hearing->world, &tuple.source), &tuple, false, false };
	note_syn_ack(hearing);
	if (!hearing->arrival->well_formed || !hearing->route.sandbox)
		hearing->world->refusals[REASON_ANSWER_UNEXPECTED]++;
	else if (tuple.destination_port == DNS_PORT)
		judge_answer(hearing);
	else
		judge_server_ack(hearing);
	hearing->route.tuple = NULL;
}

void judge_packet(struct world *world, struct flow *flow, const struct arrival *arrival,
                  struct ruling *ruling) {
	const struct packet *packet = &arrival->packet;
	const struct tuple *tuple = &packet->tuple;
	struct sandbox *sandbox = sandbox_at(world, &tuple->source);
	struct hearing hearing = { world,  { sandbox, tuple, arrival->to_control_node, false },
		                   flow,   arrival,
		                   packet, ruling };
	const struct config *config = world->config;
	ruling_init(ruling);

	if (arrival->returning)
		judge_returning(&hearing);
	else if (!sandbox || strcmp(sandbox->config->interface.name, arrival->interface) != 0)
		judge_stranger(&hearing);
	else if (!arrival->well_formed)
		announce(world, &(struct event){ .kind = EVENT_FLOW,
		                                 .sandbox = sandbox,
		                                 .tuple = tuple,
		                                 .refusal = REASON_PACKET_MALFORMED });
	else if (containment_refusal(sandbox) == REASON_NODE_CUT)
		sandbox->refusals[REASON_NODE_CUT]++;
	else if (tuple->destination_port == DNS_PORT &&
	         !address_among(&tuple->destination, config->resolvers, config->resolver_count))
		refuse(&hearing, REASON_RESOLVER_NOT_ALLOWED, NULL);
	else if (tuple->protocol == IPPROTO_TCP)
		judge_tcp(&hearing);
	else if (tuple->destination_port == DNS_PORT)
		judge_udp_query(&hearing);
	else if (containment_refusal(sandbox))
		refuse(&hearing, REASON_QUARANTINED, NULL);
	else if (tuple->protocol == IPPROTO_UDP)
		judge_datagram(&hearing);
	else
		refuse(&hearing, REASON_PROTOCOL_NOT_ALLOWED, NULL);
	ruling->flooding = sandbox && ruling->reply.length && !ruling->flow && is_flooding(world, sandbox);
}

enum reason judge_review(struct world *world, struct flow *flow, const char *host, bool to_control_node) {
	struct sandbox *sandbox = flow->sandbox;
	struct route route = { sandbox, &flow->tuple, to_control_node, true };
	if (sandbox_at(world, &flow->tuple.source) != sandbox)
		return REASON_SOURCE_UNKNOWN;
	if (!sandbox->config->lifelines || host)
		flow->lifeline = sandbox->config->lifelines && !access_review(&route, host, true);
	route.lifeline = false;
	enum reason refusal = flow->lifeline ? REASON_NONE : containment_refusal(sandbox);
	if (refusal || !host)
		return refusal;
	if (!flow->lifeline && !sandbox->config->audit)
		refusal = access_review(&route, host, flow->named);
	return refusal || flow_assign(world, flow, host) ? refusal : REASON_LIMIT_REACHED;
}
