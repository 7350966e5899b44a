/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/requests.h"
#include "judge/overruns.h"

#include "judge/containment.h"

#define UNSAVED_SHARE 256 /* less than one in so many of the bytes left can wait for a routine commit */

static struct sandbox *meet(struct world *world, const struct http_request *request) {
	if (!sandbox_named(world, request->sandbox_id) && HASH_COUNT(world->sandboxes) >= REQUEST_SANDBOXES)
		return NULL;
	struct sandbox *sandbox = sandbox_get(world, request->sandbox_id);
	if (!sandbox->requests)
		sandbox->requests = must_alloc(sizeof *sandbox->requests);
	text_copy(sandbox->requests->alias, sizeof sandbox->requests->alias, request->alias);
	if (!sandbox->config && world->now_ms > sandbox->absent_since_ms + HOUR_MS) {
		sandbox->absent_since_ms = world->now_ms;
		record_change(world, &sandbox->record);
	}
	return sandbox;
}

static bool is_write(const char *method) {
	return strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0 && strcmp(method, "OPTIONS") != 0;
}

static struct asked digest(const struct http_request *request) {
	AUTO_FREE char *text = must_format("%s %s %zu", request->id, request->host, (size_t)request->bytes);
	struct asked asked = { hash_bytes(text, strlen(text)), 0 };
	if (request->budget)
		asked.budget = hash_bytes(request->budget->limits, sizeof request->budget->limits) ^
		               (unsigned)(request->budget->scope << 4 | request->budget->on_exceed);
	return asked;
}

/* The same id under the same budget is not the same request: a caller may number them all alike. */
static bool is_paid(const struct requests *requests, struct asked asked) {
	bool seen = false;
	EACH(earlier, requests->asked, MIN(requests->count, REQUESTS_REMEMBERED)) {
		if (earlier->request == asked.request && earlier->budget == asked.budget)
			return false;
		seen |= earlier->request == asked.request;
	}
	return seen;
}

/* Pools have a bit each, by which their hosts are known. Fails if none is left. */
static bool give_bit(struct world *world, struct meter *pool) {
	struct meter *other;
	uint64_t taken = UINT64_C(1) << 63; /* the store has no unsigned numbers */
	TAILQ_FOREACH(other, &pool->sandbox->meters, link)
		taken |= *other->host == '+' ? other->pools : 0;
	pool->pools = ~taken & (taken + 1);
	TAILQ_FOREACH(other, &pool->sandbox->meters, link)
		if (other != pool && other->pools & pool->pools) {
			other->pools &= ~pool->pools;
			record_change(world, &other->record);
		}
	return pool->pools;
}

/* A request does not say which entry it is for, so the hosts of a pool are known by their budget's limits. */
static struct meter *pool_for(struct world *world, struct sandbox *sandbox, const struct budget *budget) {
	char name[HOST_SIZE];
	size_t length = 0;
	EACH(limit, budget->limits, LIMIT_COUNT)
		length += (size_t)snprintf(name + length, sizeof name - length, "+%zu", (size_t)*limit);
	snprintf(name + length, sizeof name - length, "+%s", on_exceed_key(budget->on_exceed));
	struct meter *pool = meter_of_requests(world, sandbox, name);
	return pool && (pool->pools || give_bit(world, pool)) ? pool : NULL;
}

static uint64_t meter_weight(const struct world *world, const struct meter *meter) {
	uint64_t most = 0;
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		most = MAX(most, meter_sent(meter, limit, world->now_ms));
	return most;
}

static void take_over(struct world *world, struct meter *pool, const struct meter *from) {
	struct meter *member;
	history_merge(&pool->accounts[ACCOUNT_PAYLOAD].spent, &from->accounts[ACCOUNT_PAYLOAD].spent);
	record_change(world, &pool->record);
	TAILQ_FOREACH(member, &pool->sandbox->meters, link)
		if (member == from
		            ? *member->host != '+'
		            : *from->host == '+' && *member->host != '+' && member->pools & from->pools) {
			member->pools |= pool->pools;
			record_change(world, &member->record);
		}
}

/*
 * A host that has sent before, and meets a pool for the first time, shows that its policy was edited. The
 * pool then starts from what the host's old pools had spent, or else from what the host had.
 */
