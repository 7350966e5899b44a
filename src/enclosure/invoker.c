/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enclosure/invoker.h"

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

bool invoker_find(struct invoker *invoker) {
	*invoker = (struct invoker){ getuid(), getgid() };
	if (getuid() != 0 || !getenv("SUDO_UID"))
		return true;
	return read_id("SUDO_UID", &invoker->uid) && read_id("SUDO_GID", &invoker->gid);
}

/* Undoes what sudo does to the environment, as far as that can be known. */
static bool take_account(const struct invoker *invoker) {
	static const char *const sudos[] = { "SUDO_UID", "SUDO_GID", "SUDO_USER", "SUDO_COMMAND",
		                             "SUDO_HOME" };
	const struct passwd *account = getpwuid(invoker->uid);
	EACH(variable, sudos, COUNT(sudos))
		unsetenv(*variable);
	if (!account)
		return setgroups(0, NULL) == 0;
	setenv("HOME", account->pw_dir, 1);
	setenv("USER", account->pw_name, 1);
	setenv("LOGNAME", account->pw_name, 1);
	setenv("SHELL", account->pw_shell, 1);
	return initgroups(account->pw_name, invoker->gid) == 0;
}

bool invoker_become(const struct invoker *invoker) {
	bool become = (invoker->uid == getuid() || take_account(invoker)) &&
	              privilege_become(invoker->uid, invoker->gid, 0);
	return become || !fail("cannot become user %u without privileges: %m", invoker->uid);
}
