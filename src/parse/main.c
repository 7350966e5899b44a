/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * egwd-parser, which reads the sandboxes' TLS, HTTP and DNS for the daemon. Before it sees any of that, it
 * gives up all but memory and its one socket, so a bug here gains an attacker only the means to lie.
 */
#include "base/privilege.h"
#include "parse/parse.h"

#include <errno.h>
#include <seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#define SOCKET STDIN_FILENO

static int allow_system_calls(void) {
	static const int with_any_arguments[] = { SCMP_SYS(brk), SCMP_SYS(munmap), SCMP_SYS(exit_group),
		                                  SCMP_SYS(restart_syscall) };
	scmp_filter_ctx filter = must(seccomp_init(SCMP_ACT_KILL_PROCESS));
	int error = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(read), 1, SCMP_A0(SCMP_CMP_EQ, SOCKET));
	error = error ? error
	              : seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(write), 1,
	                                 SCMP_A0(SCMP_CMP_EQ, SOCKET));
	error = error ? error
	              : seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), 2,
	                                 SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0),
	                                 SCMP_A3(SCMP_CMP_MASKED_EQ, MAP_ANONYMOUS, MAP_ANONYMOUS));
	/* An allocator can do without these. */
	error = error ? error : seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(madvise), 0);
	error = error ? error : seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(mremap), 0);
	error = error ? error : seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(openat), 0);
	EACH(call, with_any_arguments, COUNT(with_any_arguments))
		error = error ? error : seccomp_rule_add(filter, SCMP_ACT_ALLOW, *call, 0);
	error = error ? error : seccomp_load(filter);
	seccomp_release(filter);
	return error;
}

static int confine(void) {
#ifndef __SANITIZE_ADDRESS__ /* which reserves terabytes */
	if (setrlimit(RLIMIT_AS, &(struct rlimit){ 256 * MIB, 256 * MIB }) < 0)
		return -errno;
#endif
	if (!privilege_drop(0) || prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ||
	    close_range(SOCKET + 1, ~0U, 0) < 0)
		return -errno;
	return allow_system_calls();
}

int main(void) {
	static uint8_t request[1 + PARSE_SIZE];
	static union facts facts;
	int error = confine();
	const char *first = error ? strerror(-error) : PARSER_READY;
	ssize_t size = write(SOCKET, first, strlen(first));
	while (!error && size > 0 && (size = read(SOCKET, request, sizeof request)) > 0) {
		parse_facts(request[0], (struct cursor){ request + 1, (size_t)size - 1 }, &facts);
		size = write(SOCKET, &facts, facts_size(request[0], &facts));
	}
	_exit(error ? EXIT_FAILURE : EXIT_SUCCESS);
}
