/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/events.h"

#include "cli/client.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

int events_fetch(struct event_reader *reader, json_t **reply) {
	AUTO_JSON json_t *request = must(json_pack("{sssbsO*}", "command", "log", "skip_traffic",
	                                           reader->skip_traffic, "cursor", reader->cursor));
	put_text(request, "name", reader->name);
	int error = client_exchange(reader->socket, request, reply);
	json_t *cursor = error ? NULL : json_object_get(json_object_get(*reply, "result"), "cursor");
	if (cursor) {
		json_decref(reader->cursor);
		reader->cursor = json_incref(cursor);
	}
	return error;
}

void events_release(struct event_reader *reader) {
	json_decref(reader->cursor);
}

struct words usage_text(const json_t *budget) {
	uint64_t used = get_number(budget, "used"), value = get_number(budget, "limit_value");
	struct words out;
	if (strncmp(get_text(budget, "limit"), "bytes", strlen("bytes")) == 0)
		snprintf(out.text, sizeof out.text, "%.24s of %.24s", size_text(used).text,
		         size_text(value).text);
	else
		snprintf(out.text, sizeof out.text, "%" PRIu64 " of %" PRIu64, used, value);
	return out;
}

enum style usage_style(const json_t *budget) {
	uint64_t used = get_number(budget, "used"), value = get_number(budget, "limit_value");
	if (used >= value)
		return BAD;
	return used >= value - value / 5 ? WARY : PLAIN;
}

static bool is(const json_t *event, const char *name) {
	return strcmp(get_text(event, "event"), name) == 0;
}

static void say(FILE *to, const char *format, ...) PRINTF(2, 3);
static void say(FILE *to, const char *format, ...) {
	FORMAT_ARGUMENTS(text, format);
	if (*text)
		fprintf(to, "%s%s", ftell(to) ? " " : "", text);
}

static void say_peer(FILE *to, const json_t *event) {
	const char *host = get_text(event, *get_text(event, "host") ? "host" : "address");
	const char *protocol = get_text(event, "protocol");
	uint64_t port = get_number(event, "port");
	if (port)
		say(to, strchr(host, ':') ? "[%s]:%" PRIu64 : "%s:%" PRIu64, host, port);
	else
		say(to, "%s", host);
	if (*protocol && strcmp(protocol, "tcp") != 0)
		fprintf(to, "/%s", protocol);
}

char *event_peer_text(const json_t *event) {
	char *text = NULL;
	size_t size;
	FILE *to = must(open_memstream(&text, &size));
	if (is(event, "dns"))
		say(to, "lookup %s", get_text(event, "host"));
	else
		say_peer(to, event);
	fclose(to);
	return text;
}

static void say_query(FILE *to, const json_t *event) {
	static const char *const types[] = {
		[1] = "A",     [5] = "CNAME", [12] = "PTR",  [15] = "MX",   [16] = "TXT",
		[28] = "AAAA", [33] = "SRV",  [64] = "SVCB", [65] = "HTTPS"
	};
	uint64_t type = get_number(event, "type");
	say(to, "lookup");
	say(to, "%s", get_text(event, "host"));
	if (type < COUNT(types) && types[type])
		say(to, "%s", types[type]);
	else if (type)
		say(to, "TYPE%" PRIu64, type);
}

static void say_overrun(FILE *to, const json_t *event) {
	say(to, "%s:", get_text(event, "host"));
	if (get_number(event, "sandboxes"))
		say(to, "%" PRIu64 " sandboxes sent %s in a minute", get_number(event, "sandboxes"),
		    size_text(get_number(event, "used")).text);
	else
		say(to, "%s, %s", usage_text(event).text, get_text(event, "limit"));
	say(to, "(%s)", get_text(event, "budget"));
}

/* For events with no wording of their own. */
static void say_fields(FILE *to, const json_t *event) {
	static const char *const said[] = { "ts", "event", "sandbox", "node", "decision", "reason", "by" };
	const char *key;
	json_t *value;
	json_object_foreach((json_t *)event, key, value) {
		bool fresh = true;
		EACH(other, said, COUNT(said))
			fresh &= strcmp(key, *other) != 0;
		AUTO_FREE char *text = must(json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT));
		if (fresh)
			say(to, "%s=%s", key, json_is_string(value) ? json_string_value(value) : text);
	}
}

