/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "base/privilege.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <unistd.h>

static void release_set(cap_t *set) {
	cap_free(*set);
}

uint64_t privilege_held(void) {
	AUTO(release_set) cap_t set = must(cap_get_proc());
	uint64_t held = 0;
	for (cap_value_t number = 0; number < cap_max_bits(); number++) {
		cap_flag_value_t value = CAP_CLEAR;
		cap_get_flag(set, number, CAP_PERMITTED, &value);
		held |= value == CAP_SET ? CAPABILITY(number) : 0;
	}
	return held;
}

/* This needs CAP_SETPCAP. Without it, no_new_privs keeps the bounding set out of reach. */
static void narrow_bounding_set(uint64_t keep) {
	for (cap_value_t number = 0; number < cap_max_bits(); number++)
		if (!(keep & CAPABILITY(number)))
			cap_drop_bound(number);
}

bool privilege_drop(uint64_t keep) {
	AUTO(release_set) cap_t now = must(cap_get_proc());
	AUTO(release_set) cap_t wanted = must(cap_init());
	keep &= privilege_held();
	narrow_bounding_set(keep);
	for (cap_value_t number = 0; number < cap_max_bits(); number++)
		for (cap_flag_t flag = CAP_EFFECTIVE; flag <= CAP_INHERITABLE; flag++)
			cap_set_flag(wanted, flag, 1, &number,
			             keep & CAPABILITY(number) ? CAP_SET : CAP_CLEAR);
	/* A unit that gives no capabilities also refuses capset. */
	if (cap_compare(now, wanted) != 0 && cap_set_proc(wanted) < 0)
		return false;
	for (cap_value_t number = 0; number < cap_max_bits(); number++)
		if (keep & CAPABILITY(number) && cap_set_ambient(number, CAP_SET) < 0)
			return false;
	return prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL) == 0;
}

bool privilege_become(uid_t uid, gid_t gid, uint64_t keep) {
	narrow_bounding_set(keep);
	return prctl(PR_SET_KEEPCAPS, 1UL, 0UL, 0UL, 0UL) == 0 && setresgid(gid, gid, gid) == 0 &&
	       setresuid(uid, uid, uid) == 0 && privilege_drop(keep);
}

bool privilege_become_if_able(uid_t uid, gid_t gid, uint64_t keep) {
	const uint64_t needed = CAPABILITY(CAP_SETUID) | CAPABILITY(CAP_SETGID);
	if ((privilege_held() & needed) != needed)
		return privilege_drop(keep);
	const struct passwd *account = getpwuid(uid);
	if ((account ? initgroups(account->pw_name, gid) : setgroups(0, NULL)) == 0 &&
	    privilege_become(uid, gid, keep))
		return true;
	/* A user namespace may forbid changing groups, or have no such user. */
	return (errno == EPERM || errno == EINVAL) && privilege_drop(keep);
}
