/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/new_pods.h"

#include "daemon/adoption.h"
#include "daemon/cluster.h"
#include "daemon/tracking.h"
#include "judge/access.h"
#include "judge/containment.h"
#include "judge/facts.h"
#include "policy/cluster.h"

#define WAIT_MS (10 * SECOND_MS)
#define LOOK_EVERY_MS 20
#define WAITING_PER_SOURCE 16

static bool is_lifeline(const struct daemon *daemon, const struct tuple *tuple) {
	const struct config *config = daemon->config;
	const struct range *services = &config->cluster->service_network;
	AUTO_FREE char *text = must_format(tuple->destination.family == AF_INET ? "%s:%u" : "[%s]:%u",
	                                   address_text(&tuple->destination).text, tuple->destination_port);
	JSON_EACH(lifeline, cluster_fact(daemon, "cluster.lifelines"))
		if (json_is_string(lifeline) && strcmp(json_string_value(lifeline), text) == 0)
			return true;
	/* Its workload's Service is as new as the pod. A range without the cluster's DNS is the wrong one. */
	if (tuple->destination_port == CLUSTER_CHANNEL_PORT && range_holds(services, &tuple->destination))
		EACH(resolver, config->resolvers, config->resolver_count)
			if (range_holds(services, resolver))
				return true;
	return false;
}

/* Only an empty SYN passes before kube-proxy is seen to have taken the connection. */
static bool is_control_traffic(struct daemon *daemon, const struct packet *packet) {
	struct connection connection;
	if (packet->tuple.protocol != IPPROTO_TCP || !is_lifeline(daemon, &packet->tuple))
		return false;
	if (packet_is_clean_syn(packet))
		return !packet->payload_length && !packet->odd_options;
	return conntrack_get(&daemon->conntrack, &packet->tuple, &connection) == 0 &&
	       !address_equal(&connection.reply.source, &packet->tuple.destination);
}

enum lookup { LOOKUP_OTHER, LOOKUP_LIFELINE, LOOKUP_WITH_SEARCH_DOMAIN };

static enum lookup lookup_in(struct daemon *daemon, const struct packet *packet, union facts *facts) {
	const struct config *config = daemon->config;
	const struct dns_question *question = &facts->query.question;
	enum lookup lookup = LOOKUP_OTHER;
	if (packet->tuple.protocol != IPPROTO_UDP || packet->tuple.destination_port != DNS_PORT ||
	    !address_among(&packet->tuple.destination, config->resolvers, config->resolver_count) ||
	    !facts_read(&daemon->world, NULL, PARSE_QUERY, packet->payload, facts) ||
	    !facts->query.readable || !question->is_host)
		return LOOKUP_OTHER;
	JSON_EACH(lifeline, cluster_fact(daemon, "cluster.lifelines")) {
		const char *text = json_is_string(lifeline) ? json_string_value(lifeline) : "";
		size_t length = strcspn(text, ":");
		if (!strstr(text, ".svc") || strncasecmp(question->name, text, length) != 0)
			continue;
		if (!question->name[length])
			return LOOKUP_LIFELINE;
		if (question->name[length] == '.')
			lookup = LOOKUP_WITH_SEARCH_DOMAIN;
	}
	return lookup;
}

static void answer_no_such_name(struct daemon *daemon, const struct arrival *arrival,
                                const struct query_facts *query) {
	uint8_t bytes[DNS_QUERY_SIZE];
	struct forged reply;
	size_t size = facts_refusal(query, DNS_NXDOMAIN, bytes);
	forge_udp_reply(&reply, &arrival->packet, (struct cursor){ bytes, size });
	if (reply.length)
		inject(&daemon->injector, &reply.to, reply.bytes, reply.length);
	queue_verdict(&daemon->judge_queue, arrival->id, QUEUE_DROP);
}

static bool make_wait(struct daemon *daemon, const struct arrival *arrival) {
	const struct packet *packet = &arrival->packet;
	__auto_type cluster = &daemon->cluster;
	size_t own = 0;
	if (packet->tuple.protocol != IPPROTO_UDP && !packet_is_clean_syn(packet))
		return false;
	EACH(other, &cluster->waiting[0], cluster->waiting_count)
		own += address_equal(&other->tuple.source, &packet->tuple.source);
	if (own >= WAITING_PER_SOURCE || cluster->waiting_count >= COUNT(cluster->waiting))
		return false;
	cluster->waiting[cluster->waiting_count++] =
		(struct waiting_packet){ arrival->id, packet->tuple, daemon->world.now_ms + WAIT_MS };
	return true;
}

