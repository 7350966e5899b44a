/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Root may have started the daemon on files that it reaches only by overriding their permissions, such as a
 * configuration in somebody's home. The daemon then keeps what it needs for them, and says so.
 */
#include "daemon/confinement.h"

#include "base/privilege.h"
#include "base/program.h"
#include "daemon/landlock.h"

#include <errno.h>
#include <libgen.h>
#include <pwd.h>
#include <sys/wait.h>
#include <unistd.h>

#define TO_READ CAPABILITY(CAP_DAC_READ_SEARCH)
#define TO_WRITE (CAPABILITY(CAP_DAC_OVERRIDE) | CAPABILITY(CAP_CHOWN) | CAPABILITY(CAP_FOWNER))

/* Neither folder need exist yet, and its parent may be closed to the daemon. */
static void make_folder(const char *path, unsigned mode, const struct passwd *owner) {
	if (access(path, F_OK) < 0 && make_folders(path, mode) == 0 && owner &&
	    chown(path, owner->pw_uid, owner->pw_gid) < 0)
		fail("%s: %m", path);
}

static bool is_denied(const char *path, int mode) {
	return access(path, mode) < 0 && errno == EACCES;
}

static const char *denied_policy(const struct policy *policy) {
	EACH(file, policy->files, policy->file_count)
		if (is_denied(file->path, R_OK))
			return file->path;
	return NULL;
}

/* A file that a reload would have to read, or NULL. */
static const char *denied_file(const struct config *config) {
	const char *path = is_denied(config->path, R_OK) ? config->path : NULL;
	EACH(node, config->nodes, config->node_count)
		path = path ?: denied_policy((*node)->self.policy);
	EACH(sandbox, config->sandboxes, config->sandbox_count)
		path = path ?: denied_policy((*sandbox)->policy);
	return path;
}

static bool drop(const struct passwd *account, uint64_t keep) {
	return account ? privilege_become_if_able(account->pw_uid, account->pw_gid, keep)
	               : privilege_drop(keep);
}

enum lack { LACKS_NOTHING, LACKS_READING, LACKS_WRITING };

static enum lack find_lack(const struct config *config, const char *socket_folder) {
	AUTO_FREE char *database = must_format("%s/state.db", config->state_dir);
	AUTO_FREE char *program = program_path("egwd-daemon");
	const char *const written[] = { config->state_dir, database, socket_folder };
	EACH(path, written, COUNT(written))
		if (is_denied(*path, R_OK | W_OK)) {
			fail("keeping root's power to write any file, because of %s\n  fix: use a folder "
			     "that belongs to root or egwd, outside any home",
			     *path);
			return LACKS_WRITING;
		}
	const char *path = is_denied(program, X_OK) ? program : denied_file(config);
	if (path)
		fail("keeping root's power to read any file, because of %s\n  fix: move it out of any "
		     "private folder, or let the daemon's user read it",
		     path);
	return path ? LACKS_READING : LACKS_NOTHING;
}

/* A drop cannot be undone, so a child tries it first. */
static uint64_t capabilities_for_files(const struct config *config, const char *socket_folder,
                                       const struct passwd *account) {
	int status;
	pid_t pid = fork();
	if (!pid)
		_exit(drop(account, 0) ? (int)find_lack(config, socket_folder) : LACKS_NOTHING);
	if (pid < 0 || waitpid(pid, &status, 0) < 0 || !WIFEXITED(status))
		return 0;
	return WEXITSTATUS(status) == LACKS_WRITING   ? TO_WRITE
	       : WEXITSTATUS(status) == LACKS_READING ? TO_READ
	                                              : 0;
}

/* The service could not open what root would leave in its folder. */
static const struct passwd *service_account(const char *state_dir, struct passwd *copy) {
	const struct passwd *account = getpwnam("egwd");
	struct stat folder;
	if (!account || stat(state_dir, &folder) < 0 || folder.st_uid != account->pw_uid)
		return NULL;
	*copy = (struct passwd){ .pw_uid = account->pw_uid, .pw_gid = account->pw_gid };
	return copy;
}

bool confine_daemon(const struct config *config) {
	struct passwd service;
	bool root = privilege_held() & CAPABILITY(CAP_DAC_OVERRIDE);
	const struct passwd *account = root ? service_account(config->state_dir, &service) : NULL;
	AUTO_FREE char *socket = must_copy(config->socket);
	const char *socket_folder = dirname(socket);
	make_folder(config->state_dir, 0700, NULL);
	make_folder(socket_folder, 0755, account);
	uint64_t for_files = root ? capabilities_for_files(config, socket_folder, account) : 0;
	if (!drop(account, DAEMON_CAPABILITIES | for_files))
		return !fail("cannot give up privileges: %m");
	if (!landlock_limit_writes(config->state_dir, socket_folder))
		fail("cannot limit where the daemon writes: %m\n  fix: boot with landlock in the kernel's "
		     "lsm= list, and let any system-call filter allow it");
	return true;
}
