/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/client.h"

#include "cli/show.h"
#include "exec/instance.h"

#include <errno.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

json_t *request_new(const struct arguments *arguments) {
	json_t *request = must(json_object());
	const struct passwd *account = getpwuid(getuid());
	const char *user = account ? account->pw_name : NULL, *sudoer = getenv("SUDO_USER");
	put_text(request, "command", arguments->command);
	put_text(request, "user", getuid() == 0 && sudoer ? sudoer : user);
	put_text(request, "name", arguments->operand_count ? arguments->operands[0] : NULL);
	put_text(request, "reason", arguments->reason);
	if (arguments->pool)
		json_object_set_new(request, "pool", json_text(arguments->pool));
	return request;
}

int client_explain_error(const char *socket_path, int error) {
	if (client_found_no_daemon(error) && instance_owns(socket_path))
		return fail("that exec is not running\n  fix: start it again with the same --name; `usage`, "
		            "`log` "
		            "and `report` work without that");
	if (client_found_no_daemon(error))
		return fail("egwd is not running: nothing listens on %s\n  fix: systemctl start egwd, or "
		            "name its configuration with --config; for an exec, use sudo",
		            socket_path);
	if (error == -EACCES)
		return fail("%s: permission denied\n  fix: run this as root, or as a member of the daemon's "
		            "group",
		            socket_path);
	if (error == -EAGAIN)
		return fail("the daemon did not answer in %d seconds, and may yet act on the request",
		            PATIENCE_SECONDS);
	return fail("%s: %s; `egwd status` shows whether the request took effect", socket_path,
	            strerror(-error));
}

int client_print_reply(const json_t *reply) {
	int status = (int)get_number(reply, "status");
	show_lines(stderr, get_text(reply, "report"));
	if (status)
		fputs("egwd: ", stderr);
	if (*get_text(reply, "message")) {
		show_lines(status ? stderr : stdout, get_text(reply, "message"));
		fputc('\n', status ? stderr : stdout);
	}
	return status;
}

int client_ask(const struct arguments *arguments, const json_t *request, json_t **result) {
	struct config *paths = load_paths(arguments);
	if (!paths)
		return EXIT_USAGE;
	AUTO_JSON json_t *reply = NULL;
	int error = (result ? client_exchange_pages : client_exchange)(paths->socket, request, &reply);
	int status = error ? client_explain_error(paths->socket, error) : client_print_reply(reply);
	if (result && !status)
		*result = json_incref(json_object_get(reply, "result"));
	config_free(paths);
	return status;
}
