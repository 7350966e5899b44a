/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/pending.h"

#include "judge/grants.h"
#include "policy/address_class.h"
#include "policy/deny.h"
#include "policy/pattern.h"
#include "wire/packet.h"

enum { TYPE_A = 1, TYPE_AAAA = 28 };

bool host_is_grantable(const char *host) {
	char parsed[HOST_SIZE];
	return *host != '-' && !pattern_parse(host, PATTERN_NAME, parsed) && strcmp(parsed, host) == 0;
}

static void pending_free(struct sandbox *sandbox, struct pending *entry) {
	TAILQ_REMOVE(&sandbox->pending, entry, link);
	free(entry);
}

/* Entries stay in the order in which they came, so that a list of them holds still. */
static struct pending *entry_for(const struct state *state, struct sandbox *sandbox, const char *host) {
	struct pending *entry, *stalest = NULL;
	size_t count = 0;
	TAILQ_FOREACH(entry, &sandbox->pending, link) {
		if (strcmp(entry->host, host) == 0) {
			entry->last_ms = state->now_ms;
			return entry;
		}
		if (!stalest || entry->last_ms < stalest->last_ms)
			stalest = entry;
		count++;
	}
	if (count >= PENDING_PER_SANDBOX)
		pending_free(sandbox, stalest);
	entry = must_alloc(sizeof *entry + strlen(host) + 1);
	entry->first_ms = entry->last_ms = state->now_ms;
	text_copy(entry->host, strlen(host) + 1, host);
	TAILQ_INSERT_TAIL(&sandbox->pending, entry, link);
	return entry;
}

static void note_lookup(const struct state *state, const struct event *event) {
	if (event->refusal != REASON_HOST_NOT_ALLOWED || !event->host || !host_is_grantable(event->host) ||
	    (event->dns_type != TYPE_A && event->dns_type != TYPE_AAAA))
		return;
	struct pending *entry = entry_for(state, event->sandbox, event->host);
	entry->lookups++;
	if (!entry->port) {
		entry->reason = event->refusal;
		entry->bytes = 0;
	}
}

static void note_connection(const struct state *state, const struct event *event) {
	const struct tuple *tuple = event->tuple;
	const struct words literal = address_text(&tuple->destination);
	bool named = event->host && *event->host;
	const char *host = named ? event->host : literal.text;
	bool curable = event->refusal == REASON_HOST_NOT_ALLOWED ||
	               event->refusal == REASON_PORT_NOT_ALLOWED ||
	               event->refusal == REASON_ADDRESS_NOT_ALLOWED ||
	               (event->refusal == REASON_ADDRESS_NOT_RESOLVED && !named);
	if (!curable || tuple->protocol != IPPROTO_TCP || tuple->destination_port == DNS_PORT ||
	    !tuple->destination_port || port_is_control_plane(tuple->destination_port) ||
	    address_class_of(&tuple->destination) == ADDRESS_CLASS_NEVER || !host_is_grantable(host))
		return;
	struct pending *entry = entry_for(state, event->sandbox, host);
	entry->connections++;
	entry->reason = event->refusal;
	entry->address = tuple->destination;
	entry->port = tuple->destination_port;
	entry->bytes = 0;
}

void pending_note(const struct state *state, const struct event *event) {
	if (!event->refusal || event->audit || event->interface || !event->sandbox)
		return;
	if (event->kind == EVENT_DNS)
		note_lookup(state, event);
	else if (event->kind == EVENT_FLOW && event->tuple)
		note_connection(state, event);
}

void pending_note_overrun(const struct state *state, struct sandbox *sandbox, const char *host,
                          const struct overrun *overrun) {
	if (!limit_counts_bytes(overrun->limit) || is_ceiling(config_of(state, sandbox), overrun->budget) ||
	    !host_is_grantable(host))
		return;
	struct pending *entry = entry_for(state, sandbox, host);
	entry->connections++;
	entry->reason = REASON_BUDGET_EXCEEDED;
	entry->address = (struct address){ 0 };
	entry->port = 0;
	entry->bytes = overrun->value;
}

bool pending_holds(const struct state *state, const struct sandbox *sandbox, const struct pending *entry) {
	const struct sandbox_config *config = sandbox->config;
	const struct destination to = { .host = entry->host,
		                        .address = entry->address.family ? &entry->address : NULL,
		                        .port = entry->port };
	if (state->now_ms > entry->last_ms + PENDING_KEEP_MS ||
	    denied_by(config_of(state, sandbox), config, to.host, to.address, to.port))
		return false;
	if (entry->bytes)
		return config || sandbox->requests;
	if (!config)
		return false;
	if (!entry->port)
		return !policy_lists(config->policy, entry->host) && !grants_list(sandbox, entry->host);
	return policy_ask(config->policy, &to).refusal && grants_ask(sandbox, &to).refusal;
}

void pending_forget(const struct state *state, struct sandbox *sandbox, const char *host) {
	TAILQ_EACH_SAFE(entry, &sandbox->pending, link)
		if (host ? strcmp(entry->host, host) == 0 : !pending_holds(state, sandbox, entry))
			pending_free(sandbox, entry);
}

void pending_clear(struct sandbox *sandbox) {
	TAILQ_EACH_SAFE(entry, &sandbox->pending, link)
		pending_free(sandbox, entry);
}
