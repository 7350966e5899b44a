/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "base/program.h"
#include "cli/cli.h"

int command_share(const struct arguments *arguments) {
	return program_execute((const char *const[]){ "egwd-share", arguments->config ?: CONFIG_PATH, NULL });
}
