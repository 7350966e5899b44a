/* SPDX-License-Identifier: GPL-2.0-or-later */
/* attach and detach. The policy travels with the request, so the daemon need not be able to read the file. */
#include "cli/client.h"

#include <stdlib.h>

static void put_policies(json_t *request, const struct policy *policy) {
	json_t *policies = put_array(request, "policies");
	EACH(file, policy->files, policy->file_count) {
		AUTO_FREE char *path = realpath(file->path, NULL);
		request_add_policy(policies, path ?: file->path, file);
	}
}

int command_attach(const struct arguments *arguments) {
	if (!arguments->node == !arguments->interface || !arguments->address_count ||
	    !arguments->policy_count) {
		fail("attach needs --address, --policy, and either --node or --interface");
		return EXIT_USAGE;
	}
	AUTO_JSON json_t *request = request_new(arguments);
	json_t *addresses = put_array(request, "addresses");
	put_text(request, "node", arguments->node);
	put_text(request, "interface", arguments->interface);
	EACH(text, arguments->addresses, arguments->address_count) {
		if (!address_parse(*text, &(struct address){ 0 })) {
			fail("\"%s\" is not an address\n  fix: give one IPv4 or IPv6 address to each "
			     "--address, with no prefix length",
			     *text);
			return EXIT_USAGE;
		}
		json_array_append_new(addresses, json_string(*text));
	}
	struct policy *policy =
		policy_load(arguments->policies, arguments->policy_count, &(struct report){ .to = stderr });
	if (!policy)
		return EXIT_USAGE;
	put_policies(request, policy);
	policy_free(policy);
	return client_ask(arguments, request, NULL);
}

int command_detach(const struct arguments *arguments) {
	AUTO_JSON json_t *request = request_new(arguments);
	return client_ask(arguments, request, NULL);
}