static void join(struct world *world, const struct http_request *request, struct meter *meter,
                 struct meter *pool, bool paid) {
	const struct meter *old, *fullest = meter;
	if (meter->pools & pool->pools)
		return;
	TAILQ_FOREACH(old, &meter->sandbox->meters, link)
		if (*old->host == '+' && old->pools & meter->pools &&
		    (fullest == meter || meter_weight(world, old) > meter_weight(world, fullest)))
			fullest = old;
	/* Unless all that it has sent is this very request, under another entry. */
	if (!paid || meter_weight(world, meter) > MAX(request->bytes, 1))
		take_over(world, pool, fullest);
	meter->pools |= pool->pools;
	record_change(world, &meter->record);
}

/* The long limits that no budget of this request has. */
static unsigned unlisted_limits(const struct world *world, const struct meter *meter,
                                const struct budget *given) {
	unsigned unlisted = 0;
	for (enum limit limit = LIMIT_BYTES_PER_DAY; limit <= LIMIT_BYTES_TOTAL; limit++) {
		bool listed = given && given->limits[limit];
		EACH_BIT(index, meter->budgets)
			listed |= meter_budget(world, meter, index)->limits[limit] != 0;
		unlisted |= (unsigned)!listed << limit;
	}
	return unlisted;
}

static void rule(struct world *world, const struct http_request *request, struct meter *meter,
                 struct meter *pool, struct request_ruling *ruling) {
	struct requests *requests = meter->sandbox->requests;
	const struct cost cost = { .bytes = request->bytes,
		                   .requests = 1,
		                   .writes = is_write(request->method),
		                   .unlisted = unlisted_limits(world, meter, request->budget) };
	struct asked asked = digest(request);
	bool paid = *request->id && is_paid(requests, asked);
	if (pool != meter)
		join(world, request, meter, pool, paid);
	struct assessment assessment = ledger_assess(world, meter, paid ? (struct cost){ 0 } : cost);
	if (request->budget)
		ledger_assess_alone(world, pool, request->budget, cost, paid && pool == meter, &assessment);
	ruling->await_disk = assessment.spend == SPEND_AWAIT_DISK;
	if (ruling->await_disk)
		return;
	budget_act(world, meter, request->host, &assessment);
	ruling->allow = assessment.spend == SPEND_OK;
	ruling->finding = !ruling->allow || assessment.finding.budget;
	ruling->reason = ruling->finding ? REASON_BUDGET_EXCEEDED : REASON_NONE;
	if (!ruling->allow)
		return;
	requests->asked[requests->count++ % REQUESTS_REMEMBERED] = asked;
	if (!paid)
		ledger_charge(world, meter, cost, world->now_ms);
	if (pool != meter)
		ledger_charge(world, pool, cost, world->now_ms);
	ruling->save_soon = assessment.unsaved + request->bytes > assessment.room / UNSAVED_SHARE;
	/* The request that reaches 80% may be the last for a while. */
	const struct cost next = { .bytes = 1, .requests = 1, .writes = 1 };
	struct assessment after = ledger_assess(world, meter, next);
	if (request->budget)
		ledger_assess_alone(world, pool, request->budget, next, false, &after);
	budget_act(world, meter, request->host, &(struct assessment){ .warning = after.warning });
}

struct request_ruling judge_request(struct world *world, const struct http_request *request) {
	struct sandbox *sandbox = meet(world, request);
	struct request_ruling ruling = { .sandbox = sandbox, .reason = REASON_LIMIT_REACHED };
	if (!sandbox)
		return ruling;
	bool fits = strlen(request->host) < HOST_SIZE && *request->host != '+';
	struct meter *meter = fits ? meter_of_requests(world, sandbox, request->host) : NULL, *pool = meter;
	if (request->budget && request->budget->scope == SCOPE_SANDBOX)
		pool = pool_for(world, sandbox, request->budget);
	if (containment_refusal(sandbox))
		ruling.reason = containment_refusal(sandbox);
	else if (meter && pool)
		rule(world, request, meter, pool, &ruling);
	if (!ruling.allow && !ruling.await_disk) {
		world->refusals[ruling.reason]++;
		sandbox->refusals[ruling.reason]++;
	}
	ruling.window_bytes = meter ? meter_sent(meter, LIMIT_BYTES_PER_MINUTE, world->now_ms) : 0;
	return ruling;
}
