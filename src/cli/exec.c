/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Runs one command in a network of its own, waits for it, and tells what it sent. */
#include "cli/cli.h"
#include "cli/notices.h"
#include "control/client.h"
#include "exec/network.h"
#include "exec/sudo_user.h"
#include "judge/progress.h"
#include "learn/draft.h"
#include "learn/save.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

/* As env(1) and timeout(1) have them. */
enum { EXIT_NOT_STARTED = 125, EXIT_CANNOT_RUN, EXIT_NOT_FOUND };

#define LINGER_QUIET_MS SECOND_MS
#define LINGER_MS (30 * SECOND_MS)
#define SUMMARY_LINES 20

struct run {
	struct exec_network exec_network;
	struct instance instance;
	struct sudo_user sudo_user;
	json_t *setup;
	char *resolv_conf;
	struct notices notices;
	struct observed observed;
	char line[64 * KIB];
	size_t filled;
	bool ready;
	bool replaced; /* its policy, which ends any learning */
	uint64_t open_flows, moved_bytes;
};

static void take_event(struct run *run, json_t *event) {
	run->ready |= strcmp(get_text(event, "event"), "ready") == 0;
	run->replaced |= json_is_true(json_object_get(event, "replaced"));
	notices_take(&run->notices, event, boot_clock_ms());
	observed_add(event, &run->observed);
}

/* Returns false if none came in that time, or the daemon has ended. */
static bool read_events(struct run *run, int patience_ms) {
	int *fd = &run->exec_network.events;
	if (*fd < 0 || poll(&(struct pollfd){ *fd, POLLIN, 0 }, 1, patience_ms) <= 0)
		return false;
	ssize_t size = read(*fd, run->line + run->filled, sizeof run->line - run->filled);
	if (size <= 0) {
		release_fd(fd);
		return false;
	}
	const char *at = run->line, *end = at + run->filled + size;
	for (const char *newline; (newline = memchr(at, '\n', (size_t)(end - at))); at = newline + 1) {
		AUTO_JSON json_t *event = json_loadb(at, (size_t)(newline - at), 0, NULL);
		if (event)
			take_event(run, event);
	}
	run->filled = (size_t)(end - at) % sizeof run->line;
	memmove(run->line, at, run->filled);
	return true;
}

