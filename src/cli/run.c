/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/cli.h"
#include "daemon/daemon.h"

int command_run(const struct arguments *arguments) {
	struct config *config = load_config_closing(arguments, true);
	return config ? daemon_run(config) : EXIT_USAGE;
}
