/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The programs behind the egwd command. They are beside it in a build folder, or else in libexec. */
#pragma once

#include "base/util.h"

/* The full path of one, such as "egwd-daemon", whether or not it exists. The caller frees it. */
char *program_path(const char *name);
/* Replaces this process with the program argv[0]. Returns an exit status after saying why it could not. */
int program_execute(const char *const *argv);
