/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/landlock.h"

#include "base/util.h"

#include <fcntl.h>
#include <libgen.h>
#include <linux/landlock.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TRUNCATE (UINT64_C(1) << 14) /* from Landlock's version 3, which Debian 12's headers lack */
#define SOCKETS (LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_SOCK | LANDLOCK_ACCESS_FS_REMOVE_FILE)
#define FILES                                                                                                \
	(LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_WRITE_FILE |         \
	 LANDLOCK_ACCESS_FS_REMOVE_FILE)
#define NEVER                                                                                                \
	(LANDLOCK_ACCESS_FS_REMOVE_DIR | LANDLOCK_ACCESS_FS_MAKE_CHAR | LANDLOCK_ACCESS_FS_MAKE_BLOCK |      \
	 LANDLOCK_ACCESS_FS_MAKE_FIFO | LANDLOCK_ACCESS_FS_MAKE_SYM)

/* A folder that cannot be opened gets no rule, and whatever needs it will say so. */
static void allow_with_parent(int ruleset, const char *folder, uint64_t access) {
	AUTO_FREE char *copy = must_copy(folder);
	const char *const paths[] = { folder, dirname(copy) };
	EACH(path, paths, COUNT(paths)) {
		AUTO_FD int fd = open(*path, O_PATH | O_DIRECTORY | O_CLOEXEC);
		const struct landlock_path_beneath_attr rule = { .allowed_access = access, .parent_fd = fd };
		syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
	}
}

bool landlock_limit_writes(const char *state_dir, const char *socket_folder) {
	long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
	uint64_t files = FILES | (version >= 3 ? TRUNCATE : 0);
	const struct landlock_ruleset_attr handled = { .handled_access_fs = files | SOCKETS | NEVER };
	AUTO_FD int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
	if (ruleset < 0)
		return false;
	allow_with_parent(ruleset, state_dir, files);
	allow_with_parent(ruleset, socket_folder, SOCKETS);
	return syscall(SYS_landlock_restrict_self, ruleset, 0) == 0;
}
