/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Giving up privilege. The kernel keeps it for each thread, so do that before starting any. */
#pragma once

#include "base/util.h"

#include <linux/capability.h>
#include <sys/types.h>

#define CAPABILITY(number) (UINT64_C(1) << (number))
#define DAEMON_CAPABILITIES (CAPABILITY(CAP_NET_ADMIN) | CAPABILITY(CAP_NET_RAW))
#define NOBODY 65534

uint64_t privilege_held(void);

/* These return false with errno set. */

/* Keeps only those of `keep` that it has. Programs that it runs get the same, and can gain nothing. */
bool privilege_drop(uint64_t keep);
/* The same, as another user. The supplementary groups are left to the caller. */
bool privilege_become(uid_t uid, gid_t gid, uint64_t keep);
/* The same, with that user's groups, if this process may become that user. If not, it stays who it is. */
bool privilege_become_if_able(uid_t uid, gid_t gid, uint64_t keep);
