/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/parser.h"

#include "base/child.h"
#include "base/program.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define START_WITHIN_S 10
#define ANSWER_WITHIN_S 1

static void set_patience(int socket, time_t seconds) {
	setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ .tv_sec = seconds },
	           sizeof(struct timeval));
}

/* Returns the message's whole size, even if it did not fit. */
static ssize_t receive(int socket, void *into, size_t size) {
	return TEMP_FAILURE_RETRY(recv(socket, into, size, MSG_TRUNC));
}

void parser_stop(struct parser_process *process) {
	if (!process->pid)
		return;
	kill(process->pid, SIGKILL);
	waitpid(process->pid, NULL, 0);
	close(process->socket);
	process->pid = 0;
}

char *parser_start(struct parser_process *process) {
	AUTO_FREE char *path = program_path("egwd-parser");
	char said[256] = "";
	int ends[2];
	pid_t pid;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return must_format("cannot start %s: %s", path, strerror(errno));
	int error = child_start((const char *[]){ path, NULL }, ends[1], ends[1], ends[1], &pid);
	close(ends[1]);
	if (error) {
		close(ends[0]);
		return must_format("cannot start %s: %s", path, strerror(-error));
	}
	process->pid = pid;
	process->core = -1;
	process->socket = ends[0];
	set_patience(process->socket, START_WITHIN_S);
	receive(process->socket, said, sizeof said - 1);
	set_patience(process->socket, ANSWER_WITHIN_S);
	if (strcmp(said, PARSER_READY) == 0)
		return NULL;
	parser_stop(process);
	return must_format("cannot start %s: it said \"%s\", not \"%s\"", path, said, PARSER_READY);
}

static void discard(struct parser_process *process, const char *why) {
	parser_stop(process);
	log_warning(process->log, "the parser %s, and will be replaced", why);
}

/* The daemon sleeps until the answer, so its core is free. Waking another would take ten times as long. */
static void bring_to_this_core(struct parser_process *process) {
	int core = sched_getcpu();
	cpu_set_t cores;
	if (core == process->core || core < 0 || core >= CPU_SETSIZE)
		return;
	CPU_ZERO(&cores);
	CPU_SET(core, &cores);
	sched_setaffinity(process->pid, sizeof cores, &cores);
	process->core = core;
}

static bool send_bytes(struct parser_process *process, enum parse_kind kind, struct cursor bytes) {
	struct iovec parts[] = { { &(uint8_t){ kind }, 1 },
		                 { (void *)bytes.at, MIN(bytes.left, PARSE_SIZE) } };
	const struct msghdr message = { .msg_iov = parts, .msg_iovlen = COUNT(parts) };
	if (!process->pid)
		return false;
	bring_to_this_core(process);
	return sendmsg(process->socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

static bool restart(struct parser_process *process) {
	if (process->pid)
		discard(process, "had ended");
	if (boot_clock_ms() < process->next_start_ms)
		return false;
	AUTO_FREE char *fault = parser_start(process);
	if (!fault)
		return true;
	process->next_start_ms = boot_clock_ms() + START_WITHIN_S * SECOND_MS;
	log_warning(process->log, "%s", fault);
	return false;
}

static enum parse_outcome ask(void *context, enum parse_kind kind, struct cursor bytes, union facts *out) {
	struct parser_process *process = context;
	/* A parser that is always nearly late must not keep the daemon from its commands. */
	if (process->waited_ms >= 2 * ANSWER_WITHIN_S * SECOND_MS ||
	    !(send_bytes(process, kind, bytes) || (restart(process) && send_bytes(process, kind, bytes))))
		return PARSE_NOT_TRIED;
	uint64_t asked_ms = boot_clock_ms();
	/* facts_size() reads these, however little comes. */
	out->answer.answer.count = out->answer.answer.target_count = 0;
	ssize_t size = receive(process->socket, out, sizeof *out);
	bool late = size < 0 && errno == EAGAIN;
	process->waited_ms += MIN(boot_clock_ms() - asked_ms, ANSWER_WITHIN_S * SECOND_MS);
	if (size == (ssize_t)facts_size(kind, out))
		return PARSE_DONE;
	discard(process, late ? "was late" : size <= 0 ? "died" : "gave an answer of the wrong size");
	return PARSE_FAILED;
}

static void distrust(void *context) {
	discard(context, "gave facts that cannot be");
}

struct parser parser_of(struct parser_process *process) {
	return (struct parser){ ask, distrust, process };
}
