/* SPDX-License-Identifier: GPL-2.0-or-later */
/* egwd explain: what a policy says about one host and port, by the same code that the daemon asks. */
#include "cli/cli.h"
#include "cli/grant.h"
#include "judge/grants.h"
#include "policy/address_class.h"
#include "policy/coverage.h"
#include "policy/deny.h"
#include "policy/pattern.h"
#include "policy/report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void print_endpoint(const char *heading, const struct endpoint *endpoint) {
	AUTO_FREE char *path = printable(endpoint->file->path);
	printf("  %s: %s (%s:%zu): %s, port", heading, endpoint->rule, path, endpoint->line,
	       *endpoint->host ? endpoint->host : "any host");
	EACH(port, endpoint->ports, endpoint->port_count)
		printf(" %u", *port);
	EACH(range, endpoint->allowed_ips, endpoint->allowed_ip_count)
		printf("%s %s", range == endpoint->allowed_ips ? ", only at" : "", range_text(range).text);
	putchar('\n');
}

static void print_budget(const struct budget *budget) {
	printf("  budget: %s:", budget->name);
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
		uint64_t amount = budget->limits[limit];
		if (!amount)
			continue;
		printf(" %s %" PRIu64, limit_key(limit), amount);
		if (limit_counts_bytes(limit) && amount >= KIB)
			printf(" (%s)", size_text(amount).text);
		putchar(',');
	}
	printf(" scope %s, on_exceed %s\n", budget->scope == SCOPE_HOST ? "host" : "sandbox",
	       on_exceed_key(budget->on_exceed));
}

static void print_allowed(const struct config *config, const struct sandbox_config *sandbox,
                          const struct destination *to, struct policy_answer answer) {
	if (answer.endpoint)
		print_endpoint("rule", answer.endpoint);
	if (answer.needs_name)
		puts("  needs: this name as the TLS server name or HTTP Host");
	printf("  meter: %s\n", policy_lists(sandbox->policy, to->host)
	                                ? policy_meter_name(sandbox->policy, to->host)
	                                : to->host);
	EACH_BIT(index, budgets_covering(config, sandbox, to->host))
		print_budget(budget_at(config, sandbox, index));
}

static void print_refused(const struct policy *policy, const struct destination *to, enum reason refusal) {
	printf("  reason: %s (%s)\n", reason_text(refusal), reason_code(refusal));
	if (refusal == REASON_HOST_NOT_ALLOWED || refusal == REASON_HOST_DENIED)
		return;
	EACH(endpoint, policy->endpoints, policy->endpoint_count)
		if (!*endpoint->host || strcmp(endpoint->host, "*") == 0 ||
		    pattern_matches(endpoint->host, to->host))
			print_endpoint("listed", endpoint);
	if (refusal == REASON_PORT_NOT_ALLOWED && port_is_control_plane(to->port))
		printf("  note: %u is a Kubernetes control port, which naming a host does not open\n",
		       to->port);
	if (refusal != REASON_ADDRESS_NOT_ALLOWED || !to->address)
		return;
	if (address_class_of(to->address) == ADDRESS_CLASS_NEVER)
		puts("  note: no policy opens loopback, link-local, multicast or reserved addresses");
	else if (address_class_of(to->address) == ADDRESS_CLASS_INTERNAL)
		puts("  note: a wildcard reaches an internal address only through allowed_ips");
}

static int misuse(const char *cause, const char *text, const char *remedy) {
	report_error(&(struct place){ .report = &(struct report){ .to = stderr }, .path = "egwd explain" },
	             remedy, "%s%s", cause, text);
	return EXIT_USAGE;
}

static json_t *grants_reaching(const struct config *config, const char *name, const struct destination *to) {
	AUTO_JSON json_t *all = fetch_grants(config);
	json_t *reaching = must(json_array());
	struct destination asked = *to;
	asked.host = address_parse(to->host, &(struct address){ 0 }) ? NULL : to->host;
	JSON_EACH(grant, json_object_get(all, name))
		if (json_is_true(json_object_get(grant, "allows")) &&
		    strcmp(get_text(grant, "host"), to->host) == 0 &&
		    grant_reaches((uint16_t)get_number(grant, "port"), &asked))
			json_array_append(reaching, grant);
	return reaching;
}

