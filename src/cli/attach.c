/* SPDX-License-Identifier: GPL-2.0-or-later */
/* attach and detach. The policy travels with the request, so the daemon need not be able to read the file. */
#include "cli/client.h"
#include "core/additions.h"
#include "policy/file.h"
#include "policy/uniqueness.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* core/policy_files.h describes these. A link is not resolved, so that a reload follows it afresh. */
static void put_policies(json_t *request, const struct arguments *arguments, const struct policy *policy) {
	json_t *policies = put_array(request, "policies");
	AUTO_FREE char *here = getcwd(NULL, 0);
	for (size_t i = 0; i < policy->file_count; i++) {
		const char *name = arguments->policy_names[i];
		bool named = strcmp(name, arguments->policies[i]) != 0;
		AUTO_FREE char *path = path_from(here ?: "/", policy->files[i].path);
		struct stat status;
		request_add_policy(policies, path, &policy->files[i]);
		json_t *entry = json_array_get(policies, i);
		put_text(entry, "name", named ? name : NULL);
		if (named)
			json_object_set_new(entry, "named", json_true());
		else if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
			json_object_set_new(entry, "piped", json_true());
		else if (lstat(path, &status) == 0)
			put_number(entry, "owner", status.st_uid);
	}
}

static bool put_addresses(json_t *request, const struct arguments *arguments) {
	EACH(text, arguments->addresses, arguments->address_count) {
		if (!range_parse(*text, &(struct range){ 0 }))
			return !fail(
				"\"%s\" is not an address\n  fix: give one IPv4 or IPv6 address or subnet "
				"to each --address",
				*text);
		json_array_append_new(ensure_array(request, "addresses"), json_string(*text));
	}
	return true;
}

int command_attach(const struct arguments *arguments) {
	bool placed = (arguments->node || arguments->interface) && arguments->address_count;
	if ((arguments->node && arguments->interface) || (!placed && !arguments->replace)) {
		fail("attach needs --address, and either --node or --interface");
		return EXIT_USAGE;
	}
	AUTO_JSON json_t *request = request_new(arguments);
	put_text(request, "node", arguments->node);
	put_text(request, "interface", arguments->interface);
	if (arguments->replace)
		json_object_set_new(request, "replace", json_true());
	if (!put_addresses(request, arguments))
		return EXIT_USAGE;
	json_t *deny = arguments->deny_count ? put_array(request, "deny") : NULL;
	EACH(item, arguments->deny, arguments->deny_count)
		if (**item)
			json_array_append_new(deny, json_text(*item));
	struct policy *policy =
		policy_load(arguments->policies, arguments->policy_count, &(struct report){ .to = stderr });
	if (!policy)
		return EXIT_USAGE;
	put_policies(request, arguments, policy);
	policy_free(policy);
	return client_ask(arguments, request, NULL);
}

const struct sandbox_config *load_attached(struct config *config, const char *name) {
	AUTO_JSON json_t *request = must(json_pack("{ss}", "command", "attachment"));
	AUTO_JSON json_t *reply = NULL;
	put_text(request, "name", name);
	client_exchange(config->socket, request, &reply);
	json_t *attachment = json_object_get(reply, "result");
	if (!attachment)
		return NULL;
	/* A cluster's node is not in the file, and its name changes no answer. */
	if (*get_text(attachment, "node") && !claimed_node(config, get_text(attachment, "node"))) {
		json_object_del(attachment, "node");
		put_text(attachment, "interface", "egwd-cluster");
	}
	config->audit = json_is_true(json_object_get(attachment, "audit"));
	return add_attachment(config, attachment, true, NULL, &(struct report){ .to = stderr });
}

int command_detach(const struct arguments *arguments) {
	AUTO_JSON json_t *request = request_new(arguments);
	return client_ask(arguments, request, NULL);
}
