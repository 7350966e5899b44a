/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/top_pending.h"

#include "cli/client.h"
#include "cli/grant.h"

#include <string.h>

#define ENTRIES_SHOWN 8
#define REPLY_SHOWN_MS (5 * SECOND_MS)

static int count_of(const struct top_pending *pending) {
	return (int)json_array_size(pending->list);
}

static void select_entry(struct top_pending *pending, int place) {
	json_decref(pending->selected);
	pending->selected = json_incref(json_array_get(pending->list, (size_t)place));
}

static bool is_same_grant(const json_t *a, const json_t *b) {
	return strcmp(get_text(a, "sandbox"), get_text(b, "sandbox")) == 0 &&
	       strcmp(get_text(a, "host"), get_text(b, "host")) == 0 &&
	       get_number(a, "port") == get_number(b, "port") &&
	       get_number(a, "bytes") == get_number(b, "bytes");
}

/* -1 if nothing in the list is selected. */
static int place_selected(const struct top_pending *pending) {
	for (int place = 0; place < count_of(pending); place++)
		if (is_same_grant(pending->selected, json_array_get(pending->list, (size_t)place)))
			return place;
	return -1;
}

void top_pending_fetch(struct top_pending *pending, const char *socket, const char *name) {
	AUTO_JSON json_t *request = must(json_pack("{ssss*}", "command", "pending", "name", name));
	AUTO_JSON json_t *reply = NULL;
	client_exchange_pages(socket, request, &reply);
	json_decref(pending->list);
	pending->list = json_incref(json_object_get(json_object_get(reply, "result"), "pending"));
	if (!pending->selected)
		select_entry(pending, 0);
	if (boot_clock_ms() >= pending->reply_until_ms) {
		json_decref(pending->reply);
		pending->reply = NULL;
	}
}

void top_pending_select_next(struct top_pending *pending) {
	if (count_of(pending))
		select_entry(pending, (place_selected(pending) + 1) % count_of(pending));
}

void top_pending_grant(struct top_pending *pending, const char *socket) {
	if (place_selected(pending) < 0)
		return;
	AUTO_JSON json_t *request = grant_request_for(pending->selected);
	put_text(request, "reason", "granted in egwd top");
	json_decref(pending->reply);
	pending->reply = NULL;
	int error = client_exchange(socket, request, &pending->reply);
	if (error)
		pending->reply = json_pack("{siss}", "status", 1, "message", strerror(-error));
	pending->reply_until_ms = boot_clock_ms() + REPLY_SHOWN_MS;
}

static int entries_shown(const struct top_pending *pending, const struct screen *screen) {
	return MIN(count_of(pending),
	           screen->live ? MIN(MAX(screen->rows / 6, 1), ENTRIES_SHOWN) : count_of(pending));
}

int top_pending_rows(const struct top_pending *pending, const struct screen *screen) {
	return count_of(pending) || pending->reply
	               ? 2 + entries_shown(pending, screen) + (pending->reply != NULL)
	               : 0;
}

static void draw_entry(struct screen *screen, const json_t *entry, bool selected) {
	AUTO_FREE char *target = grant_target(entry);
	enum style style = selected ? BOLD : PLAIN;
	screen_put(screen, style, "%c %-8.24s ", selected ? '>' : ' ',
	           get_text(entry, *get_text(entry, "alias") ? "alias" : "sandbox"));
	/* The end of a name says whose it is. */
	int cut = (int)strlen(target) - MAX(screen->columns - screen->column, 2);
	screen_put(screen, style, cut > 0 ? "<%s" : "%s", target + (cut > 0 ? cut + 1 : 0));
	if (get_number(entry, "bytes"))
		screen_put(screen, style, ", %s more", size_text(get_number(entry, "bytes")).text);
	screen_put(screen, PLAIN, "  %s", pending_counts(entry).text);
	screen_end_row(screen);
}

void top_pending_draw(const struct top_pending *pending, struct screen *screen) {
	int shown = entries_shown(pending, screen), place = screen->live ? place_selected(pending) : -1;
	int first = MAX(place - shown + 1, 0);
	if (!top_pending_rows(pending, screen))
		return;
	screen_end_row(screen);
	screen_put(screen, BOLD, "%d pending", count_of(pending));
	if (screen->live && shown)
		screen_put(screen, PLAIN, "; tab selects, g grants for an hour");
	screen_end_row(screen);
	for (int i = first; i < first + shown; i++)
		draw_entry(screen, json_array_get(pending->list, (size_t)i), i == place);
	if (pending->reply) {
		const char *message = get_text(pending->reply, "message");
		screen_put(screen, get_number(pending->reply, "status") ? BAD : GOOD, "  %.*s",
		           (int)strcspn(message, "\n"), message);
		screen_end_row(screen);
	}
}

void top_pending_release(struct top_pending *pending) {
	json_decref(pending->list);
	json_decref(pending->selected);
	json_decref(pending->reply);
}
