/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/cli.h"
#include "core/offline.h"

int command_teardown(const struct arguments *arguments) {
	(void)arguments;
	int status = offline_teardown();
	if (!status)
		puts("the rules are gone; the saved state is kept");
	return status;
}
