/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The daemon has the latest events, and the history on disk has earlier ones. Most are in both. */
#include "cli/client.h"
#include "cli/events.h"
#include "cli/history.h"
#include "policy/pattern.h"
#include "store/archive_events.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define POLL_MS 200
/* Before any is shown. It is more than the daemon keeps, in case events outrun the reader. */
#define PAGES_AT_MOST 64

struct log {
	const struct arguments *arguments;
	struct history_reader *history;
	struct event_reader reader;
	char name[NAME_SIZE]; /* what the sandbox is called, once that is known */
	size_t shown;
	json_t *lines, *numbers; /* of the daemon's latest events */
	size_t next;             /* among those */
	uint64_t missed;         /* earlier ones of this daemon's run */
};

static const char *wanted_name(const struct log *log) {
	return *log->name ? log->name : log->reader.name;
}

static bool is_about(const json_t *event, const char *host) {
	const char *own = get_text(event, "host");
	return strcmp(own, host) == 0 || strcmp(get_text(event, "address"), host) == 0 ||
	       (*own && strchr(host, '*') && pattern_matches(host, own));
}

static bool is_wanted(const struct log *log, const json_t *event) {
	const char *decision = log->arguments->decision, *name = wanted_name(log);
	if ((decision && strcasecmp(get_text(event, "decision"), decision) != 0) ||
	    (*log->history->host && !is_about(event, log->history->host)) ||
	    (log->arguments->since &&
	     json_number_value(json_object_get(event, "ts")) < (double)log->history->since))
		return false;
	return !name || strcmp(get_text(event, "sandbox"), name) == 0 ||
	       strcmp(get_text(event, "node"), name) == 0;
}

static void show_event(const struct log *log, const json_t *event) {
	if (log->arguments->json)
		show_json(event);
	else
		event_show_line(event);
}

static bool show_if_wanted(struct log *log, const json_t *line) {
	AUTO_JSON json_t *event = json_loads(json_string_value(line), 0, NULL);
	if (!event || !is_wanted(log, event))
		return false;
	show_event(log, event);
	log->shown++;
	return true;
}

static void take_name(struct log *log, const char *name) {
	if (*name)
		text_copy(log->name, sizeof log->name, name);
}

/* Returns an exit status. With no daemon, it is 0 and `error` tells. */
static int fetch_latest(struct log *log, int *error) {
	for (size_t pages = 0; pages < PAGES_AT_MOST; pages++) {
		AUTO_JSON json_t *reply = NULL;
		*error = events_fetch(&log->reader, &reply);
		if (*error)
			return client_found_no_daemon(*error) && !log->arguments->follow
			               ? 0
			               : client_explain_error(log->reader.socket, *error);
		if (get_number(reply, "status"))
			return client_print_reply(reply);
		const json_t *page = json_object_get(reply, "result");
		take_name(log, get_text(page, "name"));
		log->missed += get_number(page, "missed");
		json_array_extend(log->lines, json_object_get(page, "events"));
		json_array_extend(log->numbers, json_object_get(page, "numbers"));
		if (!json_is_true(json_object_get(page, "more")))
			break;
	}
	return 0;
}

static uint64_t next_number(const struct log *log) {
	return (uint64_t)json_integer_value(json_array_get(log->numbers, log->next));
}

static void show_latest(struct log *log, uint64_t before) {
	while (log->next < json_array_size(log->lines) && next_number(log) < before)
		show_if_wanted(log, json_array_get(log->lines, log->next++));
}

/* With those of the latest that come in between. */
static void show_saved(struct log *log) {
	const char *host = log->history->host;
	struct event_query query = { log->history->since, log->reader.skip_traffic,
		                     .words = { wanted_name(log),
		                                *host && !strchr(host, '*') ? host : NULL } };
	uint64_t skipped = 0;
	while (!query.done && !ferror(stdout)) {
		AUTO_JSON json_t *events = archive_events(&log->history->file, &query);
		JSON_EACH(event, events) {
			uint64_t number = get_number(event, "number");
			bool of_this_run = log->reader.cursor &&
			                   get_number(event, "run") == get_number(log->reader.cursor, "run");
			if (of_this_run)
				show_latest(log, number);
			/* It came after the latest were fetched. */
			if (of_this_run && log->next == json_array_size(log->lines))
				continue;
			log->next += of_this_run && next_number(log) == number;
			if (show_if_wanted(log, json_object_get(event, "line")))
				skipped += get_number(event, "skipped");
		}
	}
	if (skipped)
		fail("%" PRIu64 " events came too fast to be saved; `journalctl -u egwd` may have them",
		     skipped);
}

