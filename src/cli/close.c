/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/cli.h"
#include "core/offline.h"

int command_close(const struct arguments *arguments) {
	struct config *config = load_config_closing(arguments, false);
	if (config)
		return offline_close(config);
	/* A mistake in a file must not leave the sandboxes open after a reboot. */
	struct config *paths = config_load_paths(arguments->config, &(struct report){ 0 });
	offline_close_blind(paths ? paths->state_dir : STATE_DIR);
	config_free(paths);
	return EXIT_USAGE;
}
