/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/history.h"
#include "cli/pools.h"
#include "cli/screen.h"
#include "store/archive_usage.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CHART_COLUMNS 64
#define CHART_ROWS 6
#define LABEL_WIDTH 11
#define NAME_WIDTH_AT_MOST 60

static struct words time_text(uint64_t unix_seconds) {
	struct words out = { "" };
	struct tm local;
	if (localtime_r(&(time_t){ (time_t)unix_seconds }, &local))
		strftime(out.text, sizeof out.text, "%b %d %H:%M", &local);
	return out;
}

/* The shortest round span that makes the chart fit. */
static uint64_t column_seconds(uint64_t span, uint64_t step) {
	static const uint64_t minutes[] = { 1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440 };
	EACH(choice, minutes, COUNT(minutes))
		if (*choice * 60 >= step && span / (*choice * 60) < CHART_COLUMNS)
			return *choice * 60;
	return 2 * DAY_SECONDS;
}

static void show_chart_row(const uint64_t *sent, size_t columns, uint64_t most, int row) {
	static const char *const blocks[] = { " ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" };
	static const char *const letters[] = { " ", ".", ".", ".", ":", ":", ":", ":", "#" };
	const char *const *marks = locale_is_unicode() ? blocks : letters;
	printf("%*s |", LABEL_WIDTH, row == CHART_ROWS - 1 ? size_text(most).text : "");
	EACH(bytes, sent, columns) {
		int eighths =
			MAX((int)((double)*bytes / (double)most * CHART_ROWS * 8), *bytes > 0) - row * 8;
		fputs(marks[MAX(0, MIN(eighths, 8))], stdout);
	}
	putchar('\n');
}

static void show_chart(const json_t *usage, uint64_t now) {
	uint64_t since = get_number(usage, "since"), sent[CHART_COLUMNS] = { 0 }, most = 0;
	uint64_t seconds = column_seconds(less_or_zero(now, since), get_number(usage, "step_seconds"));
	size_t columns = MIN(less_or_zero(now, since) / seconds + 1, CHART_COLUMNS);
	JSON_EACH(point, json_object_get(usage, "series")) {
		size_t column = MIN(less_or_zero(get_number(point, "time"), since) / seconds, columns - 1);
		sent[column] += get_number(point, "bytes_out");
		most = MAX(most, sent[column]);
	}
	if (!most)
		return;
	printf("\nsent, with %s to a column\n", duration_text(seconds).text);
	for (int row = CHART_ROWS - 1; row >= 0; row--)
		show_chart_row(sent, columns, most, row);
	const struct words start = time_text(since);
	printf("%*s  %s %*s\n", LABEL_WIDTH, "", start.text,
	       (int)less_or_zero(columns, strlen(start.text) + 1), "now");
}

static const char *label_of(const json_t *entry) {
	return get_text(entry, json_object_get(entry, "host") ? "host" : "name");
}

static void show_row(const char *label, int width, const json_t *entry) {
	show(PLAIN, "%-*s %11s %11s %12" PRIu64 " %9" PRIu64 "%s%s", width, label,
	     size_text(get_number(entry, "bytes_out")).text, size_text(get_number(entry, "bytes_in")).text,
	     get_number(entry, "connections"), get_number(entry, "refusals"),
	     *get_text(entry, "alias") ? "  " : "", get_text(entry, "alias"));
	putchar('\n');
}

static void show_usage(const json_t *usage, bool of_one, uint64_t now) {
	json_t *sandboxes = json_object_get(usage, "sandboxes"),
	       *one = of_one ? json_array_get(sandboxes, 0) : NULL;
	json_t *rows = one ? json_object_get(one, "hosts") : sandboxes;
	int width = (int)strlen("SANDBOX");
	show(BOLD, "%s", one ? label_of(one) : "all sandboxes");
	printf(", since %s%s\n", time_text(get_number(usage, "since")).text,
	       json_array_size(rows) ? "" : ": no traffic");
	if (!json_array_size(rows))
		return;
	JSON_EACH(row, rows)
		width = MAX(width, (int)MIN(strlen(label_of(row)), NAME_WIDTH_AT_MOST));
	putchar('\n');
	show(BOLD, "%-*s %11s %11s %12s %9s", width, one ? "HOST" : "SANDBOX", "SENT", "RECEIVED",
	     "CONNECTIONS", "REFUSALS");
	putchar('\n');
	JSON_EACH(row, rows)
		show_row(label_of(row), width, row);
	if (one && json_array_size(rows) > 1)
		show_row("in all", width, one);
	if (isatty(STDOUT_FILENO))
		show_chart(usage, now);
}

int command_usage(const struct arguments *arguments) {
	const char *name = arguments->operand_count ? arguments->operands[0] : NULL;
	AUTO(history_reader_end) struct history_reader reader = { 0 };
	if (arguments->host && !name) {
		fail("--host needs the name of a sandbox");
		return EXIT_USAGE;
	}
	if (!history_reader_begin(&reader, arguments))
		return EXIT_USAGE;
	history_reader_open(&reader, name);
	const struct usage_query query = { name ? reader.name : NULL, *reader.host ? reader.host : NULL,
		                           reader.since, reader.now };
	AUTO_JSON json_t *usage = archive_usage(&reader.file, &query);
	if (reader.file.fault)
		return history_reader_explain(&reader);
	if (name && !*reader.name)
		return fail("there is no history of a sandbox or node named \"%s\"\n  fix: `egwd usage "
		            "--since 90d` "
		            "lists them",
		            name);
	json_t *pools = name ? NULL : pools_fetch(reader.paths->socket);
	if (pools)
		json_object_set_new(usage, "pools", pools);
	if (arguments->json) {
		show_json(usage);
		return EXIT_SUCCESS;
	}
	show_usage(usage, name, (uint64_t)reader.now);
	JSON_EACH(pool, pools) {
		putchar('\n');
		show_pool(pool);
	}
	return EXIT_SUCCESS;
}
