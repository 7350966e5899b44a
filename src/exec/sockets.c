/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Hides the sockets of services that would run a program or look a name up outside the command's namespace.
 *
 * A mount over a socket goes when its service restarts, and covers none that is made later. So /run is
 * replaced by a new folder, which gets everything of the old one but its sockets and these services' folders.
 */
#include "exec/network.h"
#include "exec/sudo_user.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

/* Folders that are rebuilt as /run is. */
static const char *const rebuilt[] = { "/run/systemd", "/run/user", "/run/user/*", "/run/user/*/systemd" };
/* Folders in any of those that are left empty. systemd-resolved and Avahi also answer on the system bus. */
static const char *const emptied[] = {
	"at-spi",  "avahi-daemon", "buildkit*", "containerd*", "crio",    "dbus*",
	"docker*", "egwd*",        "incus",     "k0s",         "k3s",     "libvirt",
	"lxd",     "machine",      "nscd",      "podman",      "resolve", "screen",
};
/* Sockets and folders in other places. */
static const char *const elsewhere[] = {
	EXEC_KEPT,
	"/var/lib/incus/unix.socket",
	"/var/lib/incus/unix.socket.user",
	"/var/lib/lxd/unix.socket",
	"/var/snap/lxd/common/lxd/unix.socket",
	"/var/snap/lxd/common/lxd-user/unix.socket",
	"/var/snap/microk8s/common/run",
};
static const char *const in_home[] = { ".docker/desktop", ".docker/run", ".rd/docker.sock" };
static const char *const variables[] = {
	"BUILDKIT_HOST", "CONTAINERD_ADDRESS",       "CONTAINER_HOST",
	"DOCKER_HOST",   "DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS",
	"TMUX"
};

static bool matches(const char *const *patterns, size_t count, const char *text) {
	EACH(pattern, patterns, count)
		if (fnmatch(*pattern, text, FNM_PATHNAME) == 0)
			return true;
	return false;
}

/* A user namespace may have no number for the owner. */
static bool take_owner(const char *path, const struct stat *old) {
	return (chown(path, old->st_uid, old->st_gid) == 0 || errno == EINVAL) &&
	       chmod(path, old->st_mode & ALLPERMS) == 0;
}

static bool mount_empty(const char *path, const struct stat *old) {
	return mount("egwd", path, "tmpfs", MS_NOSUID | MS_NODEV, NULL) == 0 && take_owner(path, old);
}

/* An SSH agent signs, and sends nothing. */
static bool is_ssh_agent(const char *path) {
	const char *agent = getenv("SSH_AUTH_SOCK");
	return agent && strcmp(agent, path) == 0;
}

static bool rebuild(const char *old_folder, const char *folder);

/* `old` is a descriptor, since a user can swap what a name in their own folder stands for. */
static bool carry_over(int old, const char *path, const char *name) { /* NOLINT(misc-no-recursion) */
	AUTO_FREE char *source = must_format("/proc/self/fd/%d", old);
	struct stat status;
	if (fstat(old, &status) < 0)
		return errno == EACCES || errno == ENOTCONN; /* a user's FUSE mount is closed to root */
	if (S_ISSOCK(status.st_mode) && !is_ssh_agent(path))
		return true;
	if (S_ISLNK(status.st_mode)) {
		char target[PATH_MAX] = "";
		return readlinkat(old, "", target, sizeof target - 1) >= 0 && symlink(target, path) == 0;
	}
	bool folder = S_ISDIR(status.st_mode);
	if ((folder ? mkdir(path, 0700) : mknod(path, S_IFREG, 0)) < 0)
		return false;
	if (folder && matches(emptied, COUNT(emptied), name))
		return take_owner(path, &status);
	if (folder && matches(rebuilt, COUNT(rebuilt), path))
		return rebuild(source, path) && take_owner(path, &status);
	return mount(source, path, NULL, MS_BIND | MS_REC, NULL) == 0 || errno == ENOENT;
}

static bool rebuild(const char *old_folder, const char *folder) { /* NOLINT(misc-no-recursion) */
	DIR *listing = opendir(old_folder);
	bool good = listing || errno == EACCES || errno == ENOENT;
	for (const struct dirent *entry; listing && good && (entry = readdir(listing));) {
		if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
			continue;
		AUTO_FREE char *path = must_format("%s/%s", folder, entry->d_name);
		AUTO_FD int old = openat(dirfd(listing), entry->d_name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
		good = old < 0 || carry_over(old, path, entry->d_name);
	}
	if (listing)
		closedir(listing);
	return good;
}

static bool replace_run(void) {
	AUTO_FD int old = open("/run", O_PATH | O_DIRECTORY | O_CLOEXEC);
	AUTO_FREE char *source = must_format("/proc/self/fd/%d", old);
	struct stat status;
	return (old >= 0 && fstat(old, &status) == 0 && mount_empty("/run", &status) &&
	        rebuild(source, "/run")) ||
	       !fail("cannot hide the sockets in /run: %m");
}

static bool hide(const char *path, bool folder_too) {
	struct stat status;
	if (stat(path, &status) < 0)
		return true;
	bool hidden = true;
	if (S_ISSOCK(status.st_mode))
		hidden = mount("/dev/null", path, NULL, MS_BIND, NULL) == 0;
	else if (S_ISDIR(status.st_mode) && folder_too)
		hidden = mount_empty(path, &status);
	return hidden || !fail("cannot hide %s: %m", path);
}

/* Such as "unix:///x/docker.sock", "unix:path=/x/bus,guid=..." or "/x/default,PID,0". */
static bool hide_named_by(const char *variable) {
	const char *value = getenv(variable), *start = value ? strchr(value, '/') : NULL;
	if (!start)
		return true;
	AUTO_FREE char *path = must(strndup(start, strcspn(start, ",;")));
	return hide(path, false);
}

static bool hide_the_users(uid_t uid) {
	const struct passwd *account = getpwuid(uid);
	AUTO_FREE char *tmux = must_format("/tmp/tmux-%u", uid);
	bool good = hide(tmux, true);
	EACH(name, in_home, account ? COUNT(in_home) : 0) {
		AUTO_FREE char *path = must_format("%s/%s", account->pw_dir, *name);
		good = good && hide(path, true);
	}
	return good;
}

bool exec_network_hide_sockets(void) {
	struct sudo_user sudo_user;
	AUTO_FREE char *here = getcwd(NULL, 0);
	/* The account first, since looking it up may need one of the sockets. */
	bool good = sudo_user_find(&sudo_user) && hide_the_users(sudo_user.uid) && replace_run();
	EACH(path, elsewhere, COUNT(elsewhere))
		good = good && hide(*path, true);
	EACH(variable, variables, COUNT(variables))
		good = good && hide_named_by(*variable);
	/* Or relative paths would lead to the old /run. */
	if (good && here && strncmp(here, "/run", 4) == 0 && chdir(here) < 0)
		return !fail("%s is hidden from the command\n  fix: start it from another folder", here);
	return good;
}
