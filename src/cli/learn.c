/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/cli.h"
#include "learn/capture.h"
#include "learn/draft.h"
#include "learn/replay.h"
#include "learn/save.h"
#include "policy/report.h"

#include <ctype.h>
#include <errno.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct reading {
	struct observed observed;
	const char *sandbox; /* NULL for all */
	struct report report;
};

static bool is_wanted(const struct reading *reading, const json_t *event) {
	const char *sandbox = get_text(event, "sandbox"), *node = get_text(event, "node");
	if (*sandbox)
		return !reading->sandbox || strcmp(reading->sandbox, sandbox) == 0;
	/* What a node or an unknown source sends is no part of a sandbox's work. */
	if (*get_text(event, "interface"))
		return false;
	return !*node || (reading->sandbox && strcmp(reading->sandbox, node) == 0);
}

static void take(struct reading *reading, const json_t *event) {
	if (is_wanted(reading, event))
		observed_add(event, &reading->observed);
}

static bool read_events(struct reading *reading, FILE *input, const char *path) {
	static const char remedy[] =
		"give egwd's events, one to a line as `egwd log --json` prints them, or a "
		"pcap or pcapng file";
	AUTO_FREE char *line = NULL;
	struct place at = { &reading->report, path, 0, 0 }, first_other = { 0 };
	size_t capacity = 0, events = 0, others = 0;
	for (ssize_t size; (size = getline(&line, &capacity, input)) > 0;) {
		const char *text = line + (strncmp(line, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0);
		bool is_last = line[size - 1] != '\n';
		json_error_t fault;
		at.line++;
		while (isspace((unsigned char)*text))
			text++;
		if (text == line + size)
			continue;
		AUTO_JSON json_t *event =
			*text == '{' ? json_loadb(text, (size_t)(line + size - text), 0, &fault) : NULL;
		at.column = (uint32_t)(text - line) +
		            (*text == '{' && !event ? (uint32_t)MAX(fault.column, 1) : 1);
		if (*get_text(event, "event")) {
			take(reading, event);
			events++;
		} else if (event || *text != '{') {
			/* The journal has the daemon's warnings in between. */
			first_other = others++ ? first_other : at;
		} else if (is_last && events) {
			report_warning(&at, NULL, "the last event is cut short, and is left out");
		} else {
			report_error(&at, remedy, "%s", fault.text);
			return false;
		}
	}
	if (ferror(input))
		report_error(&(struct place){ &reading->report, path, 0, 0 }, remedy, "%s", strerror(errno));
	else if (others && !events)
		report_error(&first_other, remedy, "this is neither an event in UTF-8 nor a capture");
	else if (others)
		report_warning(&first_other, NULL, "lines that are not events are left out: %zu in all",
		               others);
	return !reading->report.errors;
}

static bool read_input(struct reading *reading, const char *path) {
	FILE *input = input_open(path);
	if (!input)
		return false;
	if (!input_is_capture(input)) {
		bool good = read_events(reading, input, path);
		if (input != stdin)
			fclose(input);
		return good;
	}
	struct policy *nothing = policy_load(NULL, 0, &reading->report);
	bool whole = replay(input, path, nothing, observed_add, &reading->observed);
	policy_free(nothing);
	return whole;
}

static int write_policy(const struct observed *observed, const char *into) {
	bool reached = observed_reached_any(observed);
	if (into)
		return reached ? !save_policy(observed, into)
		               : fail("no connection passed, so nothing was written to %s", into);
	AUTO_FREE char *text = draft_policy(observed);
	fputs(text, stdout);
	return !reached;
}

int command_learn(const struct arguments *arguments) {
	struct reading reading = { .sandbox = arguments->sandbox, .report.to = stderr };
	if (arguments->into && !save_is_possible(arguments->into))
		return EXIT_USAGE;
	bool good = arguments->operand_count || read_input(&reading, "-");
	EACH(path, arguments->operands, arguments->operand_count)
		good = good && read_input(&reading, *path);
	observed_finish(&reading.observed);
	int status = good ? write_policy(&reading.observed, arguments->into) : EXIT_USAGE;
	observed_free(&reading.observed);
	return status;
}
