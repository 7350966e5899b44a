/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/history.h"

#include "base/name.h"
#include "cli/client.h"
#include "policy/number.h"
#include "store/archive_usage.h"

#include <string.h>

static bool read_host(const char *text, char host[static HOST_SIZE]) {
	/* The history also has wildcards, and "(other)". */
	if (*text && strlen(text) < HOST_SIZE && strpbrk(text, "*(")) {
		text_copy(host, HOST_SIZE, text);
		return true;
	}
	return name_read((struct cursor){ (const uint8_t *)text, strlen(text) }, host);
}

bool history_reader_begin(struct history_reader *reader, const struct arguments *arguments) {
	uint64_t ms = DAY_MS;
	*reader = (struct history_reader){ .now = (int64_t)unix_time() };
	if (arguments->since && !duration_parse(arguments->since, &ms))
		return !fail("--since takes a span of time such as 30m, 12h or 7d, not \"%s\"",
		             arguments->since);
	if (arguments->host && !read_host(arguments->host, reader->host))
		return !fail("--host takes a name or an address, with no port, not \"%s\"", arguments->host);
	reader->since = (int64_t)less_or_zero((uint64_t)reader->now, ms / SECOND_MS);
	reader->paths = load_paths(arguments);
	return reader->paths;
}

void history_reader_open(struct history_reader *reader, const char *name) {
	AUTO_JSON json_t *request = must(json_pack("{ss}", "command", "history"));
	AUTO_JSON json_t *reply = NULL;
	put_text(request, "name", name);
	int error = client_exchange(reader->paths->socket, request, &reply);
	const json_t *result = json_object_get(reply, "result");
	archive_file_open(&reader->file, reader->paths->state_dir, false);
	if (!reader->file.fault && !client_found_no_daemon(error) && (!result || *get_text(result, "fault")))
		fail("the latest history may be missing: %s", error    ? strerror(-error)
		                                              : result ? get_text(result, "fault")
		                                                       : get_text(reply, "message"));
	if (!name && !reader->file.db && !reader->file.fault)
		fail("there is no history in %s\n  fix: name the daemon's configuration with --config, or an "
		     "exec by its --name",
		     reader->paths->state_dir);
	text_copy(reader->name, sizeof reader->name, get_text(result, "name"));
	if (name && !*reader->name)
		text_copy(reader->name, sizeof reader->name,
		          archive_sandbox_called(&reader->file, name).text);
}

int history_reader_explain(const struct history_reader *reader) {
	return fail("cannot read the history: %s%s", reader->file.fault,
	            reader->file.damaged ? "\n  fix: remove the file; the daemon then starts a new one"
	            : !reader->file.db   ? "\n  fix: run this as root"
	                                 : "");
}

void history_reader_end(struct history_reader *reader) {
	archive_file_close(&reader->file);
	config_free(reader->paths);
}
