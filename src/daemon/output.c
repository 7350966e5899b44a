/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/output.h"

#include "base/escape.h"
#include "base/spool.h"
#include "daemon/logbook.h"
#include "daemon/notifier.h"

#include <syslog.h>
#include <unistd.h>

struct output {
	struct spool *events, *warnings; /* NULL unless serving */
	struct logbook *logbook;
	uint64_t dropped, untold;
};

static bool write_line(const struct output *output, const char *line, bool urgent) {
	if (output->events)
		return spool_write(output->events, line, urgent);
	syslog(LOG_DAEMON | LOG_NOTICE, "%s", line);
	return true;
}

void output_open(struct daemon *daemon) {
	struct output *output = daemon->output = must_alloc(sizeof *output);
	if (daemon->serving) {
		output->events = spool_open(STDOUT_FILENO);
		output->warnings = spool_open(STDERR_FILENO);
	}
	output->logbook = logbook_open();
}

void output_close(struct output *output) {
	if (!output)
		return;
	spool_close(output->events);
	spool_close(output->warnings);
	logbook_close(output->logbook);
	free(output);
}

uint64_t output_dropped(const struct output *output) {
	return output->dropped + spool_lost(output->events);
}

struct logbook *output_logbook(const struct output *output) {
	return output->logbook;
}

json_t *event_new(const char *name) {
	json_t *event = must(json_object());
	json_object_set_new_nocheck(event, "ts", json_real(unix_time()));
	put_text(event, "event", name);
	return event;
}

void event_put_sandbox(json_t *event, const struct sandbox *sandbox) {
	if (sandbox && !sandbox_is_node(sandbox))
		put_text(event, "sandbox", sandbox->name);
	if (sandbox && sandbox->node)
		put_text(event, "node", sandbox->node->name);
}

json_t *event_about(const char *name, const struct sandbox *sandbox) {
	json_t *event = event_new(name);
	event_put_sandbox(event, sandbox);
	return event;
}

enum weight { TRAFFIC, REFUSAL, NOTICE, ALERT, GRAVE_ALERT };

/* Takes the line. */
static void emit(struct daemon *daemon, const char *name, char *line, enum weight weight) {
	static const enum chapter chapters[] = { CHAPTER_TRAFFIC, CHAPTER_REFUSALS, CHAPTER_NOTICES };
	struct output *output = daemon->output;
	bool urgent = weight >= NOTICE;
	if (output->untold) {
		struct line gap = event_begin("dropped_events", NULL, unix_time());
		line_number(&gap, "count", output->untold);
		AUTO_FREE char *gap_line = line_end(&gap);
		if (write_line(output, gap_line, false))
			output->untold = 0;
	}
	if ((output->untold && !urgent) || !write_line(output, line, urgent)) {
		output->dropped++;
		output->untold++;
	}
	const struct config *config = daemon->config;
	bool hooked = config && config->hook &&
	              (weight >= ALERT || (config->hook_warnings && strcmp(name, "budget_warning") == 0) ||
	               (config->hook_throttles && strcmp(name, "throttle") == 0));
	AUTO_FREE char *alert = hooked ? must_copy(line) : NULL;
	logbook_add(output->logbook, chapters[MIN(weight, NOTICE)], name, line);
	if (hooked)
		notifier_alert(daemon, alert,
		               weight == GRAVE_ALERT ? HOOK_GRAVE
		               : weight == ALERT     ? HOOK_LESSER
		                                     : HOOK_NOTICE);
}

static void emit_tree(struct daemon *daemon, json_t *event, enum weight weight) {
	emit(daemon, get_text(event, "event"), json_line(event), weight);
	json_decref(event);
}

void output_event(struct daemon *daemon, json_t *event) {
	emit_tree(daemon, event, NOTICE);
}

void output_alert(struct daemon *daemon, json_t *event) {
	emit_tree(daemon, event, GRAVE_ALERT);
}

void output_request(struct daemon *daemon, struct line *event, bool allowed) {
	emit(daemon, "request", line_end(event), allowed ? TRAFFIC : REFUSAL);
}

static enum weight weight_of(const struct event *event) {
	switch (event->kind) {
	case EVENT_DNS:
	case EVENT_FLOW:
	case EVENT_FLOW_END:
		return event->refusal ? REFUSAL : TRAFFIC;
	case EVENT_WARNING:
	case EVENT_THROTTLE:
		return NOTICE;
	default:
		return ALERT;
	}
}

void output_judged(void *daemon, const struct event *event) {
	emit(daemon, event_name(event->kind), event_line(event, unix_time()), weight_of(event));
}

void output_warn(struct daemon *daemon, const char *format, ...) {
	FORMAT_ARGUMENTS(text, format);
	if (!daemon->output->warnings) {
		fail("%s", text);
		return;
	}
	AUTO_FREE char *shown = escape_text(text, true);
	AUTO_FREE char *line = must_format("egwd: %s\n", shown);
	spool_write(daemon->output->warnings, line, true);
}
