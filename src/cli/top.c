/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/client.h"
#include "cli/events.h"
#include "cli/pools.h"
#include "cli/top_pending.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define RECENT_KEPT 8
#define PAGES_AT_MOST 32

struct top {
	struct screen screen;
	struct event_reader reader;
	json_t *status; /* NULL while the daemon is away */
	json_t *recent; /* oldest first */
	struct top_pending pending;
	int scroll;
};

/* A row of the table: a heading, a budget, a host that has none, or a control node's part in a pool. */
struct row {
	const json_t *entry, *host, *budget;
	bool first; /* of its host */
	const json_t *part;
};

static bool is_bad_news(const json_t *event) {
	return strcmp(get_text(event, "decision"), "deny") == 0 || json_object_get(event, "limit") ||
	       json_object_get(event, "reason_code");
}

static void fetch_recent(struct top *top) {
	bool more = true;
	for (int pages = 0; more && pages < PAGES_AT_MOST; pages++) {
		AUTO_JSON json_t *reply = NULL;
		events_fetch(&top->reader, &reply);
		const json_t *page = json_object_get(reply, "result");
		more = json_is_true(json_object_get(page, "more"));
		JSON_EACH(line, json_object_get(page, "events")) {
			AUTO_JSON json_t *event = json_loads(json_string_value(line), 0, NULL);
			const char *name = get_text(page, "name");
			if (is_bad_news(event) && (!*name || strcmp(get_text(event, "sandbox"), name) == 0 ||
			                           strcmp(get_text(event, "node"), name) == 0))
				json_array_append(top->recent, event);
			if (json_array_size(top->recent) > RECENT_KEPT)
				json_array_remove(top->recent, 0);
		}
	}
}

static void fetch_status(struct top *top) {
	AUTO_JSON json_t *request = must(json_pack("{ss}", "command", "status"));
	AUTO_JSON json_t *reply = NULL;
	put_text(request, "name", top->reader.name);
	client_exchange_pages(top->reader.socket, request, &reply);
	json_decref(top->status);
	top->status = json_incref(json_object_get(reply, "result"));
}

static double share_used(const json_t *budget) {
	return (double)get_number(budget, "used") / (double)MAX(get_number(budget, "limit_value"), 1);
}

static bool is_stopped(const json_t *entry) {
	return get_number(entry, "since") || json_object_get(entry, "policy_fault");
}

/* What is stopped comes first, then what is nearest to a limit. */
static double urgency(const json_t *entry) {
	double most = 0;
	JSON_EACH(host, json_object_get(entry, "hosts"))
		JSON_EACH(budget, json_object_get(host, "budgets"))
			most = MAX(most, MIN(share_used(budget), 1));
	return is_stopped(entry) ? 2 : most;
}

struct ranked {
	const json_t *entry;
	double urgency;
};

static int by_urgency(const void *left, const void *right) {
	const struct ranked *a = left, *b = right;
	if (a->urgency != b->urgency)
		return a->urgency < b->urgency ? 1 : -1;
	return strverscmp(get_text(a->entry, "name"), get_text(b->entry, "name"));
}

static size_t list_rows(const json_t *status, struct row **rows) {
	AUTO_FREE struct ranked *entries = NULL;
	size_t entry_count = 0, count = 0;
	JSON_EACH(sandbox, json_object_get(status, "sandboxes"))
		*APPEND(entries, entry_count) = (struct ranked){ sandbox, urgency(sandbox) };
	JSON_EACH(node, json_object_get(status, "nodes"))
		if (is_stopped(node) || json_array_size(json_object_get(node, "hosts")))
			*APPEND(entries, entry_count) = (struct ranked){ node, urgency(node) };
	if (entries)
		qsort(entries, entry_count, sizeof *entries, by_urgency);
	JSON_EACH(pool, json_object_get(status, "pools")) {
		*APPEND(*rows, count) = (struct row){ .entry = pool };
		JSON_EACH(budget, json_object_get(pool, "budgets"))
			*APPEND(*rows, count) = (struct row){ pool, .budget = budget };
		JSON_EACH(part, json_object_get(pool, "control_nodes"))
			*APPEND(*rows, count) = (struct row){ pool, .part = part };
	}
	EACH(ranked, entries, entry_count) {
		*APPEND(*rows, count) = (struct row){ .entry = ranked->entry };
		JSON_EACH(host, json_object_get(ranked->entry, "hosts")) {
			const json_t *budgets = json_object_get(host, "budgets");
			for (size_t i = 0; i < MAX(json_array_size(budgets), 1); i++)
				*APPEND(*rows, count) =
					(struct row){ ranked->entry, host, json_array_get(budgets, i),
					              .first = i == 0 };
		}
	}
	return count;
}

