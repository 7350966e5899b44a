/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/show.h"

#include "base/escape.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void write_safely(FILE *to, const char *text, bool newlines) {
	AUTO_FREE char *shown = escape_text(text, newlines);
	fputs(shown, to);
}

void show_lines(FILE *to, const char *text) {
	write_safely(to, text, true);
}

static void write_styled(enum style style, const char *text) {
	static const char *const codes[] = { [BOLD] = "1", [GOOD] = "32", [BAD] = "1;31", [WARY] = "33" };
	const char *terminal = getenv("TERM"), *no_colour = getenv("NO_COLOR");
	bool colour = style && isatty(STDOUT_FILENO) && !(no_colour && *no_colour) &&
	              !(terminal && strcmp(terminal, "dumb") == 0);
	if (colour)
		printf("\033[%sm", codes[style]);
	write_safely(stdout, text, false);
	if (colour)
		fputs("\033[0m", stdout);
}

void show(enum style style, const char *format, ...) {
	FORMAT_ARGUMENTS(text, format);
	write_styled(style, text);
}

void show_field(const char *label, const char *format, ...) {
	FORMAT_ARGUMENTS(text, format);
	if (!*text)
		return;
	show(BOLD, "  %s", label);
	show(PLAIN, ": %s", text);
	putchar('\n');
}

void show_json(const json_t *value) {
	AUTO_FREE char *line = json_line(value);
	fputs(line, stdout);
}

struct words age_text(uint64_t unix_seconds) {
	struct words out;
	snprintf(out.text, sizeof out.text, "%.40s ago",
	         duration_text(less_or_zero((uint64_t)unix_time(), unix_seconds)).text);
	return out;
}
