/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "base/program.h"

#include <libgen.h>
#include <limits.h>
#include <unistd.h>

char *program_path(const char *name) {
	/* Not realpath(), which fails once an upgrade has replaced the file. */
	char self[PATH_MAX] = "";
	const char *folder = readlink("/proc/self/exe", self, sizeof self - 1) > 0 ? dirname(self) : SBINDIR;
	AUTO_FREE char *daemon = must_format("%s/egwd-daemon", folder);
	if (access(daemon, F_OK) == 0)
		return must_format("%s/%s", folder, name);
	return must_format("%s/" LIBEXEC_FROM_SBINDIR "/%s", folder, name);
}

int program_execute(const char *const *argv) {
	AUTO_FREE char *path = program_path(argv[0]);
	execv(path, (char *const *)argv);
	return fail("cannot run %s: %m\n  fix: install egwd again; it is more than one file", path);
}
