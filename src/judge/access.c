/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/access.h"

#include "base/name.h"
#include "judge/bindings.h"
#include "judge/grants.h"
#include "judge/ledger.h"
#include "policy/deny.h"
#include "policy/proxies.h"

static bool is_denied(const struct state *state, const struct route *route, const char *host) {
	return !route->lifeline && denied_by(config_of(state, route->sandbox), route->sandbox->config, host,
	                                     &route->tuple->destination, route->tuple->destination_port);
}

struct denied_name {
	const struct state *state;
	const struct route *route;
	const char *name;
};

static void note_if_denied(const char *name, void *context) {
	struct denied_name *found = context;
	if (!found->name && is_denied(found->state, found->route, name))
		found->name = name;
}

/* A stream that gives no name could be for any name of its address, so one denied name is enough. */
static const char *denied_name_of(const struct state *state, const struct route *route) {
	struct denied_name found = { state, route, NULL };
	if (config_of(state, route->sandbox)->deny || route->sandbox->config->deny)
		bindings_visit(state, route->sandbox, &route->tuple->destination, note_if_denied, &found);
	return found.name;
}

/* Under `egwd exec`, its address is egwd's own choice, so as in OpenShell `allowed_ips` does not apply. */
static bool is_for_caller(const struct state *state, const struct route *route, const char *host) {
	return host && address_equal(&route->tuple->destination, &state->config->caller) &&
	       (name_is_loopback(host) || strcmp(host, "127.0.0.1") == 0);
}

static struct policy_answer ask(const struct state *state, const struct route *route, const char *host) {
	const struct tuple *tuple = route->tuple;
	const struct sandbox_config *config = route->sandbox->config;
	bool caller = is_for_caller(state, route, host);
	if (is_denied(state, route, host))
		return (struct policy_answer){ .refusal = REASON_HOST_DENIED };
	const struct destination to = { .host = host,
		                        .address = caller ? NULL : &tuple->destination,
		                        .port = tuple->destination_port,
		                        .udp = tuple->protocol == IPPROTO_UDP,
		                        .control_node = route->to_control_node || caller };
	struct policy_answer answer = policy_ask(route->lifeline ? config->lifelines : config->policy, &to);
	if (!answer.refusal || route->lifeline)
		return answer;
	struct policy_answer granted = grants_ask(route->sandbox, &to);
	return granted.refusal && answer.refusal != REASON_HOST_NOT_ALLOWED ? answer : granted;
}

struct search {
	const struct state *state;
	const struct route *route;
	bool nameless, prefer_metered;
	const char *best, *missed;
	enum reason miss;
	size_t allowed, metered;
	bool settled;
};

static void consider(const char *name, void *context) {
	struct search *search = context;
	struct policy_answer answer = ask(search->state, search->route, name);
	if (!answer.refusal && answer.needs_name && search->nameless)
		answer.refusal = REASON_NAME_MISSING;
	if (answer.refusal) {
		if (!search->missed || answer.refusal == REASON_NAME_MISSING) {
			search->missed = name;
			search->miss = answer.refusal;
		}
		return;
	}
	bool metered = has_own_budget(config_of(search->state, search->route->sandbox),
	                              search->route->sandbox->config, name);
	search->allowed++;
	search->metered += metered;
	if (!search->best || (!search->settled && metered == search->prefer_metered)) {
		search->best = name;
		search->settled = metered == search->prefer_metered;
	}
}

static struct access search_names(struct state *state, struct search *search) {
	const struct route *route = search->route;
	const struct address *address = &route->tuple->destination;
	struct access access = { REASON_NONE, "" };
	search->state = state;
	bindings_visit(state, route->sandbox, address, consider, search);
	const char *denied = search->nameless ? denied_name_of(state, route) : NULL;
	if (denied) {
		access.refusal = REASON_HOST_DENIED;
		text_copy(access.host, sizeof access.host, denied);
	} else if (search->best) {
		text_copy(access.host, sizeof access.host, search->best);
		if (search->nameless)
			binding_use(state, route->sandbox, access.host, address);
	} else if (!ask(state, route, NULL).refusal) {
		text_copy(access.host, sizeof access.host, address_text(address).text);
	} else if (search->missed) {
		access.refusal = search->miss;
		text_copy(access.host, sizeof access.host, search->missed);
	} else if (is_denied(state, route, NULL)) {
		access.refusal = REASON_HOST_DENIED;
	} else if (route->to_control_node) {
		access.refusal = REASON_CONTROL_NODE;
	} else {
		access.refusal = REASON_ADDRESS_NOT_RESOLVED;
	}
	return access;
}

