/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/new_pods.h"

#include "judge/dns_reply.h"
#include "judge/facts.h"
#include "policy/cluster.h"
#include "policy/docker.h"

bool is_from_pod_bridge(const struct state *state, const struct arrival *arrival) {
	const struct cluster_config *cluster = state->config->cluster;
	return cluster && arrival->well_formed && !arrival->returning &&
	       strcmp(arrival->interface, cluster->bridge->interface.name) == 0;
}

bool may_be_new_container(const struct state *state, const struct arrival *arrival) {
	const struct packet *packet = &arrival->packet;
	return arrival->well_formed && !arrival->returning &&
	       docker_network_on(state->config, arrival->interface) &&
	       (packet->tuple.protocol == IPPROTO_UDP || packet->tuple.protocol == IPPROTO_TCP) &&
	       !sandbox_at(state, &packet->tuple.source);
}

static bool is_lifeline(const struct config *config, const struct tuple *tuple) {
	const struct cluster_config *cluster = config->cluster;
	AUTO_FREE char *text = must_format(tuple->destination.family == AF_INET ? "%s:%u" : "[%s]:%u",
	                                   address_text(&tuple->destination).text, tuple->destination_port);
	EACH(lifeline, cluster->services, cluster->service_count)
		if (strcmp(*lifeline, text) == 0)
			return true;
	/* Its workload's Service is as new as the pod. A range without the cluster's DNS is the wrong one. */
	if (tuple->destination_port == CLUSTER_CHANNEL_PORT &&
	    range_holds(&cluster->service_network, &tuple->destination))
		EACH(resolver, config->resolvers, config->resolver_count)
			if (range_holds(&cluster->service_network, resolver))
				return true;
	return false;
}

static enum pod_verdict judge_segment(const struct config *config, const struct packet *packet) {
	bool lifeline = is_lifeline(config, &packet->tuple);
	if (!packet_is_clean_syn(packet))
		return lifeline ? POD_PASS_IF_REDIRECTED : POD_UNKNOWN_SOURCE;
	return lifeline && !packet->payload_length && !packet->odd_options ? POD_PASS : POD_WAIT;
}

static enum pod_verdict judge_lookup(const struct cluster_config *cluster, const char *name) {
	enum pod_verdict verdict = POD_WAIT;
	EACH(lifeline, cluster->services, cluster->service_count) {
		size_t length = strcspn(*lifeline, ":");
		if (!is_service_name(*lifeline) || strncasecmp(name, *lifeline, length) != 0)
			continue;
		if (!name[length])
			return POD_PASS;
		if (name[length] == '.') /* with a search domain */
			verdict = POD_NO_SUCH_NAME;
	}
	return verdict;
}

enum pod_verdict judge_new_pod(struct state *state, const struct arrival *arrival, struct reply *reply) {
	const struct config *config = state->config;
	const struct packet *packet = &arrival->packet;
	union facts facts;
	if (packet->tuple.protocol != IPPROTO_UDP)
		return packet->tuple.protocol == IPPROTO_TCP ? judge_segment(config, packet)
		                                             : POD_UNKNOWN_SOURCE;
	if (packet->tuple.destination_port != DNS_PORT ||
	    !address_among(&packet->tuple.destination, config->resolvers, config->resolver_count) ||
	    !facts_read(state, NULL, PARSE_QUERY, packet->payload, &facts) || !facts.query.readable ||
	    !facts.query.question.is_host)
		return POD_WAIT;
	enum pod_verdict verdict = judge_lookup(config->cluster, facts.query.question.name);
	if (verdict == POD_NO_SUCH_NAME) {
		struct dns_reply answer;
		dns_reply_no_such_name(&answer, &facts.query);
		reply_udp(reply, packet, (struct cursor){ answer.bytes, answer.size });
	}
	return verdict;
}

bool is_classified(const struct state *state, const struct address *source) {
	const struct cluster_config *cluster = state->config->cluster;
	return sandbox_at(state, source) ||
	       (cluster && address_among(source, cluster->bridge->exempt, cluster->bridge->exempt_count));
}

struct access early_lifeline(struct state *state, struct sandbox *sandbox, const struct arrival *arrival) {
	const struct tuple *tuple = &arrival->packet.tuple;
	if (!sandbox->config->lifelines || strcmp(sandbox->config->interface.name, arrival->interface) != 0 ||
	    tuple->protocol != IPPROTO_TCP || arrival->packet.flags & TH_SYN || flow_find(state, tuple) ||
	    sandbox->flow_count >= state->config->flows_per_sandbox)
		return (struct access){ REASON_FLOW_UNKNOWN, "" };
	return access_by_any_name(state, &(struct route){ sandbox, tuple, arrival->to_control_node, true });
}
