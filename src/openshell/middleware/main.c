/* SPDX-License-Identifier: GPL-2.0-or-later */
/* egwd-middleware LISTEN TLS_CERT TLS_KEY JWT_PUBLIC_KEY GATEWAY_ID DAEMON_SOCKET */
#include "openshell/middleware/server.h"

int main(int argc, char **argv) {
	if (argc != 7) {
		fail("this program is started by `egwd middleware`");
		return EXIT_USAGE;
	}
	return server_run(&(struct server_options){ .listen = argv[1],
	                                            .tls_cert = argv[2],
	                                            .tls_key = argv[3],
	                                            .jwt_public_key = argv[4],
	                                            .gateway_id = argv[5],
	                                            .daemon_socket = argv[6] });
}
