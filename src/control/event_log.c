/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "control/event_log.h"

#include "base/escape.h"
#include "base/spool.h"
#include "control/notifier.h"

#include <syslog.h>
#include <unistd.h>

void event_log_open(struct event_log *log, struct config *const *config) {
	*log = (struct event_log){ config, .ring = event_ring_open(), .notifier = notifier_new(log) };
}

void event_log_spool(struct event_log *log) {
	log->events = spool_open(STDOUT_FILENO);
	log->warnings = spool_open(STDERR_FILENO);
}

void event_log_close(struct event_log *log) {
	notifier_close(log->notifier);
	spool_close(log->events);
	spool_close(log->warnings);
	event_ring_close(log->ring);
}

uint64_t event_log_dropped(const struct event_log *log) {
	return log->dropped + spool_lost(log->events);
}

static bool write_line(const struct event_log *log, const char *line, bool urgent) {
	if (log->events)
		return spool_write(log->events, line, urgent);
	syslog(LOG_DAEMON | LOG_NOTICE, "%s", line);
	return true;
}

static bool is_for_hook(const struct config *config, const char *name, enum weight weight) {
	return config && config->hook &&
	       (weight >= WEIGHT_ALERT || (config->hook_warnings && strcmp(name, "budget_warning") == 0) ||
	        (config->hook_throttles && strcmp(name, "throttle") == 0));
}

void log_event(struct event_log *log, struct event_line *event, enum weight weight) {
	static const enum event_class classes[] = { CLASS_TRAFFIC, CLASS_REFUSALS, CLASS_NOTICES };
	static const enum hook_rank ranks[] = { HOOK_NOTICE, HOOK_LESSER, HOOK_GRAVE };
	bool urgent = weight >= WEIGHT_NOTICE;
	char *line = line_end(&event->line);
	if (log->untold) {
		struct event_line gap = event_begin("dropped_events", NULL, unix_time());
		line_number(&gap.line, "count", log->untold);
		AUTO_FREE char *gap_line = line_end(&gap.line);
		if (write_line(log, gap_line, false))
			log->untold = 0;
	}
	if ((log->untold && !urgent) || !write_line(log, line, urgent)) {
		log->dropped++;
		log->untold++;
	}
	AUTO_FREE char *alert =
		urgent && is_for_hook(*log->config, event->name, weight) ? must_copy(line) : NULL;
	struct logged_event logged = { event->subject, line, .class = classes[MIN(weight, WEIGHT_NOTICE)] };
	event_ring_number(log->ring, &logged);
	if (log->keep && !log->keep(log->keeper, &logged) && logged.class == CLASS_TRAFFIC)
		logged.class = CLASS_FLOOD;
	event_ring_add(log->ring, logged.class, event->name, line);
	if (alert)
		notifier_alert(log->notifier, alert, ranks[weight - WEIGHT_NOTICE]);
}

static enum weight weight_of(const struct event *event) {
	switch (event->kind) {
	case EVENT_DNS:
	case EVENT_FLOW:
	case EVENT_FLOW_END:
	case EVENT_FLOW_PROGRESS:
		return event->refusal ? WEIGHT_REFUSAL : WEIGHT_TRAFFIC;
	case EVENT_WARNING:
	case EVENT_THROTTLE:
		return WEIGHT_NOTICE;
	default:
		return WEIGHT_ALERT;
	}
}

void log_judged(void *log, const struct event *event) {
	struct event_line line = event_of(event, unix_time());
	log_event(log, &line, weight_of(event));
}

void log_warning(struct event_log *log, const char *format, ...) {
	FORMAT_ARGUMENTS(text, format);
	if (!log->warnings) {
		fail("%s", text);
		return;
	}
	AUTO_FREE char *shown = escape_text(text, true);
	AUTO_FREE char *line = must_format("egwd: %s\n", shown);
	spool_write(log->warnings, line, true);
}