static int become_command(const struct run *run, char **argv, pid_t parent) {
	if (setns(run->exec_network.inner, CLONE_NEWNET) < 0) {
		fail("cannot enter the network namespace: %m");
		return EXIT_NOT_STARTED;
	}
	/* A change of user clears the signal, so it is set last. */
	if (!exec_network_mount_names(run->setup, run->resolv_conf) || !sudo_user_become(&run->sudo_user) ||
	    prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
		return EXIT_NOT_STARTED;
	execvp(argv[0], argv);
	int status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
	fail("%s: %m%s", argv[0],
	     status == EXIT_NOT_FOUND ? "\n  fix: give its full path; sudo resets PATH" : "");
	return status;
}

/* The command shares our process group, so what the terminal sends has reached it already. */
static bool needs_passing_on(const struct signalfd_siginfo *signal) {
	return signal->ssi_signo != SIGCHLD &&
	       (signal->ssi_code != SI_KERNEL || (signal->ssi_signo == SIGHUP && getsid(0) == getpid()));
}

/* Returns its wait status. */
static int run_command(struct run *run, char **argv) {
	static const int numbers[] = { SIGHUP,  SIGINT,  SIGQUIT,  SIGTERM, SIGUSR1,
		                       SIGUSR2, SIGALRM, SIGWINCH, SIGCHLD };
	sigset_t caught, before;
	sigemptyset(&caught);
	EACH(number, numbers, COUNT(numbers))
		sigaddset(&caught, *number);
	sigprocmask(SIG_BLOCK, &caught, &before);
	AUTO_FD int signals = signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
	pid_t parent = getpid(), command = signals < 0 ? -1 : fork();
	if (!command) {
		sigprocmask(SIG_SETMASK, &before, NULL);
		_exit(become_command(run, argv, parent));
	}
	/* A reader of the notices that has gone must not end the command. */
	signal(SIGPIPE, SIG_IGN);
	int status = W_EXITCODE(EXIT_NOT_STARTED, 0);
	if (command < 0)
		fail("cannot start a process: %m");
	while (command > 0 && waitpid(command, &status, WNOHANG) == 0) {
		struct pollfd watched[] = { { signals, POLLIN, 0 }, { run->exec_network.events, POLLIN, 0 } };
		poll(watched, COUNT(watched), -1);
		for (struct signalfd_siginfo signal; read(signals, &signal, sizeof signal) > 0;)
			if (needs_passing_on(&signal))
				kill(command, (int)signal.ssi_signo);
		if (watched[1].revents && !read_events(run, 0))
			fail("the daemon has ended, so the command can open no more connections");
	}
	return status;
}

static void count_open(const struct connection *connection, void *context) {
	struct run *run = context;
	run->open_flows += !connection->closed;
	run->moved_bytes += connection->bytes_out;
}

/* The kernel may still hold what the command wrote last. */
static void linger(struct run *run) {
	uint64_t start_ms = boot_clock_ms(), moved_ms = start_ms;
	while (boot_clock_ms() < MIN(start_ms + LINGER_MS, moved_ms + LINGER_QUIET_MS) &&
	       !run->notices.quarantine && run->exec_network.events >= 0) {
		uint64_t moved_before = run->moved_bytes;
		run->open_flows = run->moved_bytes = 0;
		conntrack_dump(&run->exec_network.conntrack, count_open, run);
		if (!run->open_flows)
			return;
		if (run->moved_bytes != moved_before)
			moved_ms = boot_clock_ms();
		read_events(run, 20);
	}
}

static void take_last_counts(const struct connection *connection, void *context) {
	struct run *run = context;
	/* The uplink's TCP has no timestamps. */
	uint64_t payload =
		payload_within(&connection->tuple, connection->bytes_out, connection->packets_out, false);
	observed_end_flow(&run->observed, run->instance.name, &connection->tuple, connection->bytes_out,
	                  connection->bytes_in, payload);
}

static void finish(struct run *run) {
	linger(run);
	kill(run->exec_network.daemon, SIGTERM);
	while (read_events(run, 10 * SECOND_MS))
		continue;
	conntrack_dump(&run->exec_network.conntrack, take_last_counts, run);
	observed_finish(&run->observed);
}

static void summarize(const struct run *run) {
	size_t hosts = 0, notes = 0;
	HASH_EACH(host, run->observed.hosts)
		if (host->connections && hosts++ < SUMMARY_LINES)
			fail("%s: %s sent, %s received, %" PRIu64 " connection%s", host->host,
			     size_text(host->bytes_out).text, size_text(host->bytes_in).text,
			     host->connections, host->connections == 1 ? "" : "s");
	if (hosts > SUMMARY_LINES)
		fail("and %zu more hosts", hosts - SUMMARY_LINES);
	if (!hosts)
		fail("no host was reached");
	HASH_EACH(note, run->observed.notes)
		if (notes++ < SUMMARY_LINES)
			fail("%s %s (%" PRIu64 ")", note->passed ? "passed over" : "refused", note->text,
			     note->count);
	if (notes > SUMMARY_LINES)
		fail("and %" PRIu64 " more", notes - SUMMARY_LINES + run->observed.left_out);
	notices_summarize(&run->notices);
}

static bool is_stdout(const char *out) {
	return strcmp(out, "-") == 0 || strcmp(out, "/dev/stdout") == 0;
}

/* Before the work is done, and as the user. */
static bool may_write(const struct run *run, const char *out) {
	int status;
	pid_t pid = fork();
	if (!pid)
		_exit(!sudo_user_become(&run->sudo_user) || !save_is_possible(out));
	return pid > 0 && waitpid(pid, &status, 0) == pid && status == 0;
}

/* As the user, since the command may have put a link in the file's place. */
static bool write_policy(const struct run *run, const char *out, bool command_failed) {
	/* It would put back the hosts that were taken out, and make every grant last. */
	if (run->replaced) {
		fail("nothing was written to %s, since a new policy ended the learning", out);
		return true;
	}
	if (is_stdout(out) || !sudo_user_become(&run->sudo_user)) {
		AUTO_FREE char *text = draft_policy(&run->observed);
		return fputs(text, is_stdout(out) ? stdout : stderr) >= 0 && fflush(stdout) == 0 &&
		       is_stdout(out);
	}
	if (observed_reached_any(&run->observed) || (!command_failed && !save_holds_something(out)))
		return save_policy(&run->observed, out);
	fail("nothing was written to %s", out);
	return true;
}

/* A shell tells a command that was interrupted from one that exited with 130. */
static int end_like(int status) {
	if (!WIFSIGNALED(status))
		return WEXITSTATUS(status);
	sigset_t fatal;
	sigemptyset(&fatal);
	sigaddset(&fatal, WTERMSIG(status));
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	signal(WTERMSIG(status), SIG_DFL);
	sigprocmask(SIG_UNBLOCK, &fatal, NULL);
	raise(WTERMSIG(status));
	return 128 + WTERMSIG(status);
}

static bool check_arguments(const struct arguments *arguments, struct run *run) {
	const char *out = arguments->learn;
	if (!arguments->policy_count && !out)
		return !fail("exec needs a policy\n  fix: add --policy FILE, or --learn FILE to write one");
	return (!arguments->name ||
	        instance_name_is_sound(arguments->name, &(struct report){ .to = stderr })) &&
	       sudo_user_find(&run->sudo_user) &&
	       (!out || is_stdout(out) || geteuid() != 0 || may_write(run, out));
}

static bool start(struct run *run, const char *name) {
	if (!instance_claim(&run->instance, name) ||
	    !exec_network_open(&run->exec_network, run->setup, &run->instance))
		return false;
	while (!run->ready && read_events(run, 2 * MINUTE_MS))
		continue;
	AUTO_JSON json_t *request =
		must(json_pack("{ssss}", "command", "status", "name", run->instance.name));
	AUTO_JSON json_t *reply = NULL;
	if (run->ready && name && client_exchange(run->instance.socket, request, &reply) == 0)
		JSON_EACH(entry, json_object_get(json_object_get(reply, "result"), "sandboxes"))
			notices_take_status(&run->notices, entry);
	return run->ready;
}

static void run_release(struct run **run) {
	observed_free(&(*run)->observed);
	notices_free(&(*run)->notices);
	json_decref((*run)->setup);
	free((*run)->resolv_conf);
	free(*run);
}

/* Returns a wait status. */
static int run_and_tell(const struct arguments *arguments) {
	AUTO(run_release) struct run *run = must_alloc(sizeof *run);
	run->exec_network = (struct exec_network)EXEC_NETWORK_INIT;
	run->instance = (struct instance)INSTANCE_INIT;
	run->notices = (struct notices){ .name = run->instance.name, .quiet = arguments->quiet };
	if (check_arguments(arguments, run))
		run->setup = exec_network_configure(arguments->policies, arguments->policy_count,
		                                    arguments->learn, &run->resolv_conf);
	if (!run->setup)
		return W_EXITCODE(EXIT_USAGE, 0);
	int status = W_EXITCODE(EXIT_NOT_STARTED, 0);
	if (start(run, arguments->name)) {
		status = run_command(run, arguments->operands);
		finish(run);
		summarize(run);
	}
	exec_network_close(&run->exec_network);
	instance_release(&run->instance);
	if (run->ready && arguments->learn && !write_policy(run, arguments->learn, status) && !status)
		status = W_EXITCODE(EXIT_FAILURE, 0);
	return status;
}

int command_exec(const struct arguments *arguments) {
	signal(SIGCHLD, SIG_DFL);
	return end_like(run_and_tell(arguments));
}
