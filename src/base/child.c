/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "base/child.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

int child_start(const char *const *argv, int input_fd, int output_fd, int error_fd, pid_t *pid) {
	posix_spawn_file_actions_t files;
	posix_spawnattr_t attributes;
	sigset_t none, all;
	sigemptyset(&none);
	sigfillset(&all);
	posix_spawn_file_actions_init(&files);
	posix_spawn_file_actions_adddup2(&files, input_fd, STDIN_FILENO);
	posix_spawn_file_actions_adddup2(&files, output_fd, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&files, error_fd, STDERR_FILENO);
	posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setflags(&attributes,
	                         POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSID);
	int error = posix_spawnp(pid, argv[0], &files, &attributes, (char *const *)argv, environ);
	posix_spawnattr_destroy(&attributes);
	posix_spawn_file_actions_destroy(&files);
	return -error;
}

int child_run(const char *const *argv, const char *input, int output_fd, uint64_t limit_ms) {
	return child_run_apart(argv, input, output_fd, output_fd, limit_ms);
}

int child_run_apart(const char *const *argv, const char *input, int output_fd, int error_fd,
                    uint64_t limit_ms) {
	/* A file, not a pipe, so that a child that never reads holds nobody up. */
	AUTO_FD int input_fd = memfd_create("input", MFD_CLOEXEC);
	size_t size = strlen(input);
	if (input_fd < 0 || pwrite(input_fd, input, size, 0) != (ssize_t)size)
		return -EIO;
	pid_t pid;
	int error = child_start(argv, input_fd, output_fd, error_fd, &pid);
	if (error)
		return error;
	AUTO_FD int exited = pidfd_open(pid, 0);
	struct pollfd wait_for = { .fd = exited, .events = POLLIN };
	bool late = exited < 0 || poll(&wait_for, 1, (int)MIN(limit_ms, INT_MAX)) == 0;
	if (late)
		kill(-pid, SIGKILL);
	int status;
	if (waitpid(pid, &status, 0) < 0)
		return -errno;
	if (late)
		return -ETIMEDOUT;
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
