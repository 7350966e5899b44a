/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "policy/report.h"

#include "base/hash.h"

#include <stdarg.h>

#define MESSAGES_SHOWN 100

struct said {
	char *message;
	UT_hash_handle hh;
};

char *printable(const char *text) {
	char *copy = must_alloc(4 * strlen(text) + 1), *to = copy;
	for (; *text; text++) {
		if (*text >= ' ' && *text <= '~')
			*to++ = *text;
		else
			to += snprintf(to, 5, "\\x%02x", (unsigned char)*text);
	}
	return copy;
}

void list_word(char **list, const char *word) {
	AUTO_FREE char *before = *list;
	*list = before ? must_format("%s, %s", before, word) : must_copy(word);
}

static bool said_before(struct said **said, const char *message) {
	struct said *entry;
	HASH_FIND_STR(*said, message, entry);
	if (entry)
		return true;
	entry = must_alloc(sizeof *entry);
	entry->message = must_copy(message);
	HASH_ADD_KEYPTR(hh, *said, entry->message, strlen(message), entry);
	return false;
}

void report_forget(struct said **said) {
	struct said *entry = *said;
	HASH_CLEAR(hh, *said);
	while (entry) {
		struct said *next = entry->hh.next;
		free(entry->message);
		free(entry);
		entry = next;
	}
}

PRINTF(3, 0)
static char *compose(const struct place *at, const char *severity, const char *format, va_list arguments) {
	char cause[1024], position[32] = "";
	vsnprintf(cause, sizeof cause, format, arguments);
	if (at->line)
		snprintf(position, sizeof position, ":%u:%u", at->line, at->column);
	AUTO_FREE char *raw = must_format("%s%s: %s: %s", at->path, position, severity, cause);
	return printable(raw);
}

/* Returns whether the message was news. One that is left out passes for news. */
PRINTF(5, 0)
static bool say(const struct place *at, struct message_count *count, const char *severity, const char *remedy,
                const char *format, va_list arguments) {
	if (count->shown == MESSAGES_SHOWN) {
		count->left_out++;
		return true;
	}
	AUTO_FREE char *message = compose(at, severity, format, arguments);
	if (at->report->said && said_before(at->report->said, message))
		return false;
	count->shown++;
	if (!at->report->to)
		return true;
	fprintf(at->report->to, "%s\n", message);
	if (remedy) {
		AUTO_FREE char *fix = printable(remedy);
		fprintf(at->report->to, "  fix: %s\n", fix);
	}
	return true;
}

void report_error(const struct place *at, const char *remedy, const char *cause, ...) {
	struct report *report = at->report;
	va_list arguments;
	if (report->first_error && !*report->first_error) {
		va_start(arguments, cause);
		*report->first_error = compose(at, "error", cause, arguments);
		va_end(arguments);
	}
	va_start(arguments, cause);
	say(at, &report->error_count, "error", remedy, cause, arguments);
	va_end(arguments);
	/* A repeat counts too: readers tell failure by this number's growth. */
	report->errors++;
}

void report_warning(const struct place *at, const char *remedy, const char *cause, ...) {
	va_list arguments;
	va_start(arguments, cause);
	at->report->warnings += say(at, &at->report->warning_count, "warning", remedy, cause, arguments);
	va_end(arguments);
}

void report_note(const struct place *at, const char *cause, ...) {
	FORMAT_ARGUMENTS(text, cause);
	unsigned before = at->report->warnings;
	if (at->report->notes)
		report_warning(at, NULL, "%s", text);
	at->report->notes_given += at->report->warnings - before;
}

bool report_shows_errors(const struct report *report) {
	return report->error_count.shown < MESSAGES_SHOWN;
}

static void tell_left_out(FILE *to, const char *path, struct message_count *count, const char *noun) {
	AUTO_FREE char *shown = printable(path);
	if (to && count->left_out)
		fprintf(to, "%s: %u more %s%s not shown\n", shown, count->left_out, noun,
		        count->left_out == 1 ? " is" : "s are");
	count->left_out = 0;
}

void report_finish(struct report *report, const char *path) {
	tell_left_out(report->to, path, &report->warning_count, "warning");
	tell_left_out(report->to, path, &report->error_count, "error");
}
