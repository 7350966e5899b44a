/* SPDX-License-Identifier: GPL-2.0-or-later */
/* network_policies: rules, and the endpoints that they allow. */
#include "policy/address_class.h"
#include "policy/schema.h"

#include <stdlib.h>
#include <string.h>

#define RULE_LENGTH 128

/* What only a proxy that reads requests, or something inside the sandbox, can enforce. */
#define REQUEST_KEYS                                                                                         \
	"access", "rules", "deny_rules", "path", "allow_encoded_slash", "persisted_queries",                 \
		"graphql_persisted_queries", "graphql_max_body_bytes", "json_rpc", "mcp"
/* These restrict nothing, so there is nothing to warn of. */
#define IDLE_KEYS                                                                                            \
	"tls", "enforcement", "websocket_credential_rewrite", "request_body_credential_rewrite",             \
		"allow_uninspected_credentials", "credential_binding", "credential_signing",                 \
		"signing_service", "signing_region"

static const char *const unenforceable_keys[] = { "binaries", REQUEST_KEYS, NULL };

struct reader {
	struct policy *policy;
	const struct policy_file *file;
	const char *rule;
	bool no_binaries, void_rule;
	const struct value *first_unenforceable;
	uint32_t unenforceable; /* a bit for each of unenforceable_keys */
};

void endpoint_release(struct endpoint *endpoint) {
	free(endpoint->host);
	free(endpoint->ports);
	free(endpoint->allowed_ips);
}

bool read_host(const struct value *value, enum pattern_kind kind, char out[HOST_SIZE]) {
	AUTO_FREE char *word = read_word(value, "a host");
	if (!word)
		return false;
	const char *remedy = pattern_parse(word, kind, out);
	if (remedy)
		report_error(&value->at, remedy, "\"%.80s\" is not a valid host", value->text);
	return !remedy;
}

/* Returns false if a slip of indentation has put allowed_ips among them, where it would restrict nothing. */
static bool pass_over(struct reader *reader, const struct value *map, const char *const *unread) {
	const struct value *buried = NULL;
	EACH(entry, map->entries, map->count) {
		if (word_index(entry->key->text, unread) < 0)
			continue;
		refuse_buried_budget(entry->value);
		buried = buried ?: find_key(entry->value, "allowed_ips");
		int index = word_index(entry->key->text, unenforceable_keys);
		if (index < 0)
			continue;
		reader->unenforceable |= 1U << index;
		if (!reader->first_unenforceable ||
		    entry->key->at.line < reader->first_unenforceable->at.line)
			reader->first_unenforceable = entry->key;
	}
	if (buried)
		report_warning(&buried->at, "indent it like the endpoint's host",
		               "allowed_ips would have no effect here, so what holds it allows nothing");
	return !buried;
}

static void read_ports(const struct value *map, struct endpoint *endpoint) {
	const struct value *ports = map_get(map, "ports"), *port = map_get(map, "port");
	size_t count = read_list(ports, "ports", LIST_ITEMS);
	if (!count && !is_given(port)) {
		report_error(&map->at, "add one, such as \"port: 443\"", "the endpoint has no port");
		return;
	}
	for (size_t i = 0; i < MAX(count, 1); i++) {
		const struct value *item = count ? list_item(ports, i) : port;
		uint16_t number = (uint16_t)read_number(item, "a port", 1, UINT16_MAX, 0);
		*APPEND(endpoint->ports, endpoint->port_count) = number;
		if (port_is_control_plane(number) &&
		    (endpoint->allowed_ip_count || !endpoint_is_wild(endpoint)))
			report_warning(&item->at, NULL,
			               "port %u is a Kubernetes control port, and stays closed", number);
	}
}

/* Returns false if the endpoint is void. */
static bool read_allowed_ips(const struct value *list, struct endpoint *endpoint) {
	bool usable = true;
	for (size_t i = 0, n = read_list(list, "allowed_ips", LIST_ITEMS); i < n; i++) {
		const struct value *item = list_item(list, i);
		AUTO_FREE char *word = read_word(item, "a range");
		struct range *range = APPEND(endpoint->allowed_ips, endpoint->allowed_ip_count);
		if (!word)
			continue;
		if (!range_parse(word, range)) {
			report_error(&item->at, "write an address, or a range such as 192.0.2.0/24",
			             "\"%.80s\" is not an address range", item->text);
		} else if (range_is_forbidden(range)) {
			report_warning(&item->at, "list narrower ranges",
			               "%s takes in loopback, link-local or unspecified addresses, so the "
			               "endpoint allows nothing",
			               word);
			usable = false;
		} else {
			*range = range_unmapped(range);
		}
	}
	return usable;
}

