/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "control/notifier.h"

#include "base/child.h"
#include "base/program.h"

#include <errno.h>
#include <poll.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define UNSENT_ALERTS 1024 /* of each rank */
#define MESSAGE_SIZE (64 * KIB)
#define PAGE_EVERY_MS (SECOND_MS / 2) /* the notifier asks once a second at most */
#define TEXT_SIZE 512
#define WARNING_EVERY_MS SECOND_MS
#define HOOK_PAUSES_MS (2 * MINUTE_MS) /* between the tries of one hook, together */
#define STOP_PATIENCE_MS SECOND_MS

struct notifier {
	struct event_log *log;
	sd_event *loop; /* NULL in a command */
	metrics_writer *write_metrics;
	void *context;
	int fd;
	pid_t child;
	bool irreplaceable, warned;
	uint64_t next_start_ms, next_page_ms, next_warning_ms;
	uint64_t failures_due; /* it may report one for each alert, and no more */
	sd_event_source *source;
	struct inbox inbox;
	bool paging;
	char page_from[PAGE_PLACE_SIZE];
	/* What the socket has not taken yet. The counts start again once it has taken all of it. */
	struct {
		char *bytes;
		size_t size, sent, alerts[HOOK_RANKS];
	} out;
};

struct notifier *notifier_new(struct event_log *log) {
	struct notifier *notifier = must_alloc(sizeof *notifier);
	*notifier = (struct notifier){ .log = log, .fd = -1 };
	return notifier;
}

void notifier_serve(struct notifier *notifier, sd_event *loop, metrics_writer *write_metrics, void *context) {
	notifier->loop = loop;
	notifier->write_metrics = write_metrics;
	notifier->context = context;
}

static void forget_output(struct notifier *notifier) {
	free(notifier->out.bytes);
	memset(&notifier->out, 0, sizeof notifier->out);
}

static void disconnect(struct notifier *notifier) {
	notifier->source = sd_event_source_disable_unref(notifier->source);
	release_fd(&notifier->fd);
	notifier->fd = -1;
	forget_output(notifier);
	free(notifier->inbox.bytes);
	notifier->inbox = (struct inbox){ 0 };
	notifier->paging = false;
}

/* A socket that has broken is noticed by reading it. */
static void send_some(struct notifier *notifier) {
	ssize_t size = notifier->out.size
	                       ? send(notifier->fd, notifier->out.bytes + notifier->out.sent,
	                              notifier->out.size - notifier->out.sent, MSG_NOSIGNAL | MSG_DONTWAIT)
	                       : 0;
	notifier->out.sent += (size_t)MAX(size, 0);
	if (notifier->out.sent == notifier->out.size || (size < 0 && errno != EAGAIN))
		forget_output(notifier);
	if (notifier->source)
		sd_event_source_set_io_events(notifier->source, notifier->out.size || notifier->paging
		                                                        ? EPOLLIN | EPOLLOUT
		                                                        : EPOLLIN);
}

static void tell(struct notifier *notifier, const json_t *message) {
	AUTO_FREE char *line = json_line(message);
	size_t size = strlen(line);
	notifier->out.bytes = must(realloc(notifier->out.bytes, notifier->out.size + size + 1));
	memcpy(notifier->out.bytes + notifier->out.size, line, size + 1);
	notifier->out.size += size;
	send_some(notifier);
}

static void report_failure(struct notifier *notifier, const json_t *failure) {
	static const char *const keys[] = { "alert", "sandbox", "node", "command", "reason" };
	struct event_line event = event_begin("hook_failed", NULL, unix_time());
	EACH(key, keys, COUNT(keys)) {
		char text[TEXT_SIZE];
		text_copy(text, sizeof text, get_text(failure, *key));
		line_text(&event.line, *key, text);
	}
	if (!notifier->loop)
		log_warning(notifier->log, "the hook %.512s failed: %.512s", get_text(failure, "command"),
		            get_text(failure, "reason"));
	log_event(notifier->log, &event, WEIGHT_NOTICE);
}