static void draw_heading(struct screen *screen, const json_t *entry) {
	uint64_t since = get_number(entry, "since"), refused = 0;
	size_t grants = json_array_size(json_object_get(entry, "grants"));
	const char *code;
	json_t *count;
	json_object_foreach(json_object_get(entry, "refusals"), code, count)
		refused += (uint64_t)json_integer_value(count);
	screen_put(screen, BOLD, "%s  ", get_text(entry, *get_text(entry, "alias") ? "alias" : "name"));
	screen_put(screen, is_stopped(entry) ? BAD : GOOD, "%s", get_text(entry, "state"));
	if (since)
		screen_put(screen, PLAIN, " %s", age_text(since).text);
	if (json_object_get(entry, "throttled"))
		screen_put(screen, WARY, ", throttled");
	if (json_object_get(entry, "node_cut"))
		screen_put(screen, BAD, ", its node is cut off");
	if (grants)
		screen_put(screen, WARY, ", %zu grant%s", grants, grants == 1 ? "" : "s");
	if (*get_text(entry, "mode"))
		screen_put(screen, WARY, ", %s", get_text(entry, "mode"));
	screen_put(screen, PLAIN, ", %" PRIu64 " open, %" PRIu64 " refused", get_number(entry, "flows"),
	           refused);
}

static void draw_pool_row(struct screen *screen, const struct row *row) {
	const json_t *pool = row->entry;
	if (row->part) {
		AUTO_FREE char *text = pool_part_text(pool, row->part);
		screen_put(screen, PLAIN, "  %s: %s", get_text(row->part, "name"), text);
		return;
	}
	screen_put(screen, BOLD, "pool %s  ", get_text(pool, "name"));
	screen_put(screen, *get_text(pool, "by") ? BAD : GOOD, "%s", get_text(pool, "state"));
	screen_put(screen, PLAIN, ", %" PRIu64 " here", get_number(pool, "members"));
	if (*get_text(pool, "fault"))
		screen_put(screen, BAD, ", gets no more credit: %s", get_text(pool, "fault"));
}

/* "a minute" for bytes_per_minute, "connections a minute" for connections_per_minute. */
static void draw_unit(struct screen *screen, const char *limit) {
	AUTO_FREE char *noun = must(strndup(limit, strcspn(limit, "_")));
	if (strcmp(noun, "bytes") != 0)
		screen_put(screen, PLAIN, " %s", noun);
	screen_put(screen, PLAIN, " %s",
	           strstr(limit, "minute") ? "a minute"
	           : strstr(limit, "hour") ? "an hour"
	           : strstr(limit, "day")  ? "a day"
	                                   : "in all");
}

static void draw_host(struct screen *screen, const struct row *row, int name_width) {
	const char *name = row->first ? get_text(row->host, "host") : "";
	int length = (int)strlen(name);
	/* The end of a name says whose it is. */
	if (length > name_width)
		screen_put(screen, PLAIN, "  <%s ", name + length - name_width + 1);
	else
		screen_put(screen, PLAIN, "  %-*s ", name_width, name);
	if (!row->budget) {
		screen_put(screen, PLAIN, "no budget; %s sent, %s received",
		           size_text(get_number(row->host, "bytes_out")).text,
		           size_text(get_number(row->host, "bytes_in")).text);
		return;
	}
	enum style style = usage_style(row->budget);
	double share = share_used(row->budget);
	int width = MAX(MIN(screen->columns - name_width - 41, 30), 5);
	screen_put_bar(screen, style ? style : GOOD, (int)(MIN(share, 1) * width + 0.5), width);
	screen_put(screen, style, " %3d%%", (int)MIN(share * 100, 999));
	screen_put(screen, PLAIN, "  %s", usage_text(row->budget).text);
	draw_unit(screen, get_text(row->budget, "limit"));
}

static void draw_table(struct top *top, int room) {
	struct screen *screen = &top->screen;
	AUTO_FREE struct row *rows = NULL;
	int count = (int)list_rows(top->status, &rows), name_width = 0;
	int shown = count <= room ? count : MAX(room - 1, 0);
	top->scroll = MAX(MIN(top->scroll, count - shown), 0);
	EACH(row, rows, count)
		name_width = MAX(name_width, (int)strlen(get_text(row->host, "host")));
	for (int i = top->scroll; rows && i < top->scroll + shown; i++) {
		if (rows[i].host || rows[i].budget)
			draw_host(screen, &rows[i], MIN(name_width, MAX(screen->columns / 3, 1)));
		else if (json_object_get(rows[i].entry, "members"))
			draw_pool_row(screen, &rows[i]);
		else
			draw_heading(screen, rows[i].entry);
		screen_end_row(screen);
	}
	if (shown < count) {
		screen_put(screen, WARY, "rows %d to %d of %d; j and k scroll", top->scroll + 1,
		           top->scroll + shown, count);
		screen_end_row(screen);
	}
}

