/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The functions of grants.h that take leases back. The leases call the others. */
#include "judge/grants.h"
#include "judge/leases.h"

static void note_change(struct state *state, struct sandbox *sandbox) {
	meters_review(state, sandbox);
	record_change(state, &sandbox->record);
	sandbox->throttled_until_ms = 0;
	sandbox_retry(state, sandbox);
}

/* A grant of bytes opens no more than it must: nothing if the policy allows the host, or else a port that is
 * granted already. */
static void choose_what_it_allows(const struct sandbox *sandbox, struct grant *terms) {
	const struct policy *policy = sandbox->config ? sandbox->config->policy : NULL;
	const struct grant *other;
	terms->allows = policy;
	if (!policy || !terms->bytes)
		return;
	if (terms->port) {
		const struct destination to = { .host = terms->host, .port = terms->port };
		terms->allows = policy_ask(policy, &to).refusal != REASON_NONE;
		return;
	}
	terms->allows = !policy_lists(policy, terms->host);
	TAILQ_FOREACH(other, &sandbox->grants, of_sandbox)
		if (terms->allows && other->allows && strcmp(other->host, terms->host) == 0)
			terms->port = other->port;
}

struct grant *grant_add(struct state *state, struct sandbox *sandbox, struct grant terms) {
	struct grant *grant, *replaced = NULL;
	size_t count = 0;
	choose_what_it_allows(sandbox, &terms);
	TAILQ_FOREACH(grant, &sandbox->grants, of_sandbox) {
		count++;
		if (!terms.bytes && !grant->bytes && grant->port == terms.port &&
		    strcmp(grant->host, terms.host) == 0)
			replaced = grant;
	}
	if (replaced)
		grant_free(state, replaced);
	else if (count >= GRANTS_PER_SANDBOX)
		return NULL;
	leases_withdraw(state, &sandbox, 1);
	grant = grant_new(state, sandbox, &terms);
	note_change(state, sandbox);
	return grant;
}

void grant_end(struct state *state, struct grant *grant) {
	struct sandbox *sandbox = grant->sandbox;
	leases_withdraw(state, &sandbox, 1);
	grant_free(state, grant);
	note_change(state, sandbox);
}

void grant_spend(struct state *state, struct grant *grant) {
	leases_withdraw(state, &grant->sandbox, 1);
	grant->short_of_bytes = false;
	grant->spent = true;
	note_change(state, grant->sandbox);
}
