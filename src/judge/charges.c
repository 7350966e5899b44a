/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Pays for the packets that the judge itself lets out, which pass no lease. */
#include "judge/grants.h"
#include "judge/leases.h"
#include "judge/overruns.h"
#include "judge/packet_context.h"
#include "policy/deny.h"
#include "policy/proxies.h"

/* The largest that the ruleset passes unasked at the end of a handshake. */
static uint64_t ack_size(const struct tuple *tuple) {
	return tuple->source.family == AF_INET ? 52 : 72;
}

/* On success `meter` may be NULL, for a host with no budget. */
static bool afford(const struct packet_context *ctx, const char *host, struct cost cost, struct meter **meter,
                   enum reason *refusal) {
	*meter = NULL;
	if (ctx->route.lifeline)
		return true;
	if (!meter_for(ctx->state, ctx->route.sandbox, host, meter)) {
		*refusal = REASON_LIMIT_REACHED;
		return false;
	}
	if (!*meter)
		return true;
	cost.urgent = true;
	struct assessment assessment = leases_assess(ctx->state, *meter, cost);
	budget_act(ctx->state, *meter, host, &assessment);
	ctx->decision->await_disk = assessment.spend == SPEND_AWAIT_DISK;
	if (assessment.spend >= SPEND_THROTTLE)
		*refusal = REASON_BUDGET_EXCEEDED;
	return assessment.spend == SPEND_OK;
}

bool charge(const struct packet_context *ctx, const char *host, struct cost cost, enum reason *refusal) {
	const struct tuple *tuple = ctx->route.tuple;
	struct meter *meter;
	/* A proxy has no budget. Over TCP, the segments of its lookup are overhead already. */
	if (tuple->destination_port == DNS_PORT &&
	    is_proxy_name(config_of(ctx->state, ctx->route.sandbox), ctx->route.sandbox->config, host))
		return tuple->protocol == IPPROTO_TCP || charge_proxy(ctx, cost.bytes, refusal);
	if (!afford(ctx, host, cost, &meter, refusal))
		return false;
	/* A query in a stream is not a packet. The segments that carry it are counted as overhead too. */
	if (meter && ctx->route.tuple->protocol == IPPROTO_TCP)
		ledger_charge(ctx->state, meter, cost, ctx->state->now_ms);
	else if (meter)
		ctx->decision->tag = leases_charge(ctx->state, meter, cost);
	return true;
}

bool charge_overhead(const struct packet_context *ctx, const char *host, uint64_t bytes,
                     enum reason *refusal) {
	const struct tuple *tuple = ctx->route.tuple;
	struct state *state = ctx->state;
	uint64_t ack =
		ctx->packet->flags & TH_SYN && tuple->destination_port != DNS_PORT ? ack_size(tuple) : 0;
	struct meter *meter;
	if (!afford(ctx, host, (struct cost){ .bytes = bytes + ack, .account = ACCOUNT_OVERHEAD }, &meter,
	            refusal))
		return false;
	if (!meter)
		return true;
	ctx->decision->tag =
		leases_charge(state, meter, (struct cost){ .bytes = bytes, .account = ACCOUNT_OVERHEAD });
	ledger_charge(state, meter, (struct cost){ .bytes = ack, .account = ACCOUNT_OVERHEAD },
	              state->now_ms + HANDSHAKE_WITHIN_MS);
	return true;
}

/* It pays for overhead that is no host's, which keeps that inside the bound. NULL if there is none. */
static const char *first_host(const struct state *state, const struct sandbox *sandbox) {
	const struct policy *policy = sandbox->config->policy;
	EACH(endpoint, policy->endpoints, policy->endpoint_count) {
		const char *name = *endpoint->host ? endpoint->host : "*";
		if (!deny_covers(config_of(state, sandbox), sandbox->config, name))
			return name;
	}
	const struct grant *grant;
	TAILQ_FOREACH(grant, &sandbox->grants, of_sandbox)
		if (grants_list(sandbox, grant->host) &&
		    !deny_covers(config_of(state, sandbox), sandbox->config, grant->host))
			return grant->host;
	return NULL;
}

bool charge_resolver(const struct packet_context *given, uint64_t bytes) {
	const struct sandbox_config *config = given->route.sandbox->config;
	const char *host = first_host(given->state, given->route.sandbox);
	struct packet_context ctx = *given;
	enum reason refusal = host ? REASON_NONE : REASON_HOST_NOT_ALLOWED;
	ctx.route.lifeline = false;
	if (config->audit ||
	    (host ? charge_overhead(&ctx, host, bytes, &refusal) : config->lifelines != NULL))
		return true;
	if (refusal)
		refuse(&ctx, refusal, NULL);
	return false;
}

/* Every connection through a proxy draws on it, so it had better not be a host that has a small budget. */
static const char *payer_for_proxy(const struct state *state, const struct sandbox *sandbox) {
	enum { CANDIDATES = 64 };
	const struct policy *policy = sandbox->config->policy;
	EACH(endpoint, policy->endpoints, MIN(policy->endpoint_count, CANDIDATES))
		if (*endpoint->host &&
		    !has_own_budget(config_of(state, sandbox), sandbox->config, endpoint->host) &&
		    !deny_covers(config_of(state, sandbox), sandbox->config, endpoint->host))
			return endpoint->host;
	return first_host(state, sandbox);
}

bool charge_proxy(const struct packet_context *ctx, uint64_t bytes, enum reason *refusal) {
	const char *host = payer_for_proxy(ctx->state, ctx->route.sandbox);
	if (!host && !ctx->route.sandbox->config->audit)
		*refusal = REASON_HOST_NOT_ALLOWED;
	return host ? charge_overhead(ctx, host, bytes, refusal) : !*refusal;
}

bool judge_injection(struct state *state, struct sandbox *sandbox, const struct flow *flow, uint64_t bytes) {
	const struct cost cost = { .bytes = bytes, .account = ACCOUNT_OVERHEAD, .urgent = true };
	struct meter *meter = flow ? flow->meter : NULL;
	/* One that has left the configuration, or lost its last host, has no account, and sends no more. */
	if (!sandbox || !sandbox->config ||
	    (!meter && (!first_host(state, sandbox) ||
	                !meter_for(state, sandbox, first_host(state, sandbox), &meter))) ||
	    !meter)
		return true;
	if (leases_assess(state, meter, cost).spend > SPEND_AWAIT_DISK)
		return false;
	ledger_charge(state, meter, cost, state->now_ms);
	return true;
}
