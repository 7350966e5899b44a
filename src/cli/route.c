/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/route.h"

#include "control/client.h"
#include "exec/instance.h"
#include "policy/report.h"

#include <stdlib.h>
#include <string.h>

enum answer { DAEMON_IS_DOWN, DAEMON_SAYS_NO, DAEMON_SAYS_YES };

static enum answer ask_daemon(const char *name) {
	struct config *paths = config_load_paths(NULL, &(struct report){ 0 });
	AUTO_JSON json_t *request = must(json_pack("{ssss}", "command", "status", "name", name));
	AUTO_JSON json_t *reply = NULL;
	int error = paths ? client_exchange(paths->socket, request, &reply) : 0;
	config_free(paths);
	if (!reply)
		return !error || client_found_no_daemon(error) ? DAEMON_IS_DOWN : DAEMON_SAYS_YES;
	return get_number(reply, "status") ? DAEMON_SAYS_NO : DAEMON_SAYS_YES;
}

static bool is_configured(const char *name) {
	struct config *config = config_load_without_policies(CONFIG_PATH, &(struct report){ 0 });
	bool found = false;
	EACH(sandbox, config ? config->sandboxes : NULL, config->sandbox_count)
		found |= strcmp((*sandbox)->name, name) == 0;
	config_free(config);
	return found;
}

/* An exec never takes a name from the daemon, or a quarantine could miss. */
static void route_by_name(struct arguments *arguments, const char *name) {
	bool running;
	AUTO_FREE char *path = instance_find(name, &running);
	if (!path)
		return;
	enum answer answer = ask_daemon(name);
	if (answer == DAEMON_SAYS_YES || (answer == DAEMON_IS_DOWN && is_configured(name))) {
		if (running)
			fail("%s is the daemon's; for the exec of that name, add --config %s", name, path);
		return;
	}
	arguments->config = arguments->exec_config = must_copy(path);
}

/* A new sandbox is the daemon's, and a question about the configuration or a policy is nobody's. */
static bool rules_out_exec(const struct arguments *arguments) {
	if (strcmp(arguments->command, "attach") == 0)
		return !arguments->replace || arguments->node || arguments->interface;
	return arguments->policy_count || arguments->pool ||
	       (strcmp(arguments->command, "bound") == 0 && !arguments->operand_count);
}

int route_command(struct arguments *arguments) {
	const char *name = arguments->sandbox ?: arguments->operand_count ? arguments->operands[0] : NULL;
	if (rules_out_exec(arguments))
		return EXIT_SUCCESS;
	if (name) {
		route_by_name(arguments, name);
		return EXIT_SUCCESS;
	}
	size_t count;
	AUTO_FREE struct words *names = instances_running(&count);
	AUTO_FREE char *list = NULL;
	if (!count || ask_daemon(names->text) != DAEMON_IS_DOWN)
		return EXIT_SUCCESS;
	if (count == 1) {
		arguments->config = arguments->exec_config = instance_find(names->text, &(bool){ false });
		return EXIT_SUCCESS;
	}
	EACH(each, names, count)
		list_word(&list, each->text);
	fail("the daemon is not running, and more than one exec is\n  fix: name one of them: %s", list);
	return EXIT_USAGE;
}
