/* SPDX-License-Identifier: GPL-2.0-or-later */
/* egwd explain: what a policy says about one host and port, by the same code that the daemon asks. */
#include "cli/cli.h"
#include "policy/address_class.h"
#include "policy/coverage.h"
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

static void print_allowed(const struct policy *policy, const struct destination *to,
                          struct policy_answer answer) {
	print_endpoint("rule", answer.endpoint);
	if (answer.needs_name)
		puts("  needs: this name as the TLS server name or HTTP Host");
	printf("  meter: %s\n", policy_meter_name(policy, to->host));
	const struct sandbox_config sandbox = { .policy = policy };
	struct config *defaults = config_new(CONFIG_PATH);
	EACH_BIT(index, budgets_covering(defaults, &sandbox, to->host))
		print_budget(budget_at(defaults, &sandbox, index));
	config_free(defaults);
}

static void print_refused(const struct policy *policy, const struct destination *to, enum reason refusal) {
	printf("  reason: %s (%s)\n", reason_text(refusal), reason_code(refusal));
	if (refusal == REASON_HOST_NOT_ALLOWED)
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

int command_explain(const struct arguments *arguments) {
	if (!arguments->policy_count || arguments->operand_count != 1 || arguments->address_count > 1)
		return misuse("it takes a policy, one HOST:PORT and at most one address", "",
		              "egwd explain --policy FILE [--address ADDRESS] HOST:PORT");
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

	struct report report = { 0 };
	struct policy *policy = load_policy(arguments, &report);
	if (!policy)
		return EXIT_USAGE;
	struct policy_answer answer = policy_ask(policy, &to);
	printf(strchr(host, ':') ? "[%s]:%u" : "%s:%u", host, to.port);
	if (arguments->address_count)
		printf(" at %s", address_text(&address).text);
	puts(answer.refusal ? ": refused" : ": allowed");
	if (answer.refusal)
		print_refused(policy, &to, answer.refusal);
	else
		print_allowed(policy, &to, answer);
	if (answer.refusal && report.warnings)
		puts("  see also: the warnings of egwd check");
	policy_free(policy);
	return answer.refusal ? EXIT_FAILURE : EXIT_SUCCESS;
}
