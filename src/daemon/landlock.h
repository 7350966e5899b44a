/* SPDX-License-Identifier: GPL-2.0-or-later */
#pragma once

#include <stdbool.h>

/*
 * From now on this thread, and whatever it starts, can write files only in the first folder and make sockets
 * only in the second. Each includes its parent, so that a folder that was removed can be made again. Returns
 * false with errno set.
 */
bool landlock_limit_writes(const char *state_dir, const char *socket_folder);