struct access access_by_any_name(struct state *state, const struct route *route) {
	return search_names(state, &(struct search){ .route = route });
}

struct access access_by_binding(struct state *state, const struct route *route) {
	return search_names(state,
	                    &(struct search){ .route = route, .nameless = true, .prefer_metered = true });
}

bool access_is_plain(struct state *state, const struct route *route) {
	struct search search = { .route = route };
	search_names(state, &search);
	return search.allowed <= 1 || !search.metered;
}

struct completion {
	const struct state *state;
	const struct route *route;
	const char *start, *name;
};

static void note_if_completion(const char *name, void *context) {
	struct completion *found = context;
	if (!found->name && name_completes(name, found->start) &&
	    !ask(found->state, found->route, name).refusal)
		found->name = name;
}

/*
 * A client gives the short name that its search list completed. The connection belongs to the full name, so
 * the short one's ports and budget do not reach an address that only the full one has.
 */
static bool complete(struct state *state, const struct route *route, char host[static HOST_SIZE]) {
	struct completion found = { state, route, host, NULL };
	bindings_visit(state, route->sandbox, &route->tuple->destination, note_if_completion, &found);
	if (!found.name)
		return false;
	text_copy(host, HOST_SIZE, found.name);
	return binding_use(state, route->sandbox, host, &route->tuple->destination);
}

struct access access_by_name(struct state *state, const struct route *route, const char *name) {
	const struct address *address = &route->tuple->destination;
	struct access access = { REASON_HOST_NOT_ALLOWED, "" };
	struct address literal;
	text_copy(access.host, sizeof access.host, name);
	if (is_for_caller(state, route, name))
		return access_by_binding(state, route);
	if (address_parse(name, &literal))
		return address_equal(&literal, address) ? access_by_binding(state, route) : access;
	access.refusal = ask(state, route, name).refusal;
	if (access.refusal || binding_use(state, route->sandbox, name, address) ||
	    complete(state, route, access.host))
		return access;
	if (ask(state, route, NULL).refusal) {
		access.refusal = REASON_ADDRESS_NOT_RESOLVED;
		return access;
	}
	/* The address is allowed under any name, but a made-up one must not be a way round a budget. */
	return has_own_budget(config_of(state, route->sandbox), route->sandbox->config, name)
	               ? access
	               : access_by_binding(state, route);
}

enum reason access_review(const struct state *state, const struct route *route, const char *host,
                          bool named) {
	struct address literal;
	if (!named && denied_name_of(state, route))
		return REASON_HOST_DENIED;
	struct policy_answer answer = ask(state, route, address_parse(host, &literal) ? NULL : host);
	return !answer.refusal && answer.needs_name && !named ? REASON_NAME_MISSING : answer.refusal;
}

enum reason access_lookup(const struct state *state, const struct sandbox *sandbox, const char *name) {
	if (denied_by(config_of(state, sandbox), sandbox->config, name, NULL, 0))
		return REASON_HOST_DENIED;
	return policy_lists(sandbox->config->policy, name) || grants_list(sandbox, name) ||
	                       is_proxy_name(config_of(state, sandbox), sandbox->config, name)
	               ? REASON_NONE
	               : REASON_HOST_NOT_ALLOWED;
}

enum reason access_port(const struct state *state, const struct sandbox *sandbox, const char *name,
                        uint16_t port) {
	const struct destination to = { .host = name, .port = port };
	if (denied_by(config_of(state, sandbox), sandbox->config, name, NULL, port))
		return REASON_HOST_DENIED;
	return grants_ask(sandbox, &to).refusal ? policy_ask(sandbox->config->policy, &to).refusal
	                                        : REASON_NONE;
}
