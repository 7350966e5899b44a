/* SPDX-License-Identifier: GPL-2.0-or-later */
/* egwd-notify runs hooks and serves metrics for the daemon on its stdin. It ends once both are done with. */
#include "base/privilege.h"
#include "notify/hook.h"
#include "notify/metrics.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <pwd.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define DAEMON STDIN_FILENO
#define PAGE_PATIENCE_MS (5 * SECOND_MS)

struct place {
	struct address address;
	uint16_t port;
};

struct notifier {
	struct inbox inbox;
	bool ended; /* the daemon will send no more */
	struct hooks *hooks;
	struct metrics *metrics;
	struct place wanted, tried;
	bool listen_due, warned;
	json_t *parts; /* of the page that is arriving */
	char *page;
};

/* Takes the message. Any thread may call it. Returns false if the daemon has gone. */
static bool tell_daemon(json_t *message) {
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	AUTO_FREE char *line = json_line(message);
	json_decref(message);
	pthread_mutex_lock(&lock);
	bool sent = send(DAEMON, line, strlen(line), MSG_NOSIGNAL) >= 0;
	pthread_mutex_unlock(&lock);
	return sent;
}

static void report_failure(const char *command, const char *event, const char *cause) {
	AUTO_JSON json_t *alert = json_loads(event, 0, NULL);
	json_t *failure = must(json_pack("{ss}", "type", "failure"));
	put_text(failure, "alert", get_text(alert, "event"));
	put_text(failure, "sandbox", get_text(alert, "sandbox"));
	put_text(failure, "node", get_text(alert, "node"));
	put_text(failure, "command", command);
	put_text(failure, "reason", cause);
	if (!tell_daemon(failure))
		fail("the hook %s failed for a %s of %s: %s", command, get_text(alert, "event"),
		     get_text(alert, *get_text(alert, "sandbox") ? "sandbox" : "node"), cause);
}

/* Prometheus wants each family's lines together. */
static char *join_parts(json_t *parts) {
	char *page;
	size_t size;
	FILE *to = must(open_memstream(&page, &size));
	for (size_t family = 0; family < json_array_size(json_array_get(parts, 0)); family++)
		JSON_EACH(texts, parts)
			fputs(json_string_value(json_array_get(texts, family)) ?: "", to);
	fclose(to);
	return page;
}

static void take_part(struct notifier *notifier, const json_t *part) {
	if (json_is_true(json_object_get(part, "first"))) {
		json_decref(notifier->parts);
		notifier->parts = must(json_array());
	}
	json_array_append(notifier->parts, json_object_get(part, "texts"));
	if (!notifier->parts || !json_is_true(json_object_get(part, "last")))
		return;
	free(notifier->page);
	notifier->page = join_parts(notifier->parts);
	json_decref(notifier->parts);
	notifier->parts = NULL;
}

static void on_message(void *context, const char *type, const json_t *message) {
	struct notifier *notifier = context;
	if (strcmp(type, "alert") == 0) {
		hooks_run(notifier->hooks, message);
	} else if (strcmp(type, "listen") == 0) {
		notifier->wanted = (struct place){ .port = (uint16_t)get_number(message, "port") };
		address_parse(get_text(message, "address"), &notifier->wanted.address);
		notifier->listen_due = true;
	} else if (strcmp(type, "page") == 0) {
		take_part(notifier, message);
	}
}

static void hear_daemon(struct notifier *notifier) {
	notifier->ended |= !inbox_read(&notifier->inbox, DAEMON, SIZE_MAX, on_message, notifier);
}

/* Alerts are still taken while this waits. */
static char *fetch_page(void *context) {
	struct notifier *notifier = context;
	free(notifier->page); /* one that came too late */
	notifier->page = NULL;
	tell_daemon(must(json_pack("{ss}", "type", "scrape")));
	uint64_t until_ms = boot_clock_ms() + PAGE_PATIENCE_MS;
	while (!notifier->page && !notifier->ended &&
	       poll(&(struct pollfd){ DAEMON, POLLIN, 0 }, 1, (int)less_or_zero(until_ms, boot_clock_ms())) >
	               0)
		hear_daemon(notifier);
	char *page = notifier->page;
	notifier->page = NULL;
	return page;
}

