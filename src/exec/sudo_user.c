/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "exec/sudo_user.h"

#include "base/privilege.h"

#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool read_id(const char *variable, unsigned *id) {
	const char *text = getenv(variable) ?: "";
	char *end;
	unsigned long long number = strtoull(text, &end, 10);
	*id = (unsigned)number;
	return (*text >= '0' && *text <= '9' && !*end && number < UINT32_MAX) ||
	       !fail("%s is not a number\n  fix: run it through sudo, or unset SUDO_UID", variable);
}

bool sudo_user_find(struct sudo_user *sudo_user) {
	*sudo_user = (struct sudo_user){ getuid(), getgid() };
	if (getuid() != 0 || !getenv("SUDO_UID"))
		return true;
	return read_id("SUDO_UID", &sudo_user->uid) && read_id("SUDO_GID", &sudo_user->gid);
}

/* Undoes what sudo does to the environment, as far as that can be known. */
static bool take_account(const struct sudo_user *sudo_user) {
	static const char *const sudos[] = { "SUDO_UID", "SUDO_GID", "SUDO_USER", "SUDO_COMMAND",
		                             "SUDO_HOME" };
	const struct passwd *account = getpwuid(sudo_user->uid);
	EACH(variable, sudos, COUNT(sudos))
		unsetenv(*variable);
	if (!account)
		return setgroups(0, NULL) == 0;
	setenv("HOME", account->pw_dir, 1);
	setenv("USER", account->pw_name, 1);
	setenv("LOGNAME", account->pw_name, 1);
	setenv("SHELL", account->pw_shell, 1);
	return initgroups(account->pw_name, sudo_user->gid) == 0;
}

bool sudo_user_become(const struct sudo_user *sudo_user) {
	bool become = (sudo_user->uid == getuid() || take_account(sudo_user)) &&
	              privilege_become(sudo_user->uid, sudo_user->gid, 0);
	return become || !fail("cannot become user %u without privileges: %m", sudo_user->uid);
}
