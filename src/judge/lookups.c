/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/lookups.h"

#include "judge/bindings.h"
#include "policy/cluster.h"

#define SEARCH_LABELS 2 /* before the cluster's domain, as in NAMESPACE.svc.cluster.local */

static const char *const srv_prefixes[] = {
	"_amqp._tcp.",
	"_amqps._tcp.",
	"_couchbase._tcp.",
	"_couchbases._tcp.",
	"_etcd-client._tcp.",
	"_grpc._tcp.",
	"_etcd-client-ssl._tcp.",
	"_grpclb._tcp.",
	"_http._tcp.",
	"_https._tcp.",
	"_imap._tcp.",
	"_imaps._tcp.",
	"_kerberos._tcp.",
	"_kerberos._udp.",
	"_ldap._tcp.",
	"_ldaps._tcp.",
	"_mongodb._tcp.",
	"_mysql._tcp.",
	"_mysqlx._tcp.",
	"_nats._tcp.",
	"_postgresql._tcp.",
	"_redis._tcp.",
	"_sip._tcp.",
	"_sips._tcp.",
	"_ssh._tcp.",
	"_submission._tcp.",
	"_submissions._tcp.",
	"_xmpp-client._tcp.",
	"_xmpps-client._tcp.",
};

static const char *after(const char *name, const char *prefix) {
	return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : NULL;
}

static bool is_under(const char *name, const char *domain) {
	size_t length = strlen(name), suffix = strlen(domain);
	return length > suffix + 1 && name[length - suffix - 1] == '.' &&
	       strcmp(name + length - suffix, domain) == 0;
}

/* The host that a question about a service is for, or NULL. `port` is set if the question names one. */
static const char *served_host(const struct dns_question *question, uint16_t *port) {
	const char *name = question->name, *host = NULL;
	if (question->type == DNS_TYPE_SRV)
		EACH(prefix, srv_prefixes, COUNT(srv_prefixes))
			host = host ? host : after(name, *prefix);
	if (question->type == DNS_TYPE_TXT)
		host = after(name, "_grpc_config.");
	if (question->type == DNS_TYPE_HTTPS && *name == '_') {
		char prefix[sizeof "_65535._https."];
		*port = (uint16_t)strtoul(name + 1, NULL, 10);
		snprintf(prefix, sizeof prefix, "_%u._https.", *port);
		host = *port ? after(name, prefix) : NULL;
	}
	return host;
}

struct payer_search {
	const struct state *state;
	const struct sandbox *sandbox;
	uint16_t port; /* 0 for any */
	struct access access;
};

static void consider(const char *name, void *context) {
	struct payer_search *search = context;
	if (!search->access.refusal ||
	    (search->port ? access_port(search->state, search->sandbox, name, search->port)
	                  : access_lookup(search->state, search->sandbox, name)))
		return;
	search->access.refusal = REASON_NONE;
	text_copy(search->access.host, sizeof search->access.host, name);
}

/* The name itself, or else one that leads to it. */
static struct access payer_for(const struct state *state, const struct sandbox *sandbox, const char *name,
                               uint16_t port) {
	struct payer_search search = { state, sandbox, port, { access_lookup(state, sandbox, name), "" } };
	if (search.access.refusal == REASON_HOST_DENIED)
		return search.access;
	search.access.refusal = REASON_HOST_NOT_ALLOWED;
	consider(name, &search);
	if (search.access.refusal)
		bindings_visit_place(state, sandbox, place_of_target(name).text, consider, &search);
	return search.access;
}

static struct access payer_for_parent(const struct state *state, const struct sandbox *sandbox,
                                      const char *parent) {
	const struct policy *policy = sandbox->config->policy;
	struct payer_search search = { state, sandbox, 0, { REASON_HOST_NOT_ALLOWED, "" } };
	struct address literal;
	bindings_visit_place(state, sandbox, place_of_parent(parent).text, consider, &search);
	for (size_t i = 0; search.access.refusal && i < policy->endpoint_count; i++) {
		const char *host = *policy->endpoints[i].host ? policy->endpoints[i].host : "*";
		if ((!*parent || is_under(host, parent)) && !address_parse(host, &literal))
			consider(host, &search);
	}
	return search.access;
}

static bool is_about_a_zone(const struct dns_question *question) {
	uint16_t type = question->type;
	return (question->is_host || !*question->name) && (type == DNS_TYPE_DS || type == DNS_TYPE_DNSKEY ||
	                                                   type == DNS_TYPE_SOA || type == DNS_TYPE_NS);
}

struct access lookup_access(const struct state *state, const struct sandbox *sandbox,
                            const struct dns_question *question) {
	struct access access = { REASON_HOST_NOT_ALLOWED, "" };
	uint16_t port = 0;
	if (question->is_host)
		access = payer_for(state, sandbox, question->name, 0);
	if (access.refusal != REASON_HOST_NOT_ALLOWED)
		return access;
	if (is_about_a_zone(question))
		return payer_for_parent(state, sandbox, question->name);
	const char *host = question->is_host ? served_host(question, &port) : NULL;
	return host ? payer_for(state, sandbox, host, port) : access;
}

bool lookup_is_lifeline(const struct sandbox *sandbox, const char *name) {
	return sandbox->config->lifelines && policy_lists(sandbox->config->lifelines, name);
}

