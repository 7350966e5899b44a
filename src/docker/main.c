/* SPDX-License-Identifier: GPL-2.0-or-later */
/* egwd-docker CONFIG. Each engine has a thread, so that one that hangs holds up no other. */
#include "base/privilege.h"
#include "base/thread.h"
#include "docker/engine.h"
#include "docker/follow.h"

#include <signal.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct config *config;

static void *run_thread(void *network) {
	follow(config, network);
}

static bool is_first_of_engine(const struct docker_network *network) {
	EACH(earlier, config->docker_networks, network - config->docker_networks)
		if (strcmp(earlier->socket, network->socket) == 0)
			return false;
	return true;
}

static int run(void) {
	sigset_t ending;
	int number;
	if (sodium_init() < 0 || curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
		return fail("cannot start: %m");
	json_object_seed(0);
	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&ending);
	sigaddset(&ending, SIGTERM);
	sigaddset(&ending, SIGINT);
	sigprocmask(SIG_BLOCK, &ending, NULL);
	EACH(network, config->docker_networks, config->docker_network_count)
		if (is_first_of_engine(network))
			thread_start(run_thread, network);
	sigwait(&ending, &number);
	_exit(EXIT_SUCCESS); /* the next run mends whatever is half done */
}

int main(int argc, char **argv) {
	if (argc != 2 || strcmp(argv[1], "--help") == 0) {
		fail("this program is started by `egwd docker`");
		return EXIT_USAGE;
	}
	config = config_load_quietly(config_load_without_policies, argv[1], false);
	int status = EXIT_USAGE;
	if (config && !config->docker_network_count)
		fail("%s has no \"docker\"\n  fix: run `sudo egwd docker setup`", config->path);
	else if (config)
		status = privilege_drop(0) ? run() : fail("cannot give up privileges: %m");
	config_free(config);
	return status;
}
