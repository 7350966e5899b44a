/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/requests.h"
#include "judge/overruns.h"

#include "judge/activity.h"
#include "judge/aliases.h"
#include "judge/containment.h"
#include "judge/grants.h"
#include "policy/deny.h"

#define UNSAVED_SHARE 256 /* less than one in so many of the bytes left can wait for a routine commit */

static struct sandbox *meet(struct state *state, const struct http_request *request) {
	if (!sandbox_named(state, request->sandbox_id) && HASH_COUNT(state->sandboxes) >= REQUEST_SANDBOXES)
		return NULL;
	struct sandbox *sandbox = sandbox_get(state, request->sandbox_id);
	if (!sandbox->requests)
		sandbox->requests = must_alloc(sizeof *sandbox->requests);
	text_copy(sandbox->requests->alias, sizeof sandbox->requests->alias, request->alias);
	alias_review(state, sandbox);
	if (!sandbox->config && state->now_ms > sandbox->absent_since_ms + HOUR_MS) {
		sandbox->absent_since_ms = state->now_ms;
		record_change(state, &sandbox->record);
	}
	return sandbox;
}

static bool is_write(const char *method) {
	return strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0 && strcmp(method, "OPTIONS") != 0;
}

static struct asked digest(const struct http_request *request) {
	AUTO_FREE char *text = must_format("%s %s %zu", request->id, request->host, (size_t)request->bytes);
	struct asked asked = { hash_bytes(text, strlen(text)), 0, false };
	if (request->budget)
		asked.budget = hash_bytes(request->budget->limits, sizeof request->budget->limits) ^
		               (unsigned)(request->budget->scope << 4 | request->budget->on_exceed);
	return asked;
}

/* The same id under the same budget is not the same request: a caller may number them all alike. */
static bool is_paid(const struct requests *requests, struct asked asked, bool *granted) {
	bool seen = false;
	EACH(earlier, requests->asked, MIN(requests->count, REQUESTS_REMEMBERED)) {
		if (earlier->request == asked.request && earlier->budget == asked.budget)
			return false;
		seen |= earlier->request == asked.request;
		*granted |= earlier->request == asked.request && earlier->granted;
	}
	return seen;
}

/* Pools have a bit each, by which their hosts are known. Fails if none is left. */
static bool give_bit(struct state *state, struct meter *pool) {
	struct meter *other;
	uint64_t taken = UINT64_C(1) << 63; /* the store has no unsigned numbers */
	TAILQ_FOREACH(other, &pool->sandbox->meters, link)
		taken |= *other->host == '+' ? other->pools : 0;
	pool->pools = ~taken & (taken + 1);
	TAILQ_FOREACH(other, &pool->sandbox->meters, link)
		if (other != pool && other->pools & pool->pools) {
			other->pools &= ~pool->pools;
			record_change(state, &other->record);
		}
	return pool->pools;
}

/* A request does not say which entry it is for, so the hosts of a pool are known by their budget's limits. */
static struct meter *pool_for(struct state *state, struct sandbox *sandbox, const struct budget *budget) {
	char name[HOST_SIZE];
	size_t length = 0;
	EACH(limit, budget->limits, LIMIT_COUNT)
		length += (size_t)snprintf(name + length, sizeof name - length, "+%zu", (size_t)*limit);
	snprintf(name + length, sizeof name - length, "+%s", on_exceed_key(budget->on_exceed));
	struct meter *pool = meter_of_requests(state, sandbox, name);
	return pool && (pool->pools || give_bit(state, pool)) ? pool : NULL;
}

static uint64_t meter_weight(const struct state *state, const struct meter *meter) {
	uint64_t most = 0;
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		most = MAX(most, meter_sent(meter, limit, state->now_ms));
	return most;
}

static void take_over(struct state *state, struct meter *pool, const struct meter *from) {
	struct meter *member;
	history_merge(&pool->accounts[ACCOUNT_PAYLOAD].spent, &from->accounts[ACCOUNT_PAYLOAD].spent);
	record_change(state, &pool->record);
	TAILQ_FOREACH(member, &pool->sandbox->meters, link)
		if (member == from
		            ? *member->host != '+'
		            : *from->host == '+' && *member->host != '+' && member->pools & from->pools) {
			member->pools |= pool->pools;
			record_change(state, &member->record);
		}
}

/*
 * A host that has sent before, and meets a pool for the first time, shows that its policy was edited. The
 * pool then starts from what the host's old pools had spent, or else from what the host had.
 */
static void join(struct state *state, const struct http_request *request, struct meter *meter,
                 struct meter *pool, bool paid) {
	const struct meter *old, *fullest = meter;
	if (meter->pools & pool->pools)
		return;
	TAILQ_FOREACH(old, &meter->sandbox->meters, link)
		if (*old->host == '+' && old->pools & meter->pools &&
		    (fullest == meter || meter_weight(state, old) > meter_weight(state, fullest)))
			fullest = old;
	/* Unless all that it has sent is this very request, under another entry. */
	if (!paid || meter_weight(state, meter) > MAX(request->bytes, 1))
		take_over(state, pool, fullest);
	meter->pools |= pool->pools;
	record_change(state, &meter->record);
}

