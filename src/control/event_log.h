/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Events go to stdout, the ring, the history and the hook, and warnings to stderr. None ever waits for a
 * reader. */
#pragma once

#include "control/event.h"
#include "control/event_ring.h"

struct event_log {
	struct config *const *config;
	struct spool *events, *warnings; /* without these, events go to syslog */
	struct event_ring *ring;
	struct notifier *notifier;
	/* Saves an event, and returns false if its sandbox is flooding the log. May be NULL. */
	bool (*keep)(void *keeper, const struct logged_event *event);
	void *keeper;
	uint64_t dropped, untold;
};

/* The first two are the first to be dropped. Alerts also go to the hook. */
enum weight { WEIGHT_TRAFFIC, WEIGHT_REFUSAL, WEIGHT_NOTICE, WEIGHT_ALERT, WEIGHT_GRAVE_ALERT };

void event_log_open(struct event_log *log, struct config *const *config);
/* For the daemon. Starts the threads that write. */
void event_log_spool(struct event_log *log);
void event_log_close(struct event_log *log);
uint64_t event_log_dropped(const struct event_log *log);

/* Ends an event from event_begin(). */
void log_event(struct event_log *log, struct event_line *event, enum weight weight);
/* The judge's listener. */
void log_judged(void *log, const struct event *event);
void log_warning(struct event_log *log, const char *format, ...) PRINTF(2, 3);