static void draw_title(struct top *top) {
	struct screen *screen = &top->screen;
	json_t *sandboxes = json_object_get(top->status, "sandboxes");
	size_t count = json_array_size(sandboxes), quarantined = 0;
	JSON_EACH(sandbox, sandboxes)
		quarantined += get_number(sandbox, "since") != 0;
	screen_put(screen, BOLD, "egwd  ");
	if (top->status) {
		screen_put(screen, PLAIN, "%zu sandbox%s, ", count, count == 1 ? "" : "es");
		screen_put(screen, quarantined ? BAD : PLAIN, "%zu quarantined", quarantined);
	} else {
		screen_put(screen, BAD, "the daemon does not answer; waiting for it");
	}
	if (*get_text(top->status, "store_fault"))
		screen_put(screen, BAD, ", cannot save");
	if (screen->live)
		screen_put(screen, PLAIN, "%*s", MAX(screen->columns - screen->column, 9), "q quits");
	screen_end_row(screen);
	screen_end_row(screen);
}

static void draw_recent(struct top *top, int count) {
	struct screen *screen = &top->screen;
	screen_end_row(screen);
	screen_put(screen, BOLD, "recent refusals and alerts");
	screen_end_row(screen);
	for (size_t i = json_array_size(top->recent); count--;) {
		AUTO(event_words_release)
		struct event_words words = event_words(json_array_get(top->recent, --i));
		const char *clock = strrchr(words.time.text, ' ');
		screen_put(screen, PLAIN, " %s %-8s ", clock ? clock : "", words.who);
		screen_put(screen, words.style, "%s ", words.verb);
		screen_put(screen, PLAIN, "%s", words.details);
		screen_end_row(screen);
	}
}

static void draw(struct top *top) {
	struct screen *screen = &top->screen;
	screen_begin_frame(screen);
	int recent = MIN((int)json_array_size(top->recent), screen->rows / 4);
	draw_title(top);
	draw_table(top, screen->rows - screen->row - (recent ? recent + 2 : 0) -
	                        top_pending_rows(&top->pending, screen));
	top_pending_draw(&top->pending, screen);
	if (recent)
		draw_recent(top, recent);
	screen_end_frame(screen);
}

static void watch(struct top *top) {
	uint64_t due_ms = boot_clock_ms() + SECOND_MS;
	for (;;) {
		enum screen_input input = screen_wait((int)less_or_zero(due_ms, boot_clock_ms()));
		if (input == SCREEN_QUIT)
			return;
		top->scroll += (input == SCREEN_DOWN) - (input == SCREEN_UP);
		if (input == SCREEN_SELECT)
			top_pending_select_next(&top->pending);
		if (input == SCREEN_GRANT)
			top_pending_grant(&top->pending, top->reader.socket);
		if (input == SCREEN_GRANT || boot_clock_ms() >= due_ms) {
			fetch_status(top);
			top_pending_fetch(&top->pending, top->reader.socket, top->reader.name);
			if (top->status)
				fetch_recent(top);
			due_ms = boot_clock_ms() + SECOND_MS;
		}
		draw(top);
	}
}

int command_top(const struct arguments *arguments) {
	AUTO_JSON json_t *request = must(json_pack("{ss}", "command", "status"));
	struct top top = { .reader.skip_traffic = true };
	top.reader.name = arguments->operand_count ? arguments->operands[0] : NULL;
	put_text(request, "name", top.reader.name);
	int status = client_ask(arguments, request, &top.status);
	struct config *paths = status ? NULL : load_paths(arguments);
	if (!paths) {
		json_decref(top.status);
		return status ? status : EXIT_USAGE;
	}
	top.reader.socket = paths->socket;
	top.recent = must(json_array());
	fetch_recent(&top);
	top_pending_fetch(&top.pending, top.reader.socket, top.reader.name);
	screen_open(&top.screen);
	draw(&top);
	if (top.screen.live)
		watch(&top);
	screen_close(&top.screen);
	json_decref(top.status);
	json_decref(top.recent);
	top_pending_release(&top.pending);
	events_release(&top.reader);
	config_free(paths);
	return EXIT_SUCCESS;
}
