/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "base/program.h"
#include "cli/cli.h"
#include "policy/file.h"

#include <libgen.h>

int command_middleware(const struct arguments *arguments) {
	if (!arguments->listen || !arguments->tls_cert || !arguments->tls_key || !arguments->jwt_public_key) {
		fail("middleware needs --listen, --tls-cert, --tls-key and --jwt-public-key");
		return EXIT_USAGE;
	}
	struct config *paths = load_paths(arguments);
	if (!paths)
		return EXIT_USAGE;
	AUTO_FREE char *socket = path_from(dirname(paths->socket), "middleware.sock");
	config_free(paths);
	return program_execute((const char *const[]){
		"egwd-middleware", arguments->listen, arguments->tls_cert, arguments->tls_key,
		arguments->jwt_public_key, arguments->gateway_id ?: "openshell", socket, NULL });
}