static bool is_one_of(const struct value *value, const char *const *words) {
	return value && word_index(value->text, words) >= 0;
}

static bool is_read_only(const struct value *map) {
	const struct value *access = map_get(map, "access"), *rules = map_get(map, "rules");
	size_t count = rules ? rules->count : 0;
	for (size_t i = 0; i < count; i++) {
		const struct value *method = map_get(map_get(rules->entries[i].value, "allow"), "method");
		if (!is_one_of(method, WORDS("GET", "HEAD", "OPTIONS")))
			return false;
	}
	return is_given(access) && *access->text ? is_one_of(access, WORDS("read-only")) : count > 0;
}

/* Returns false if the endpoint is void: the value may have been meant to refuse, as "none" would. */
static bool read_access(const struct value *access) {
	const char *const *levels = WORDS("read-only", "read-write", "full");
	if (!is_given(access) || (access->kind == VALUE_TEXT && !*access->text) || is_one_of(access, levels))
		return true;
	AUTO_FREE char *advice = word_advice(access->text, levels);
	report_warning(&access->at, advice, "unknown access \"%.80s\", so the endpoint allows nothing",
	               access->text);
	return false;
}

static void warn_of_host(const struct place *at, const struct endpoint *endpoint) {
	static const char narrow[] = "list the hosts that are needed";
	struct address literal;
	if (!*endpoint->host)
		report_warning(at, "add a host",
		               "an endpoint with no host lets any name be looked up, and allows all of "
		               "allowed_ips");
	else if (endpoint_is_open(endpoint))
		report_warning(at, narrow, "\"*\" allows every public host");
	else if (endpoint_is_wild(endpoint) && pattern_is_open_to_all(endpoint->host))
		report_warning(at, narrow, "anyone can get a name that \"%s\" allows", endpoint->host);
	else if (address_parse(endpoint->host, &literal) && address_class_of(&literal) == ADDRESS_CLASS_NEVER)
		report_warning(at, NULL, "%s is never reachable, so the endpoint allows nothing",
		               endpoint->host);
}

static void read_endpoint(struct reader *reader, const struct value *map) {
	const struct report *report = map->at.report;
	unsigned errors = report->errors;
	const char *const *keys =
		WORDS("host", "port", "ports", "allowed_ips", "protocol", REQUEST_KEYS, IDLE_KEYS);
	if (!read_keys(map, "an endpoint", keys, stray_key_in_endpoint))
		return;
	bool usable = !reader->void_rule && !has_stray_key(map, keys);
	usable &= pass_over(reader, map, WORDS(REQUEST_KEYS, IDLE_KEYS));
	usable &= read_access(map_get(map, "access"));

	struct endpoint endpoint = { .rule = reader->rule, .file = reader->file, .line = map->at.line };
	const struct value *host = map_get(map, "host"), *protocol = map_get(map, "protocol");
	char pattern[HOST_SIZE] = "";
	bool named = is_given(host) && (host->kind != VALUE_TEXT || *host->text);
	if (named)
		read_host(host, PATTERN_ENDPOINT, pattern);
	endpoint.host = must_copy(pattern);
	usable &= read_allowed_ips(map_get(map, "allowed_ips"), &endpoint);
	if (!named && !endpoint.allowed_ip_count)
		report_error(&map->at, "add a host, or allowed_ips", "the endpoint has no host");
	read_ports(map, &endpoint);
	if (is_given(protocol) && (protocol->kind != VALUE_TEXT || *protocol->text)) {
		const char *const *protocols =
			WORDS("tcp", "rest", "websocket", "graphql", "mcp", "json-rpc", "sql");
		AUTO_FREE char *word = read_word(protocol, "protocol");
		endpoint.raw_tcp = word && strcmp(word, "tcp") == 0;
		if (word && word_index(word, protocols) < 0) {
			AUTO_FREE char *advice = word_advice(word, protocols);
			report_warning(&protocol->at, advice,
			               "unknown protocol \"%.80s\" is ignored; the endpoint allows TCP",
			               word);
		}
	}

	if (usable && report->errors == errors) {
		warn_of_host(named ? &host->at : &map->at, &endpoint);
		endpoint.no_binaries = reader->no_binaries;
		endpoint.tls_skip = is_one_of(map_get(map, "tls"), WORDS("skip"));
		endpoint.read_only = is_read_only(map);
		*APPEND(reader->policy->endpoints, reader->policy->endpoint_count) = endpoint;
		return;
	}
	endpoint_release(&endpoint);
}

