/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The user who ran sudo, or without sudo the one who runs egwd. */
#pragma once

#include "base/util.h"

#include <sys/types.h>

struct sudo_user {
	uid_t uid;
	gid_t gid;
};

/* Both return false once they have said why. */
bool sudo_user_find(struct sudo_user *sudo_user);
/* For good: no capability stays, and no program can give one back. */
bool sudo_user_become(const struct sudo_user *sudo_user);