static int show_past(struct log *log) {
	const struct archive_file *file = &log->history->file;
	int error, status = fetch_latest(log, &error);
	if (status)
		return status;
	if (!log->arguments->follow || log->arguments->since) {
		history_reader_open(log->history, log->reader.name);
		take_name(log, log->history->name);
	}
	if (error && !file->db && !file->fault)
		return client_explain_error(log->reader.socket, error);
	show_saved(log);
	show_latest(log, UINT64_MAX);
	/* The daemon's group may ask for the latest events, though it cannot read the file. */
	if (file->fault && (error || log->arguments->since))
		return history_reader_explain(log->history);
	if (file->fault)
		fail("these are only the latest events: %s", file->fault);
	else if (!file->db && log->missed)
		fail("%" PRIu64 " earlier events are left out; --since shows them", log->missed);
	if (!log->reader.name || *log->name || log->shown)
		return EXIT_SUCCESS;
	fail("there is no sandbox or node named \"%s\" now", log->reader.name);
	return log->arguments->follow ? EXIT_SUCCESS : EXIT_FAILURE;
}

static void show_page(struct log *log, const json_t *page) {
	take_name(log, get_text(page, "name"));
	if (json_is_true(json_object_get(page, "restarted")))
		fail("the daemon has restarted; the last events before that may be missing");
	if (get_number(page, "missed")) {
		AUTO_JSON json_t *gap =
			must(json_pack("{sfsssI}", "ts", unix_time(), "event", "dropped_events", "count",
		                       (json_int_t)get_number(page, "missed")));
		show_event(log, gap);
	}
	JSON_EACH(line, json_object_get(page, "events"))
		show_if_wanted(log, line);
}

/* False once nobody reads the output, as after `| head`. */
static bool pause_for_more(void) {
	return poll(&(struct pollfd){ .fd = STDOUT_FILENO }, 1, POLL_MS) <= 0;
}

static int follow(struct log *log) {
	for (bool away = false, more = false;;) {
		if (fflush(stdout) != 0)
			return fail("cannot write the output: %s", strerror(errno));
		if (!more && !pause_for_more())
			return log->reader.name && !*log->name && !log->shown ? EXIT_FAILURE : EXIT_SUCCESS;
		AUTO_JSON json_t *reply = NULL;
		int error = events_fetch(&log->reader, &reply);
		if (error && !away)
			fail("the daemon does not answer; waiting for it");
		away = error;
		if (!error && get_number(reply, "status"))
			return client_print_reply(reply);
		const json_t *page = json_object_get(reply, "result");
		show_page(log, page);
		more = json_is_true(json_object_get(page, "more"));
	}
}

int command_log(const struct arguments *arguments) {
	const char *decision = arguments->decision;
	bool refusals = decision && strcasecmp(decision, "deny") == 0;
	if (decision && !refusals && strcasecmp(decision, "allow") != 0) {
		fail("--decision takes allow or deny, not \"%s\"", decision);
		return EXIT_USAGE;
	}
	AUTO(history_reader_end) struct history_reader history = { 0 };
	if (!history_reader_begin(&history, arguments))
		return EXIT_USAGE;
	AUTO_JSON json_t *lines = must(json_array());
	AUTO_JSON json_t *numbers = must(json_array());
	struct log log = { arguments, &history,
		           .reader = { history.paths->socket, arguments->sandbox, .skip_traffic = refusals },
		           .lines = lines, .numbers = numbers };
	int status = show_past(&log);
	if (!status && arguments->follow)
		status = follow(&log);
	events_release(&log.reader);
	return status;
}
