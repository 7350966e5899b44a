/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Pays for the packets that the judge itself lets out, which pass no lease. */
#include "judge/hearing.h"
#include "judge/leases.h"
#include "judge/overruns.h"

/* The largest that the ruleset passes unasked at the end of a handshake. */
static uint64_t ack_size(const struct tuple *tuple) {
	return tuple->source.family == AF_INET ? 52 : 72;
}

/* On success `meter` may be NULL, for a host with no budget. */
static bool afford(const struct hearing *hearing, const char *host, struct cost cost, struct meter **meter,
                   enum reason *refusal) {
	*meter = NULL;
	if (hearing->route.lifeline)
		return true;
	if (!meter_for(hearing->world, hearing->route.sandbox, host, meter)) {
		*refusal = REASON_LIMIT_REACHED;
		return false;
	}
	if (!*meter)
		return true;
	cost.urgent = true;
	struct assessment assessment = leases_assess(hearing->world, *meter, cost);
	budget_act(hearing->world, *meter, host, &assessment);
	hearing->ruling->await_disk = assessment.spend == SPEND_AWAIT_DISK;
	if (assessment.spend >= SPEND_THROTTLE)
		*refusal = REASON_BUDGET_EXCEEDED;
	return assessment.spend == SPEND_OK;
}

bool charge(const struct hearing *hearing, const char *host, struct cost cost, enum reason *refusal) {
	struct meter *meter;
	if (!afford(hearing, host, cost, &meter, refusal))
		return false;
	/* A query in a stream is not a packet. The segments that carry it are counted as overhead too. */
	if (meter && hearing->route.tuple->protocol == IPPROTO_TCP)
		ledger_charge(hearing->world, meter, cost, hearing->world->now_ms);
	else if (meter)
		hearing->ruling->tag = leases_charge(hearing->world, meter, cost);
	return true;
}

bool charge_overhead(const struct hearing *hearing, const char *host, uint64_t bytes, enum reason *refusal) {
	const struct tuple *tuple = hearing->route.tuple;
	struct world *world = hearing->world;
	uint64_t ack =
		hearing->packet->flags & TH_SYN && tuple->destination_port != DNS_PORT ? ack_size(tuple) : 0;
	struct meter *meter;
	if (!afford(hearing, host, (struct cost){ .bytes = bytes + ack, .account = ACCOUNT_OVERHEAD }, &meter,
	            refusal))
		return false;
	if (!meter)
		return true;
	hearing->ruling->tag =
		leases_charge(world, meter, (struct cost){ .bytes = bytes, .account = ACCOUNT_OVERHEAD });
	ledger_charge(world, meter, (struct cost){ .bytes = ack, .account = ACCOUNT_OVERHEAD },
	              world->now_ms + HANDSHAKE_WITHIN_MS);
	return true;
}

/* It pays for overhead that is no host's, which keeps that inside the bound. NULL if there is none. */
static const char *first_host(const struct sandbox *sandbox) {
	const struct policy *policy = sandbox->config->policy;
	if (!policy->endpoint_count)
		return NULL;
	return *policy->endpoints->host ? policy->endpoints->host : "*";
}

bool charge_resolver(const struct hearing *given, uint64_t bytes) {
	const struct sandbox_config *config = given->route.sandbox->config;
	const char *host = first_host(given->route.sandbox);
	struct hearing hearing = *given;
	enum reason refusal = host ? REASON_NONE : REASON_HOST_NOT_ALLOWED;
	hearing.route.lifeline = false;
	if (config->audit ||
	    (host ? charge_overhead(&hearing, host, bytes, &refusal) : config->lifelines != NULL))
		return true;
	if (refusal)
		refuse(&hearing, refusal, NULL);
	return false;
}

bool judge_injection(struct world *world, struct sandbox *sandbox, const struct flow *flow, uint64_t bytes) {
	const struct cost cost = { .bytes = bytes, .account = ACCOUNT_OVERHEAD, .urgent = true };
	struct meter *meter = flow ? flow->meter : NULL;
	/* One that has left the configuration, or lost its last host, has no account, and sends no more. */
	if (!sandbox || !sandbox->config ||
	    (!meter && (!first_host(sandbox) || !meter_for(world, sandbox, first_host(sandbox), &meter))) ||
	    !meter)
		return true;
	if (leases_assess(world, meter, cost).spend > SPEND_AWAIT_DISK)
		return false;
	ledger_charge(world, meter, cost, world->now_ms);
	return true;
}
