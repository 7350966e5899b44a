/* SPDX-License-Identifier: GPL-2.0-or-later */
/* egwd-cluster CONFIG */
#include "openshell/cluster/cluster.h"

#include <curl/curl.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

static void end(int signal_number) {
	(void)signal_number;
	_exit(EXIT_SUCCESS);
}

static int run(const struct config *config) {
	static struct cluster cluster = { .lock = PTHREAD_MUTEX_INITIALIZER };
	cluster.changed_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (cluster.changed_fd < 0 || curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
		return fail("cannot start: %m");
	AUTO_FREE char *control_socket = must_copy(config->socket);
	cluster.config = config->cluster;
	cluster.socket = must_format("%s/cluster.sock", dirname(control_socket));
	cluster.secrets = must(json_object());
	cluster.policies = must(json_object());
	cluster.jobs = must(json_object());
	cluster.faults = must(json_object());
	/* Even though ignored, it would interrupt a call to the daemon. */
	sigset_t children;
	sigemptyset(&children);
	sigaddset(&children, SIGCHLD);
	pthread_sigmask(SIG_BLOCK, &children, NULL);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGTERM, end);
	signal(SIGINT, end);
	audit_start(&cluster);
	watch_start(&cluster);
	follow_start(&cluster);
	reconcile_forever(&cluster);
}

int main(int argc, char **argv) {
	if (argc != 2 || strcmp(argv[1], "--help") == 0) {
		fail("this program is started by `egwd cluster`");
		return EXIT_USAGE;
	}
	struct config *config = config_load_quietly(config_load_closing, argv[1], false);
	if (!config)
		return EXIT_USAGE;
	int status = EXIT_USAGE;
	if (config->cluster)
		status = run(config);
	else
		fail("%s has no \"cluster\"\n  fix: add \"cluster: {}\" for the defaults; see "
		     "egwd-cluster(8)",
		     config->path);
	config_free(config);
	return status;
}
