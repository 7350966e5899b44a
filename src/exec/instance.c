/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "exec/instance.h"

#include "base/json.h"
#include "base/privilege.h"
#include "policy/uniqueness.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

_Static_assert(sizeof(struct words) >= NAME_SIZE, "a name fits");

bool instance_name_is_sound(const char *name, struct report *report) {
	struct config *config = config_new(CONFIG_PATH);
	bool sound = claim_name(config, &(struct place){ .report = report, .path = "--name" }, name, NULL);
	config_free(config);
	return sound;
}

static char *config_path(const char *top, const char *name) {
	return must_format("%s/%s/egwd.yaml", top, name);
}

/* Unlike flock(), this kind of lock can be tested without taking it. */
static bool is_running(const char *name) {
	AUTO_FREE char *path = config_path(EXEC_RUNNING, name);
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct flock lock = { .l_type = F_RDLCK };
	return fd >= 0 && fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

static struct words *list(bool running, size_t *count) {
	struct words *names = NULL;
	glob_t found = { 0 };
	*count = 0;
	glob(EXEC_RUNNING "/*", 0, NULL, &found);
	EACH(path, found.gl_pathv, found.gl_pathc)
		if (is_running(basename(*path)) == running)
			text_copy(APPEND(names, *count)->text, NAME_SIZE, basename(*path));
	globfree(&found);
	return names;
}

struct words *instances_running(size_t *count) {
	return list(true, count);
}

char *instance_find(const char *name, bool *running) {
	if (!instance_name_is_sound(name, &(struct report){ 0 }))
		return NULL;
	*running = is_running(name);
	AUTO_FREE char *path = config_path(*running ? EXEC_RUNNING : EXEC_KEPT, name);
	return access(path, F_OK) == 0 ? must_copy(path) : NULL;
}

bool instance_owns(const char *socket_path) {
	return strncmp(socket_path, EXEC_RUNNING "/", strlen(EXEC_RUNNING "/")) == 0;
}

/* Whoever makes or removes a folder holds this. */
static int lock_all(void) {
	int fd = make_folders(EXEC_RUNNING, 0700) < 0
	                 ? -1
	                 : open(EXEC_RUNNING, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd >= 0 && flock(fd, LOCK_EX) < 0)
		release_fd(&fd);
	return fd;
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place) {
	(void)status, (void)kind, (void)place;
	return remove(path);
}

/* Also those of runs that were killed. */
static void remove_ended(void) {
	size_t count;
	AUTO_FREE struct words *names = list(false, &count);
	EACH(name, names, count) {
		AUTO_FREE char *folder = must_format(EXEC_RUNNING "/%s", name->text);
		nftw(folder, remove_one, 4, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
	}
}

/* A user namespace may have no such user, and then the daemon stays root. */
static bool make_daemons_folder(const char *path) {
	return (make_folders(path, 0700) == 0 && (chown(path, NOBODY, NOBODY) == 0 || errno == EINVAL)) ||
	       !fail("%s: %m", path);
}

/* Returns the open file, or -1. */
static int write_config(const struct instance *instance, const char *top) {
	AUTO_FREE char *path = config_path(top, instance->name);
	AUTO_JSON json_t *config =
		must(json_pack("{ssss}", "state_dir", instance->state_dir, "socket", instance->socket));
	int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	/* It is the same each time, so a full disk does not cost the one that is there. */
	if (fd < 0 || json_dumpfd(config, fd, 0) < 0) {
		fail("%s: %m", path);
		release_fd(&fd);
	}
	return fd;
}

static bool make_files(struct instance *instance, bool keep) {
	instance->state_dir = must_format("%s/%s/state", keep ? EXEC_KEPT : EXEC_RUNNING, instance->name);
	instance->socket_dir = must_format(EXEC_RUNNING "/%s/control", instance->name);
	instance->socket = must_format("%s/" EXEC_SOCKET_NAME, instance->socket_dir);
	if (keep && make_folders(EXEC_KEPT, 0700) < 0)
		return !fail(EXEC_KEPT ": %m\n  fix: make that folder writable, or leave --name out");
	if (!make_daemons_folder(instance->state_dir) || !make_daemons_folder(instance->socket_dir))
		return false;
	AUTO_FD int kept = keep ? write_config(instance, EXEC_KEPT) : -1;
	instance->lock = write_config(instance, EXEC_RUNNING);
	return (!keep || kept >= 0) && instance->lock >= 0 &&
	       (fcntl(instance->lock, F_OFD_SETLK, &(struct flock){ .l_type = F_WRLCK }) == 0 ||
	        !fail("cannot lock a file in " EXEC_RUNNING ": %m"));
}

bool instance_claim(struct instance *instance, const char *name) {
	AUTO_FD int all = lock_all();
	if (all < 0)
		return !fail(EXEC_RUNNING ": %m\n  fix: run it with sudo");
	remove_ended();
	if (name && is_running(name))
		return !fail(
			"another exec is running under the name %s\n  fix: wait for it to end, or choose "
			"another --name",
			name);
	text_copy(instance->name, sizeof instance->name, name ?: EXEC_DEFAULT_NAME);
	for (unsigned number = 2; !name && is_running(instance->name); number++)
		snprintf(instance->name, sizeof instance->name, EXEC_DEFAULT_NAME "-%u", number);
	return make_files(instance, name);
}

void instance_release(struct instance *instance) {
	AUTO_FD int all = instance->socket ? lock_all() : -1;
	release_fd(&instance->lock);
	if (all >= 0)
		remove_ended();
	free(instance->state_dir);
	free(instance->socket_dir);
	free(instance->socket);
	*instance = (struct instance)INSTANCE_INIT;
}
