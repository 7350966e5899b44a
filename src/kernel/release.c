/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Takes the guard away from systemd, which holds its socket in egwd-guard.socket. */
#include "base/child.h"
#include "kernel/ruleset.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* From any other, the guard in the way is not the one that systemd holds. */
static bool is_in_systemds_namespace(void) {
	struct stat own, first;
	return stat("/proc/self/ns/net", &own) == 0 && stat("/proc/1/ns/net", &first) == 0 &&
	       own.st_ino == first.st_ino;
}

bool guard_release(void) {
	AUTO_FD int output = memfd_create("systemctl", MFD_CLOEXEC);
	char state[16] = "";
	if (!is_in_systemds_namespace())
		return false;
	child_run((const char *const[]){ "systemctl", "is-active", "egwd.service", NULL }, "", output,
	          MINUTE_MS);
	return pread(output, state, sizeof state - 1, 0) > 0 &&
	       (strcmp(state, "inactive\n") == 0 || strcmp(state, "failed\n") == 0) &&
	       child_run((const char *const[]){ "systemctl", "stop", "egwd-guard.socket", NULL }, "", output,
	                 MINUTE_MS) == 0;
}