/* A connection that passed before its supervisor was known has no mark and no flow. It gets both. */
static void adopt(struct daemon *daemon, struct sandbox *sandbox, const struct arrival *arrival) {
	const struct tuple *tuple = &arrival->packet.tuple;
	struct connection connection;
	if (!sandbox->config->lifelines || tuple->protocol != IPPROTO_TCP || arrival->packet.flags & TH_SYN ||
	    adoption_find(daemon, tuple) || sandbox->flow_count >= daemon->config->flows_per_sandbox)
		return;
	const struct route route = { sandbox, tuple, arrival->to_control_node, true };
	struct access access = access_by_any_name(&daemon->world, &route);
	if (!access.refusal && conntrack_get(&daemon->conntrack, tuple, &connection) == 0 &&
	    memcmp(&connection.tuple, tuple, sizeof *tuple) == 0 && !tracking_mark_of(daemon, &connection))
		tracking_review_flow(daemon, flow_new(&daemon->world, sandbox, tuple), access.host, 0);
}

bool new_pods_serve(struct daemon *daemon, const struct arrival *arrival) {
	const struct cluster_config *cluster = daemon->config->cluster;
	const struct address *source = &arrival->packet.tuple.source;
	if (!cluster || !arrival->well_formed || arrival->returning ||
	    strcmp(arrival->interface, cluster->bridge->interface.name) != 0)
		return false;
	struct sandbox *sandbox = sandbox_at(&daemon->world, source);
	if (sandbox && strcmp(sandbox->config->interface.name, arrival->interface) == 0)
		adopt(daemon, sandbox, arrival);
	/* An answer to a forged source would carry the pod's bytes there. */
	if (sandbox || daemon->config->audit ||
	    !machine_routes_through(&daemon->machine, arrival->interface, source))
		return false;

	union facts facts;
	enum lookup lookup = lookup_in(daemon, &arrival->packet, &facts);
	if (lookup == LOOKUP_WITH_SEARCH_DOMAIN)
		answer_no_such_name(daemon, arrival, &facts.query);
	else if (lookup == LOOKUP_LIFELINE || is_control_traffic(daemon, &arrival->packet))
		queue_verdict_with(&daemon->judge_queue, arrival->id, QUEUE_ACCEPT, QUEUE_GRANTED);
	else
		return make_wait(daemon, arrival);
	return true;
}

static bool is_known(const struct daemon *daemon, const struct address *source) {
	const struct cluster_config *cluster = daemon->config->cluster;
	return !cluster || sandbox_at(&daemon->world, source) ||
	       address_among(source, cluster->bridge->exempt, cluster->bridge->exempt_count);
}

static void give_up(struct daemon *daemon, const struct waiting_packet *packet) {
	announce(&daemon->world,
	         &(struct event){ .kind = EVENT_FLOW,
	                          .interface = daemon->config->cluster->bridge->interface.name,
	                          .tuple = &packet->tuple,
	                          .refusal = REASON_SOURCE_UNKNOWN });
	queue_verdict(&daemon->judge_queue, packet->id, QUEUE_DROP);
}

void new_pods_tend(struct daemon *daemon) {
	__auto_type cluster = &daemon->cluster;
	size_t kept = 0;
	if (daemon->world.now_ms < cluster->next_look_ms)
		return;
	cluster->next_look_ms = daemon->world.now_ms + LOOK_EVERY_MS;
	EACH(packet, &cluster->waiting[0], cluster->waiting_count) {
		if (is_known(daemon, &packet->tuple.source))
			queue_verdict(&daemon->judge_queue, packet->id, QUEUE_REPEAT);
		else if (daemon->world.now_ms >= packet->until_ms)
			give_up(daemon, packet);
		else
			cluster->waiting[kept++] = *packet;
	}
	cluster->waiting_count = kept;
}