/* A port that is taken draws one warning, and the daemon's next "listen" tries it again. */
static void listen_as_told(struct notifier *notifier) {
	const struct place *wanted = &notifier->wanted;
	notifier->listen_due = false;
	if (wanted->port != notifier->tried.port ||
	    !address_equal(&wanted->address, &notifier->tried.address)) {
		metrics_close(notifier->metrics);
		notifier->metrics = NULL;
		notifier->warned = false;
		notifier->tried = *wanted;
	}
	if (notifier->metrics || !wanted->port)
		return;
	notifier->metrics = metrics_open(&wanted->address, wanted->port, fetch_page, notifier);
	if (notifier->metrics || notifier->warned)
		return;
	int error = errno;
	AUTO_FREE char *text =
		must_format("cannot serve metrics on %s port %u: %s; trying again every second\n  fix: %s",
	                    address_text(&wanted->address).text, wanted->port, strerror(error),
	                    error == EACCES ? "give `metrics` a port above 1023, and reload"
	                                    : "free the port, or change `metrics` and reload");
	tell_daemon(must(json_pack("{ssso}", "type", "warning", "text", json_text(text))));
	notifier->warned = true;
}

static int serve(void) {
	struct notifier notifier = { .hooks = hooks_open(report_failure) };
	while (!notifier.ended) {
		struct metrics *metrics = notifier.metrics;
		struct pollfd watched[] = { { DAEMON, POLLIN, 0 },
			                    { metrics ? metrics_fd(metrics) : -1, POLLIN, 0 } };
		poll(watched, COUNT(watched), metrics ? metrics_wait_ms(metrics) : -1);
		if (watched[0].revents)
			hear_daemon(&notifier);
		if (metrics && !notifier.ended)
			metrics_serve(metrics);
		if (notifier.listen_due && !notifier.ended)
			listen_as_told(&notifier);
	}
	metrics_close(notifier.metrics); /* first, since the next daemon's notifier wants the port */
	hooks_close(notifier.hooks);
	free(notifier.inbox.bytes);
	free(notifier.page);
	json_decref(notifier.parts);
	return EXIT_SUCCESS;
}

/* The daemon has confined itself by now, so it could not start another. */
static int serve_with_restarts(void) {
	for (;; sleep(1)) {
		int status;
		pid_t pid = fork();
		if (pid == 0)
			return serve();
		if (pid < 0 || waitpid(pid, &status, 0) < 0)
			return fail("cannot start the notifier: %m");
		if (WIFEXITED(status))
			return WEXITSTATUS(status);
		fail("the notifier ended with signal %d, and the alerts that waited are lost; starting "
		     "another",
		     WTERMSIG(status));
	}
}

static bool confine(void) {
	uid_t before = getuid();
	const struct passwd *account = getpwnam("egwd-notify");
	if (!privilege_become_if_able(account ? account->pw_uid : NOBODY, account ? account->pw_gid : NOBODY,
	                              0))
		return false;
	account = getuid() == before ? NULL : getpwuid(getuid());
	if (account) {
		setenv("HOME", account->pw_dir, 1);
		setenv("USER", account->pw_name, 1);
		setenv("LOGNAME", account->pw_name, 1);
	}
	/* So that a hook, which has the same user, cannot take the socket from this process. */
	return prctl(PR_SET_DUMPABLE, 0UL, 0UL, 0UL, 0UL) == 0;
}

int main(void) {
	struct stat input;
	if (fstat(DAEMON, &input) < 0 || !S_ISSOCK(input.st_mode)) {
		fail("this program is started by the daemon, or by egwd-notify.socket");
		return EXIT_USAGE;
	}
	if (!confine())
		return fail("the notifier cannot give up privileges: %m");
	signal(SIGPIPE, SIG_IGN);
	return serve_with_restarts();
}