/* No number of requests may cost the packets more time. */
static void begin_page(struct notifier *notifier) {
	if (!notifier->loop || !(*notifier->log->config)->metrics_port || notifier->paging ||
	    boot_clock_ms() < notifier->next_page_ms)
		return;
	notifier->paging = true;
	*notifier->page_from = '\0';
	send_some(notifier);
}

/* One for each turn of the loop, so that packets are served in between. */
static void send_part(struct notifier *notifier) {
	bool first = !*notifier->page_from;
	json_t *texts = notifier->write_metrics(notifier->context, notifier->page_from);
	notifier->paging = *notifier->page_from;
	notifier->next_page_ms = boot_clock_ms() + PAGE_EVERY_MS;
	AUTO_JSON json_t *part = must(json_pack("{sssosbsb}", "type", "page", "texts", texts, "first", first,
	                                        "last", !notifier->paging));
	tell(notifier, part);
}

static void on_message(void *context, const char *type, const json_t *message) {
	struct notifier *notifier = context;
	if (strcmp(type, "scrape") == 0) {
		begin_page(notifier);
	} else if (strcmp(type, "failure") == 0 && notifier->failures_due) {
		notifier->failures_due--;
		report_failure(notifier, message);
	} else if (strcmp(type, "warning") == 0 && boot_clock_ms() >= notifier->next_warning_ms) {
		notifier->next_warning_ms = boot_clock_ms() + WARNING_EVERY_MS;
		log_warning(notifier->log, "%.512s", get_text(message, "text"));
	}
}

static bool hear(struct notifier *notifier) {
	return inbox_read(&notifier->inbox, notifier->fd, MESSAGE_SIZE, on_message, notifier);
}

static int on_ready(sd_event_source *source, int fd, uint32_t events, void *context) {
	struct notifier *notifier = context;
	(void)source, (void)fd;
	send_some(notifier);
	if (notifier->paging && !notifier->out.size)
		send_part(notifier);
	if (!(events & ~(uint32_t)EPOLLOUT) || hear(notifier))
		return 0;
	disconnect(notifier);
	log_warning(
		notifier->log, "the notifier has ended, and the alerts that waited for the hook are lost%s",
		notifier->irreplaceable ? "\n  fix: restart egwd; there are no hooks or metrics until then"
					: "; starting another");
	return 0;
}

static int connect_to(const char *path) {
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	text_copy(address.sun_path, sizeof address.sun_path, path);
	AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
		return -errno;
	int connected = fd;
	fd = -1;
	return connected;
}

static int start_child(const char *path, pid_t *pid) {
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return -errno;
	int error =
		child_start((const char *const[]){ path, NULL }, ends[1], STDERR_FILENO, STDERR_FILENO, pid);
	close(ends[1]);
	if (error)
		close(ends[0]);
	return error ?: ends[0];
}

/* Returns whether there is a notifier. */
static bool reach(struct notifier *notifier) {
	if (notifier->fd < 0 && !notifier->irreplaceable && !notifier->child &&
	    boot_clock_ms() >= notifier->next_start_ms) {
		const char *socket = getenv("EGWD_NOTIFIER");
		AUTO_FREE char *path = socket ? must_copy(socket) : program_path("egwd-notify");
		int fd = socket ? connect_to(path) : start_child(path, &notifier->child);
		if (fd < 0 && !notifier->warned)
			log_warning(notifier->log,
			            "no hooks or metrics without the notifier: %s: %s\n  fix: %s", path,
			            strerror(-fd),
			            socket ? "systemctl start egwd-notify.socket"
			                   : "install egwd again; it is more than one file");
		notifier->warned = fd < 0;
		notifier->fd = MAX(fd, -1);
		notifier->next_start_ms = boot_clock_ms() + SECOND_MS;
	}
	if (notifier->fd >= 0 && !notifier->source && notifier->loop)
		sd_event_add_io(notifier->loop, &notifier->source, notifier->fd, EPOLLIN | EPOLLOUT, on_ready,
		                notifier);
	return notifier->fd >= 0;
}

