/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/grants.h"

#include "policy/address_class.h"

struct grant *grant_new(struct state *state, struct sandbox *sandbox, const struct grant *terms) {
	struct grant *grant = must_alloc(sizeof *grant);
	*grant = *terms;
	grant->sandbox = sandbox;
	grant->by = must_copy(terms->by);
	grant->reason = must_copy(terms->reason);
	TAILQ_INSERT_TAIL(&sandbox->grants, grant, of_sandbox);
	TAILQ_INSERT_TAIL(&state->grants, grant, of_state);
	state->grants_due_ms = MIN(state->grants_due_ms, grant->until_ms);
	return grant;
}

void grant_free(struct state *state, struct grant *grant) {
	TAILQ_REMOVE(&grant->sandbox->grants, grant, of_sandbox);
	TAILQ_REMOVE(&state->grants, grant, of_state);
	free(grant->by);
	free(grant->reason);
	free(grant);
}

void grants_clear(struct state *state, struct sandbox *sandbox) {
	TAILQ_EACH_SAFE(grant, &sandbox->grants, of_sandbox)
		grant_free(state, grant);
}

static bool is_for(const struct grant *grant, const char *host) {
	return strcmp(grant->host, host) == 0;
}

struct grant *grant_next_due(struct state *state) {
	struct grant *grant;
	uint64_t next_ms = UINT64_MAX;
	if (state->now_ms < state->grants_due_ms)
		return NULL;
	TAILQ_FOREACH(grant, &state->grants, of_state) {
		if (grant->short_of_bytes || grant->until_ms <= state->now_ms)
			return grant;
		next_ms = MIN(next_ms, grant->until_ms);
	}
	state->grants_due_ms = next_ms;
	return NULL;
}

/*
 * The sandbox chose the name, and may control where it leads. So a name never reaches the control node, and
 * reaches an internal address only on a port that the operator gave.
 */
bool grant_reaches(uint16_t port, const struct destination *to) {
	if (to->udp || port_is_control_plane(to->port) || (port && port != to->port))
		return false;
	if (!to->address)
		return true;
	enum address_class address_class = address_class_of(to->address);
	if (address_class == ADDRESS_CLASS_NEVER || (to->control_node && (to->host || !port)))
		return false;
	return address_class == ADDRESS_CLASS_PUBLIC || port || !to->host;
}

struct policy_answer grants_ask(const struct sandbox *sandbox, const struct destination *to) {
	struct policy_answer answer = { .refusal = REASON_HOST_NOT_ALLOWED };
	const struct grant *grant;
	if (TAILQ_EMPTY(&sandbox->grants) || sandbox_is_closed(sandbox->config))
		return answer;
	const struct words literal = to->host ? (struct words){ "" } : address_text(to->address);
	TAILQ_FOREACH(grant, &sandbox->grants, of_sandbox) {
		if (!grant->allows || !is_for(grant, to->host ? to->host : literal.text))
			continue;
		if (grant_reaches(grant->port, to))
			return (struct policy_answer){ .needs_name = to->host &&
				                                     (to->port == 80 || to->port == 443) };
		bool port_fits =
			grant_reaches(grant->port, &(struct destination){ .port = to->port, .udp = to->udp });
		if (port_fits)
			answer.refusal = to->control_node ? REASON_CONTROL_NODE : REASON_ADDRESS_NOT_ALLOWED;
		else if (answer.refusal == REASON_HOST_NOT_ALLOWED)
			answer.refusal = REASON_PORT_NOT_ALLOWED;
	}
	return answer;
}

bool grants_list(const struct sandbox *sandbox, const char *host) {
	const struct grant *grant;
	TAILQ_FOREACH(grant, &sandbox->grants, of_sandbox)
		if (grant->allows && is_for(grant, host))
			return !sandbox_is_closed(sandbox->config);
	return false;
}

static bool pays_for(const struct grant *grant, const char *host) {
	return grant->bytes && !grant->spent && is_for(grant, host);
}

struct grant *grant_paying(const struct sandbox *sandbox, const char *host) {
	struct grant *grant;
	TAILQ_FOREACH(grant, &sandbox->grants, of_sandbox)
		if (pays_for(grant, host))
			break;
	return grant;
}

struct grant *grant_for_request(const struct sandbox *sandbox, const char *host, uint64_t bytes) {
	struct grant *grant;
	TAILQ_FOREACH(grant, &sandbox->grants, of_sandbox)
		if (bytes && bytes <= less_or_zero(grant->bytes, grant->used_by_requests) &&
		    is_for(grant, host))
			break;
	return grant;
}

uint64_t grant_limit(const struct state *state, const struct grant *grant) {
	return granted_packet_limit(config_of(state, grant->sandbox), grant->sandbox->config, grant->bytes);
}

bool grant_lifts(const struct state *state, const struct meter *meter, const struct budget *budget,
                 enum limit limit, enum account account) {
	return meter->granted && limit_counts_bytes(limit) && account != ACCOUNT_OVERHEAD &&
	       !is_ceiling(config_of(state, meter->sandbox), budget);
}

/* After a crash, one reading may hold the end of one grant and the start of the next. */
void grants_charge(struct state *state, const struct meter *meter, enum account account, uint64_t bytes) {
	struct grant *grant;
	if (!meter->granted || meter->of_requests || account == ACCOUNT_OVERHEAD)
		return;
	TAILQ_FOREACH(grant, &meter->sandbox->grants, of_sandbox) {
		if (!bytes || !pays_for(grant, meter->host))
			continue;
		uint64_t part = MIN(bytes, less_or_zero(grant_limit(state, grant), grant->used));
		grant->used += part;
		bytes -= part;
		record_change(state, &meter->sandbox->record);
	}
}

void grant_falls_short(struct state *state, const struct meter *meter) {
	struct grant *grant = grant_paying(meter->sandbox, meter->host);
	if (!grant)
		return;
	grant->short_of_bytes = true;
	state->grants_due_ms = 0;
}

struct granted grants_for_bound(const struct sandbox *sandbox) {
	struct granted granted = { 0 };
	const struct grant *grant;
	TAILQ_FOREACH(grant, &sandbox->grants, of_sandbox)
		*APPEND(granted.items, granted.count) = (struct granted_host){ grant->host, grant->bytes };
	return granted;
}