static const char *keep_rule(struct policy *policy, const char *name) {
	AUTO_FREE char *cut = must(strndup(name, RULE_LENGTH));
	char **rule = APPEND(policy->rules, policy->rule_count);
	*rule = printable(cut);
	return *rule;
}

void rules_read(struct policy *policy, const struct policy_file *file, const struct value *rules) {
	if (!read_map(rules, "network_policies"))
		return;
	struct reader reader = { .policy = policy, .file = file };
	EACH(rule, rules->entries, rules->count) {
		const char *const *keys = WORDS("name", "endpoints", "binaries");
		if (!read_keys(rule->value, "a rule", keys, stray_key_in_rule))
			continue;
		reader.void_rule = !pass_over(&reader, rule->value, WORDS("name", "binaries")) ||
		                   has_stray_key(rule->value, keys);
		reader.rule = keep_rule(policy, rule->key->text);
		const struct value *binaries = map_get(rule->value, "binaries");
		reader.no_binaries = !binaries || (!binaries->count && binaries->kind != VALUE_TEXT);
		const struct value *endpoints = map_get(rule->value, "endpoints");
		for (size_t i = 0, n = read_list(endpoints, "endpoints", LIST_ITEMS); i < n; i++)
			read_endpoint(&reader, list_item(endpoints, i));
	}
	if (!reader.first_unenforceable)
		return;
	AUTO_FREE char *keys = NULL;
	for (size_t i = 0; unenforceable_keys[i]; i++)
		if (reader.unenforceable >> i & 1)
			list_word(&keys, unenforceable_keys[i]);
	report_note(&reader.first_unenforceable->at,
	            "packets cannot enforce %s: any program may send any request to the listed hosts", keys);
}

void endpoint_add(struct policy *policy, const struct place *at, const char *text, bool udp) {
	char host[HOST_SIZE];
	uint16_t port = 0;
	const char *remedy = pattern_parse_with_port(text, PATTERN_ENDPOINT, host, &port);
	if (remedy) {
		report_error(at, remedy, "\"%.80s\" is not a valid host and port", text);
		return;
	}
	if (policy->fault)
		return;
	if (!policy->origin.path)
		policy->origin.path = must_copy(at->path);
	struct endpoint *endpoint = APPEND(policy->endpoints, policy->endpoint_count);
	*endpoint = (struct endpoint){ .rule = udp ? "udp" : "lifelines",
		                       .file = &policy->origin,
		                       .line = at->line,
		                       .host = must_copy(host),
		                       .raw_tcp = !udp,
		                       .udp = udp };
	*APPEND(endpoint->ports, endpoint->port_count) = port;
	warn_of_host(at, endpoint);
}

void udp_read(struct policy *policy, const struct value *list) {
	for (size_t i = 0, n = read_list(list, "udp", LIST_ITEMS); i < n; i++) {
		const struct value *item = list_item(list, i);
		AUTO_FREE char *word = read_word(item, "an item of udp");
		if (word)
			endpoint_add(policy, &item->at, word, true);
	}
	policy_index(policy);
}

void endpoints_require_binaries(struct policy *policy) {
	size_t kept = 0;
	EACH(endpoint, policy->endpoints, policy->endpoint_count) {
		endpoint->raw_tcp |= endpoint->tls_skip;
		if (endpoint->no_binaries)
			endpoint_release(endpoint);
		else
			policy->endpoints[kept++] = *endpoint;
	}
	policy->endpoint_count = kept;
	policy->supervised = true;
	policy_index(policy);
}