static bool is_wanted(const struct notifier *notifier) {
	const struct config *config = *notifier->log->config;
	return config->hook || config->metrics_port;
}

void notifier_start_early(struct notifier *notifier) {
	if (getenv("EGWD_NOTIFIER"))
		return;
	AUTO_FREE char *path = program_path("egwd-notify");
	int fd = start_child(path, &notifier->child);
	if (fd < 0 && is_wanted(notifier))
		fail("no hooks or metrics without the notifier: %s: %s\n  fix: install egwd again, and "
		     "restart it",
		     path, strerror(-fd));
	notifier->fd = MAX(fd, -1);
	notifier->irreplaceable = true;
}

void notifier_alert(struct notifier *notifier, const char *line, enum hook_rank rank) {
	const struct config *config = *notifier->log->config;
	bool reached = reach(notifier);
	if (!reached || notifier->out.alerts[rank] >= UNSENT_ALERTS) {
		AUTO_JSON json_t *failure = must(json_loads(line, 0, NULL));
		put_text(failure, "alert", get_text(failure, "event"));
		put_text(failure, "command", config->hook[0]);
		put_text(failure, "reason",
		         reached ? "too many alerts were already waiting for it"
		                 : "the notifier is not running");
		report_failure(notifier, failure);
		return;
	}
	AUTO_JSON json_t *alert = must(json_pack("{ss}", "type", "alert"));
	json_t *command = put_array(alert, "command");
	for (char **argument = config->hook; *argument; argument++)
		json_array_append_new(command, json_text(*argument));
	put_number(alert, "timeout_ms", config->hook_timeout_ms);
	put_number(alert, "retries", config->hook_retries);
	put_number(alert, "rank", rank);
	put_text(alert, "event", line);
	notifier->out.alerts[rank]++;
	notifier->failures_due++;
	tell(notifier, alert);
}

void notifier_tick(struct notifier *notifier) {
	const struct config *config = *notifier->log->config;
	if (notifier->child && waitpid(notifier->child, NULL, WNOHANG) != 0)
		notifier->child = 0;
	if ((notifier->fd < 0 && !is_wanted(notifier)) || !reach(notifier) || notifier->out.size)
		return;
	AUTO_JSON json_t *listen = must(json_pack("{ss}", "type", "listen"));
	put_address(listen, "address", &config->metrics_address);
	put_number(listen, "port", config->metrics_port);
	tell(notifier, listen);
}

/* Not for ever, since a hook can stop the notifier. */
static void await_hooks(struct notifier *notifier) {
	const struct config *config = *notifier->log->config;
	uint64_t until_ms =
		boot_clock_ms() + config->hook_timeout_ms * (config->hook_retries + 1) + HOOK_PAUSES_MS;
	while (boot_clock_ms() < until_ms &&
	       poll(&(struct pollfd){ notifier->fd, POLLIN, 0 }, 1,
	            (int)less_or_zero(until_ms, boot_clock_ms())) > 0 &&
	       hear(notifier))
		continue;
}

void notifier_close(struct notifier *notifier) {
	notifier->source = sd_event_source_disable_unref(notifier->source);
	uint64_t until_ms = boot_clock_ms() + STOP_PATIENCE_MS;
	while (notifier->out.size && poll(&(struct pollfd){ notifier->fd, POLLOUT, 0 }, 1,
	                                  (int)less_or_zero(until_ms, boot_clock_ms())) > 0)
		send_some(notifier);
	if (!notifier->loop && !notifier->irreplaceable && shutdown(notifier->fd, SHUT_WR) == 0)
		await_hooks(notifier);
	disconnect(notifier);
	free(notifier);
}
