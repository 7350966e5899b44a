/* SPDX-License-Identifier: GPL-2.0-or-later */
/* pending, grant and revoke. */
#include "cli/grant.h"

#include "cli/client.h"
#include "cli/show.h"
#include "judge/grants.h"
#include "policy/number.h"

#include <inttypes.h>

char *grant_target(const json_t *entry) {
	const char *host = get_text(entry, "host");
	uint64_t port = get_number(entry, "port");
	if (!port)
		return must_copy(host);
	return must_format(strchr(host, ':') ? "[%s]:%" PRIu64 : "%s:%" PRIu64, host, port);
}

json_t *grant_request_for(const json_t *pending) {
	json_t *request = request_new(&(struct arguments){ .command = "grant" });
	AUTO_FREE char *target = grant_target(pending);
	put_text(request, "name", get_text(pending, "sandbox"));
	put_text(request, "host", target);
	put_number(request, "for_ms", GRANT_DEFAULT_MS);
	put_number(request, "bytes", get_number(pending, "bytes"));
	return request;
}

struct words pending_counts(const json_t *pending) {
	static const char *const keys[] = { "lookups", "connections" };
	struct words out = { "" };
	EACH(key, keys, COUNT(keys)) {
		uint64_t count = get_number(pending, *key);
		size_t length = strlen(out.text);
		if (count)
			snprintf(out.text + length, sizeof out.text - length, "%s%" PRIu64 " %.*s",
			         length ? ", " : "", count, (int)strlen(*key) - (count == 1), *key);
	}
	return out;
}

json_t *fetch_grants(const struct config *config) {
	AUTO_JSON json_t *request = must(json_pack("{ss}", "command", "grants"));
	AUTO_JSON json_t *reply = NULL;
	json_t *grants = must(json_object());
	int error = client_exchange_pages(config->socket, request, &reply);
	if (error ? !client_found_no_daemon(error) : get_number(reply, "status") != 0)
		fail("any grants are left out, since the daemon did not list them: %s",
		     error ? strerror(-error) : get_text(reply, "message"));
	JSON_EACH(grant, json_object_get(json_object_get(reply, "result"), "grants")) {
		const char *name = get_text(grant, "sandbox");
		json_array_append(ensure_array(grants, name), grant);
	}
	return grants;
}

void show_grants(json_t *grants) {
	JSON_EACH(grant, grants) {
		AUTO_FREE char *target = grant_target(grant);
		const char *reason = get_text(grant, "reason");
		show(BOLD, "  grant");
		show(PLAIN, ": %s, ", target);
		if (get_number(grant, "bytes"))
			show(PLAIN, "%s of %s used, ", size_text(get_number(grant, "used")).text,
			     size_text(get_number(grant, "bytes")).text);
		show(PLAIN, "%s left, by %s%s%s", duration_text(get_number(grant, "seconds_left")).text,
		     get_text(grant, "by"), *reason ? ": " : "", reason);
		putchar('\n');
	}
}

/* A space, and then what a shell takes for just this word. */
static void write_word(FILE *to, const char *word) {
	static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./:";
	if (*word && !word[strspn(word, plain)]) {
		fprintf(to, " %s", word);
		return;
	}
	fputs(" '", to);
	for (const char *at = word; *at; at++)
		if (*at == '\'' || *at == '\\') /* fish reads a backslash inside quotes too */
			fprintf(to, "'\\%c'", *at);
		else
			fputc(*at, to);
	fputc('\'', to);
}

static void write_options(FILE *to, const json_t *pending, const char *config) {
	uint64_t bytes = get_number(pending, "bytes");
	if (bytes && bytes % MIB == 0)
		fprintf(to, " --bytes %" PRIu64 "MiB", bytes / MIB);
	else if (bytes)
		fprintf(to, " --bytes %" PRIu64, bytes);
	if (config) {
		fputs(" --config", to);
		write_word(to, config);
	}
}

static char *command_for(const json_t *pending, const char *config) {
	AUTO_FREE char *target = grant_target(pending);
	const char *name = get_text(pending, "sandbox");
	char *text = NULL;
	size_t size;
	FILE *to = must(open_memstream(&text, &size));
	fputs("egwd grant", to);
	if (*name == '-') { /* the request layer takes any id */
		write_options(to, pending, config);
		fputs(" --", to);
	}
	write_word(to, name);
	write_word(to, target);
	if (*name != '-')
		write_options(to, pending, config);
	fclose(to);
	return text;
}

static void show_pending(const json_t *pending) {
	AUTO_FREE char *target = grant_target(pending);
	const char *address = get_text(pending, "address");
	show(BOLD, "%s: %s", get_text(pending, *get_text(pending, "alias") ? "alias" : "sandbox"), target);
	if (*address && strcmp(address, get_text(pending, "host")) != 0)
		show(PLAIN, " (%s)", address);
	putchar('\n');
	show_field("refused", "%s, last %s (%s)", pending_counts(pending).text,
	           age_text(get_number(pending, "last")).text, get_text(pending, "reason_code"));
	show_field("to grant", "%s", get_text(pending, "command"));
}

int command_pending(const struct arguments *arguments) {
	AUTO_JSON json_t *request = request_new(arguments);
	AUTO_JSON json_t *result = NULL;
	const char *gap = "";
	int status = client_ask(arguments, request, &result);
	if (status)
		return status;
	JSON_EACH(pending, json_object_get(result, "pending")) {
		AUTO_FREE char *command =
			command_for(pending, arguments->config_given ? arguments->config : NULL);
		put_text(pending, "command", command);
		if (arguments->json)
			continue;
		fputs(gap, stdout);
		gap = "\n";
		show_pending(pending);
	}
	if (arguments->json)
		show_json(result);
	else if (!*gap)
		puts("nothing is pending");
	return EXIT_SUCCESS;
}

int command_grant(const struct arguments *arguments) {
	AUTO_JSON json_t *request = request_new(arguments);
	uint64_t for_ms = GRANT_DEFAULT_MS, bytes = 0;
	if (arguments->duration &&
	    (!duration_parse(arguments->duration, &for_ms) || for_ms < SECOND_MS || for_ms > GRANT_MAX_MS)) {
		fail("--for takes a time from 1s to %" PRIu64 "d, such as 90s, 30m or 8h",
		     GRANT_MAX_MS / DAY_MS);
		return EXIT_USAGE;
	}
	if (arguments->bytes && (!size_parse(arguments->bytes, &bytes) || !bytes || bytes > LIMIT_MAX)) {
		fail("--bytes takes a size, such as 500kB or 20MiB");
		return EXIT_USAGE;
	}
	put_text(request, "host", arguments->operands[1]);
	put_number(request, "for_ms", for_ms);
	put_number(request, "bytes", bytes);
	return client_ask(arguments, request, NULL);
}

int command_revoke(const struct arguments *arguments) {
	AUTO_JSON json_t *request = request_new(arguments);
	put_text(request, "host", arguments->operands[1]);
	return client_ask(arguments, request, NULL);
}
