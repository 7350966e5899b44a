/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "learn/save.h"

#include "learn/draft.h"
#include "learn/merge.h"
#include "policy/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <sys/file.h>
#include <unistd.h>

#define DRAFTS_BESIDE 1000
#define TURN_WITHIN_MS (5 * SECOND_MS)

bool save_holds_something(const char *path) {
	struct stat status;
	return stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0;
}

/* Such as /dev/null or a pipe, which must not be replaced. */
static bool is_special(const char *path) {
	struct stat status;
	return stat(path, &status) == 0 && !S_ISREG(status.st_mode);
}

/* A link stays, and the file behind it changes. */
static char *target_of(const char *path) {
	return realpath(path, NULL) ?: must_copy(path);
}

static char *folder_of(const char *path) {
	AUTO_FREE char *target = target_of(path);
	return must_copy(dirname(target));
}

static bool may_replace(const char *path) {
	AUTO_FREE char *folder = folder_of(path);
	return (access(path, W_OK) == 0 || errno == ENOENT) &&
	       (is_special(path) || access(folder, W_OK) == 0);
}

bool save_is_possible(const char *path) {
	return may_replace(path) ||
	       !fail("%s: %m\n  fix: name a file that you may write, in a folder that you may write", path);
}

static bool write_all(int fd, const char *text, size_t size) {
	signal(SIGXFSZ, SIG_IGN);
	for (ssize_t done; size; text += done, size -= (size_t)done)
		if ((done = write(fd, text, size)) < 0)
			return false;
	return true;
}

/* Only root can give a file away, so for others the group must do. */
static bool take_mode(int fd, const char *path) {
	struct stat old;
	mode_t mask = umask(0);
	umask(mask);
	if (stat(path, &old) < 0)
		return fchmod(fd, 0666 & ~mask) == 0;
	if (fchown(fd, old.st_uid, old.st_gid) < 0 && fchown(fd, (uid_t)-1, old.st_gid) < 0)
		fail("warning: %s now belongs to you", path);
	return fchmod(fd, old.st_mode & ACCESSPERMS) == 0;
}

/* Returns 0 or an errno. */
static int replace(const char *path, const char *text, size_t size) {
	if (is_special(path)) {
		AUTO_FD int fd = open(path, O_WRONLY | O_CLOEXEC);
		return fd >= 0 && write_all(fd, text, size) ? 0 : errno;
	}
	AUTO_FREE char *target = target_of(path);
	AUTO_FREE char *folder = folder_of(path);
	AUTO_FREE char *temporary = must_format("%s/.egwd-XXXXXX", folder);
	AUTO_FD int fd = may_replace(path) ? mkostemp(temporary, O_CLOEXEC) : -1;
	if (fd < 0)
		return errno;
	if (write_all(fd, text, size) && take_mode(fd, target) && fsync(fd) == 0 &&
	    rename(temporary, target) == 0)
		return 0;
	int error = errno;
	unlink(temporary);
	return error;
}

/* PATH.new, then PATH.new2 and so on. */
static char *name_beside(const char *path) {
	char *name = must_format("%s.new", path);
	for (unsigned n = 2; n <= DRAFTS_BESIDE && save_holds_something(name); n++) {
		free(name);
		name = must_format("%s.new%u", path, n);
	}
	return name;
}

static bool save_draft(const struct observed *observed, const char *path) {
	AUTO_FREE char *text = draft_policy(observed);
	int error = save_holds_something(path) ? EEXIST : replace(path, text, strlen(text));
	if (error)
		fail("%s: %s; here is the policy instead\n%s", path, strerror(error), text);
	else
		fail("wrote %s", path);
	return !error;
}

static bool save_merged(const struct observed *observed, const char *path) {
	AUTO(file_release) struct policy_file file = { 0 };
	AUTO(file_release) struct policy_file merged = { 0 };
	AUTO_FREE char *added = NULL;
	if (!file_read(path, POLICY_FILE_SIZE, &(struct place){ .report = &(struct report){ .to = stderr } },
	               &file) ||
	    !merge_policy(observed, &file, &merged, &added))
		return false;
	int error = added ? replace(path, merged.text, merged.size) : 0;
	if (error)
		fail("%s: %s", path, strerror(error));
	else if (added)
		fail("added to %s: %s", path, added);
	else
		fail("there was nothing to add to %s", path);
	return !error;
}

/* Runs that end together must not lose each other's hosts. Another program may hold the lock for good. */
static int take_turn(const char *path) {
	AUTO_FREE char *folder = folder_of(path);
	int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	uint64_t until_ms = boot_clock_ms() + TURN_WITHIN_MS;
	while (flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK && boot_clock_ms() < until_ms)
		usleep(10000);
	return fd;
}

bool save_policy(const struct observed *observed, const char *path) {
	AUTO_FD int turn __attribute__((unused)) = take_turn(path);
	if (!save_holds_something(path))
		return save_draft(observed, path);
	if (save_merged(observed, path))
		return true;
	AUTO_FREE char *beside = name_beside(path);
	save_draft(observed, beside);
	return false;
}