static bool extends_listed_name(const struct state *state, const struct sandbox *sandbox, const char *name,
                                const char *domain) {
	char stem[HOST_SIZE];
	if (!is_under(name, domain))
		return false;
	text_copy(stem, strlen(name) - strlen(domain), name);
	for (int labels = 0; access_lookup(state, sandbox, stem) && !lookup_is_lifeline(sandbox, stem);
	     labels++) {
		char *dot = strrchr(stem, '.');
		if (!dot || labels == SEARCH_LABELS)
			return false;
		*dot = '\0';
	}
	return true;
}

bool lookup_is_search_attempt(const struct state *state, const struct sandbox *sandbox,
                              const struct dns_question *question) {
	const struct cluster_config *cluster = state->config->cluster;
	if (cluster && sandbox->config->lifelines && question->is_host)
		for (char **domain = cluster->search_domains; *domain; domain++)
			if (extends_listed_name(state, sandbox, question->name, *domain))
				return true;
	return false;
}

static uint64_t expiry(const struct state *state, uint32_t ttl) {
	return state->now_ms + MIN(ttl * SECOND_MS, BINDING_TTL_MAX_MS) + BINDING_GRACE_MS;
}

/*
 * No budget covers a lifeline, so the parser's word is not enough for one. A Service's name may lead only
 * into the cluster, and a lifeline is bound only to the addresses in its own answer.
 */
static void bind_lifeline(struct state *state, struct sandbox *sandbox, const struct dns_answer *answer) {
	const struct cluster_config *cluster = state->config->cluster;
	const char *name = answer->question.name;
	EACH(record, &answer->records[0], answer->count) {
		const struct address *address = &record->address;
		if (!cluster || !is_service_name(name) || range_holds(&cluster->service_network, address) ||
		    policy_spells_out(sandbox->config->lifelines, address_text(address).text) ||
		    address_among(address, cluster->bridge->exempt, cluster->bridge->exempt_count))
			binding_add(state, sandbox, name, place_of_address(address).text,
			            expiry(state, record->ttl));
	}
}

/* A name that reads as an address would pass for that address's entry in the policy. */
static void tie(struct state *state, struct sandbox *sandbox, const char *name, const char *place,
                uint32_t ttl) {
	struct address literal;
	if (!lookup_is_lifeline(sandbox, name) && !address_parse(name, &literal))
		binding_add(state, sandbox, name, place, expiry(state, ttl));
}

static void bind_parents(struct state *state, struct sandbox *sandbox, const char *asked, const char *name) {
	enum { ZONE_DEPTH_MAX = 8 };
	tie(state, sandbox, asked, place_of_parent("").text, 0);
	size_t depth = 0;
	for (size_t at = strlen(name); at > 0 && depth < ZONE_DEPTH_MAX; at--) {
		if (name[at] != '.')
			continue;
		tie(state, sandbox, asked, place_of_parent(name + at + 1).text, 0);
		depth++;
	}
}

/* For _SERVICE._PROTOCOL.HOST, the host. */
static const char *host_of(const char *name) {
	for (int labels = 0; labels < 2 && *name == '_' && strchr(name, '.'); labels++)
		name = strchr(name, '.') + 1;
	return name;
}

/*
 * A cache may go on from any name of a chain, or answer for one name with what it learned for another. So
 * each target is tied both to the name asked and to the alias before it.
 */
static void bind_targets(struct state *state, struct sandbox *sandbox, const struct dns_answer *answer) {
	const char *asked = answer->question.name, *host = host_of(asked), *alias = NULL;
	bool is_service = answer->question.type == DNS_TYPE_SRV || answer->question.type == DNS_TYPE_HTTPS;
	for (size_t i = 0; i < answer->target_count; i++) {
		const struct dns_target *target = &answer->targets[i];
		const struct binding_place place = place_of_target(target->name);
		/* A domain's mail or chat is often another company's, which its web port must not open. */
		if (target->port && !sandbox->config->audit &&
		    payer_for(state, sandbox, host, target->port).refusal &&
		    payer_for(state, sandbox, asked, target->port).refusal)
			continue;
		if (alias)
			tie(state, sandbox, alias, place.text, target->ttl);
		if (is_service)
			tie(state, sandbox, host, place.text, target->ttl);
		tie(state, sandbox, asked, place.text, target->ttl);
		if (i < answer->alias_count)
			alias = target->name;
		if (answer->dnssec_ok)
			bind_parents(state, sandbox, host, target->name);
	}
}

void lookup_bind(struct state *state, struct sandbox *sandbox, const struct dns_answer *answer) {
	const char *asked = answer->question.name;
	if (!answer->question.is_host)
		return;
	if (lookup_is_lifeline(sandbox, asked)) {
		bind_lifeline(state, sandbox, answer);
		return;
	}
	if (answer->dnssec_ok && !is_about_a_zone(&answer->question))
		bind_parents(state, sandbox, host_of(asked), asked);
	bind_targets(state, sandbox, answer);
	EACH(record, &answer->records[0], answer->count) {
		const struct binding_place place = place_of_address(&record->address);
		if (answer->alias_count)
			tie(state, sandbox, answer->targets[answer->alias_count - 1].name, place.text,
			    record->ttl);
		tie(state, sandbox, answer->question.type == DNS_TYPE_HTTPS ? host_of(asked) : asked,
		    place.text, record->ttl);
	}
}