/* The long limits that no budget of this request has. */
static unsigned unlisted_limits(const struct state *state, const struct meter *meter,
                                const struct budget *given) {
	unsigned unlisted = 0;
	for (enum limit limit = LIMIT_BYTES_PER_DAY; limit <= LIMIT_BYTES_TOTAL; limit++) {
		bool listed = given && given->limits[limit];
		EACH_BIT(index, meter->budgets)
			listed |= meter_budget(state, meter, index)->limits[limit] != 0;
		unlisted |= (unsigned)!listed << limit;
	}
	return unlisted;
}

/* Only the ceilings count a body that a grant pays for. NULL if none has room for it. */
static struct meter *granted_meter(struct state *state, struct sandbox *sandbox,
                                   const struct http_request *request) {
	return grant_for_request(sandbox, request->host, request->bytes)
	               ? meter_of_granted_requests(state, sandbox, request->host)
	               : NULL;
}

static void charge_grant(struct state *state, struct meter *granted, uint64_t bytes) {
	ledger_charge(state, granted,
	              (struct cost){ .bytes = bytes, .unlisted = unlisted_limits(state, granted, NULL) },
	              state->now_ms);
	grant_for_request(granted->sandbox, granted->host, bytes)->used_by_requests += bytes;
	record_change(state, &granted->sandbox->record);
}

static void rule(struct state *state, const struct http_request *request, struct meter *meter,
                 struct meter *pool, struct request_decision *decision) {
	struct requests *requests = meter->sandbox->requests;
	struct asked asked = digest(request);
	bool was_granted = false, paid = *request->id && is_paid(requests, asked, &was_granted);
	struct meter *granted = paid ? NULL : granted_meter(state, meter->sandbox, request);
	asked.granted = granted || (paid && was_granted);
	const struct cost cost = { .bytes = asked.granted ? 0 : request->bytes,
		                   .requests = 1,
		                   .writes = is_write(request->method),
		                   .unlisted = unlisted_limits(state, meter, request->budget) };
	if (pool != meter)
		join(state, request, meter, pool, paid);
	struct assessment assessment = ledger_assess(state, meter, paid ? (struct cost){ 0 } : cost);
	if (request->budget)
		ledger_assess_alone(state, pool, request->budget, cost, paid && pool == meter, &assessment);
	EACH_BIT(index, granted ? granted->budgets : 0)
		ledger_assess_alone(state, granted, meter_budget(state, granted, index),
		                    (struct cost){ .bytes = request->bytes }, false, &assessment);
	decision->await_disk = assessment.spend == SPEND_AWAIT_DISK;
	if (decision->await_disk)
		return;
	budget_act(state, meter, request->host, &assessment);
	decision->allow = assessment.spend == SPEND_OK;
	decision->finding = !decision->allow || assessment.finding.budget;
	decision->reason = decision->finding ? REASON_BUDGET_EXCEEDED : REASON_NONE;
	if (!decision->allow)
		return;
	requests->asked[requests->count++ % REQUESTS_REMEMBERED] = asked;
	if (!paid)
		ledger_charge(state, meter, cost, state->now_ms);
	if (!paid && !meter->sandbox->config) /* otherwise its packets are in the history */
		activity_count(state, meter->sandbox, request->host,
		               (struct counts){ .bytes_out = request->bytes }, state->now_ms);
	if (pool != meter)
		ledger_charge(state, pool, cost, state->now_ms);
	if (granted)
		charge_grant(state, granted, request->bytes);
	decision->save_soon =
		granted || assessment.unsaved + request->bytes > assessment.room / UNSAVED_SHARE;
	/* The request that reaches 80% may be the last for a while. */
	const struct cost next = { .bytes = 1, .requests = 1, .writes = 1 };
	struct assessment after = ledger_assess(state, meter, next);
	if (request->budget)
		ledger_assess_alone(state, pool, request->budget, next, false, &after);
	budget_act(state, meter, request->host, &(struct assessment){ .warning = after.warning });
}

struct request_decision judge_request(struct state *state, const struct http_request *request) {
	struct sandbox *sandbox = meet(state, request);
	struct request_decision decision = { .sandbox = sandbox, .reason = REASON_LIMIT_REACHED };
	if (!sandbox)
		return decision;
	bool audit = sandbox->config ? sandbox->config->audit : state->config->audit;
	bool denied = !audit && denied_by(config_of(state, sandbox), sandbox->config, request->host, NULL,
	                                  request->port);
	bool fits = !denied && strlen(request->host) < HOST_SIZE && *request->host != '+';
	struct meter *meter = fits ? meter_of_requests(state, sandbox, request->host) : NULL, *pool = meter;
	if (request->budget && request->budget->scope == SCOPE_SANDBOX)
		pool = pool_for(state, sandbox, request->budget);
	if (containment_refusal(sandbox))
		decision.reason = containment_refusal(sandbox);
	else if (denied)
		decision.reason = REASON_HOST_DENIED;
	else if (meter && pool)
		rule(state, request, meter, pool, &decision);
	if (!decision.allow && !decision.await_disk) {
		state->refusals[decision.reason]++;
		sandbox->refusals[decision.reason]++;
		activity_count(state, sandbox, request->host, (struct counts){ .refusals = 1 },
		               state->now_ms);
	}
	decision.window_bytes = meter ? meter_sent(meter, LIMIT_BYTES_PER_MINUTE, state->now_ms) : 0;
	return decision;
}