static void say_grant(FILE *to, const json_t *event) {
	say_peer(to, event);
	if (get_number(event, "bytes"))
		say(to, "(%s)", size_text(get_number(event, "bytes")).text);
	if (is(event, "grant"))
		say(to, "for %s", duration_text(get_number(event, "seconds_left")).text);
	else if (!is(event, "revoke"))
		say(to, "granted");
}

static void say_details(FILE *to, const json_t *event) {
	if (is(event, "dns") || is(event, "flow") || is(event, "tripwire") || is(event, "request")) {
		say(to, "%s", get_text(event, "method"));
		(is(event, "dns") ? say_query : say_peer)(to, event);
		if (*get_text(event, "reason_code"))
			say(to, "(%s)", get_text(event, "reason_code"));
		if (*get_text(event, "hint"))
			say(to, "hint: %s", get_text(event, "hint"));
	} else if (is(event, "flow_end") || is(event, "flow_progress")) {
		say_peer(to, event);
		say(to, "%s sent, %s received", size_text(get_number(event, "bytes_out")).text,
		    size_text(get_number(event, "bytes_in")).text);
	} else if (json_object_get(event, "limit")) {
		say_overrun(to, event);
	} else if (is(event, "finding") && *get_text(event, "host")) {
		say(to, "%s: %s (%s)", get_text(event, "host"), get_text(event, "reason"),
		    get_text(event, "type"));
	} else {
		if (get_number(event, "until"))
			say_grant(to, event);
		if (!*get_text(event, "by"))
			say_fields(to, event);
		else
			say(to, "by %s%s", get_text(event, "by"), *get_text(event, "reason") ? ":" : "");
		say(to, "%s", get_text(event, "reason"));
	}
}

static void choose_verb(struct event_words *words, const json_t *event) {
	bool denied = strcmp(get_text(event, "decision"), "deny") == 0;
	words->verb = get_text(event, "event");
	if (is(event, "dns") || is(event, "flow") || is(event, "request")) {
		bool audit = json_is_true(json_object_get(event, "audit"));
		words->verb = !denied ? "allow" : audit ? "would deny" : "deny";
		words->style = !denied ? GOOD : audit ? WARY : BAD;
	} else if (is(event, "flow_end") || is(event, "flow_progress")) {
		words->verb = is(event, "flow_end") ? "end" : "so far";
	} else if (json_object_get(event, "limit") || is(event, "finding")) {
		words->verb = is(event, "budget_warning") ? "warning" : words->verb;
		words->style = WARY;
	} else {
		words->style = denied || is(event, "quarantine") || is(event, "cut") ? BAD : BOLD;
	}
}

struct event_words event_words(const json_t *event) {
	static const char *const subjects[] = { "source", "node", "sandbox" }; /* the last that it has */
	struct event_words words = { .who = "egwd" };
	time_t when = (time_t)json_number_value(json_object_get(event, "ts"));
	struct tm local;
	if (localtime_r(&when, &local))
		strftime(words.time.text, sizeof words.time.text, "%b %d %H:%M:%S", &local);
	EACH(key, subjects, COUNT(subjects))
		if (*get_text(event, *key))
			words.who = get_text(event, *key);
	choose_verb(&words, event);
	size_t size;
	FILE *to = must(open_memstream(&words.details, &size));
	say_details(to, event);
	fclose(to);
	return words;
}

void event_words_release(struct event_words *words) {
	free(words->details);
}

void event_show_line(const json_t *event) {
	AUTO(event_words_release) struct event_words words = event_words(event);
	show(PLAIN, "%s  %-10s ", words.time.text, words.who);
	show(words.style, "%-*s", *words.details ? 11 : 0, words.verb);
	show(PLAIN, "%s%s", *words.details && strlen(words.verb) >= 11 ? " " : "", words.details);
	putchar('\n');
}
