/* SPDX-License-Identifier: GPL-2.0-or-later */
#pragma once

#include "base/util.h"

#include <sys/types.h>

/* Starts a program in a session of its own, so without a terminal, and with only these three files. Returns 0
 * or -errno. */
int child_start(const char *const *argv, int input_fd, int output_fd, int error_fd, pid_t *pid);

/*
 * Runs a program, without a shell, with `input` on its stdin and both outputs on `output_fd`, and waits for
 * it. Returns its exit status, 128 plus the signal that ended it, or -errno. After `limit_ms` its whole
 * process group is killed, and the result is -ETIMEDOUT.
 */
int child_run(const char *const *argv, const char *input, int output_fd, uint64_t limit_ms);
/* The same, with its stderr on `error_fd`. */
int child_run_apart(const char *const *argv, const char *input, int output_fd, int error_fd,
                    uint64_t limit_ms);