static int explain(const struct arguments *arguments, const struct config *config,
                   const struct sandbox_config *sandbox, const struct destination *to) {
	const char *denial = denied_by(config, sandbox, to->host, to->address, to->port);
	struct policy_answer answer = denial ? (struct policy_answer){ .refusal = REASON_HOST_DENIED }
	                                     : policy_ask(sandbox->policy, to);
	AUTO_JSON json_t *grants = answer.refusal && !denial && arguments->sandbox
	                                   ? grants_reaching(config, sandbox->name, to)
	                                   : NULL;
	if (json_array_size(grants))
		answer = (struct policy_answer){ .needs_name =
			                                 (to->port == 80 || to->port == 443) &&
			                                 !address_parse(to->host, &(struct address){ 0 }) };
	printf(strchr(to->host, ':') ? "[%s]:%u" : "%s:%u", to->host, to->port);
	if (arguments->address_count)
		printf(" at %s", address_text(to->address).text);
	puts(answer.refusal ? ": refused" : ": allowed");
	if (answer.refusal)
		print_refused(sandbox->policy, to, answer.refusal);
	else
		print_allowed(config, sandbox, to, answer);
	show_grants(grants);
	if (denial)
		printf("  deny: %s\n", denial);
	if (answer.refusal && sandbox->audit)
		puts("  note: in audit mode the refusal is only reported");
	return answer.refusal ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int explain_policy(const struct arguments *arguments, struct config *config,
                          const struct destination *to) {
	struct report report = { 0 };
	struct policy *policy = load_policy(arguments, &report);
	if (!policy)
		return EXIT_USAGE;
	int status = explain(arguments, config, &(struct sandbox_config){ .policy = policy }, to);
	if (status && report.warnings)
		puts("  see also: the warnings of egwd check");
	policy_free(policy);
	return status;
}

/* One that is not in the file may be attached, and then only the daemon has its policy. */
static const struct sandbox_config *find_sandbox(const struct arguments *arguments, struct config *config) {
	EACH(sandbox, config->sandboxes, config->sandbox_count)
		if (strcmp((*sandbox)->name, arguments->sandbox) == 0)
			return *sandbox;
	EACH(node, config->nodes, config->node_count)
		if (strcmp((*node)->self.name, arguments->sandbox) == 0)
			return &(*node)->self;
	const struct sandbox_config *attached = load_attached(config, arguments->sandbox);
	if (!attached)
		misuse("neither in the configuration nor attached to a running daemon: ", arguments->sandbox,
		       "`egwd status` lists the names");
	return attached;
}

static int explain_sandbox(const struct arguments *arguments, struct config *config,
                           const struct destination *to) {
	const struct sandbox_config *sandbox = find_sandbox(arguments, config);
	return sandbox ? explain(arguments, config, sandbox, to) : EXIT_USAGE;
}

int command_explain(const struct arguments *arguments) {
	if (!arguments->policy_count == !arguments->sandbox || arguments->operand_count != 1 ||
	    arguments->address_count > 1)
		return misuse(
			"it takes a policy or a sandbox, one HOST:PORT and at most one address", "",
			"egwd explain (--policy POLICY | --sandbox NAME) [--address ADDRESS] HOST:PORT");
	char host[HOST_SIZE];
	struct address address;
	struct destination to = { .host = host };
	const char *remedy = pattern_parse_with_port(arguments->operands[0], PATTERN_NAME, host, &to.port);
	if (remedy)
		return misuse("not a host and port: ", arguments->operands[0], remedy);
	if (arguments->address_count && !address_parse(arguments->addresses[0], &address))
		return misuse("not an IP address: ", arguments->addresses[0], "write one such as 192.0.2.10");
	if (arguments->address_count || address_parse(host, &address))
		to.address = &address;

	struct config *config = arguments->config || arguments->sandbox ? load_config(arguments, false)
	                                                                : config_new(CONFIG_PATH);
	int status = config ? (arguments->sandbox ? explain_sandbox : explain_policy)(arguments, config, &to)
	                    : EXIT_USAGE;
	config_free(config);
	return status;
}
