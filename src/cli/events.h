/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Reading the daemon's latest events, and putting them into words. */
#pragma once

#include "cli/cli.h"
#include "cli/show.h"

struct event_reader {
	const char *socket;
	const char *name;  /* a sandbox or node for the daemon to look up; may be NULL */
	bool skip_traffic; /* only refusals and notices */
	json_t *cursor;
};

/* Fetches the next page; daemon/logbook.h describes the reply's "result". Returns 0 or -errno. */
int events_fetch(struct event_reader *reader, json_t **reply);
void events_release(struct event_reader *reader);

struct event_words {
	struct words time;
	const char *who, *verb; /* these last as long as the event */
	enum style style;
	char *details;
};

struct event_words event_words(const json_t *event);
void event_words_release(struct event_words *words);
/* "lookup NAME", or "HOST:PORT". The caller frees it. */
char *event_peer_text(const json_t *event);
void event_show_line(const json_t *event);

/* "512 KiB of 1 MiB", from an event or from a budget in the status. */
struct words usage_text(const json_t *budget);
enum style usage_style(const json_t *budget);
