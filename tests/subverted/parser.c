/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The real egwd-parser, confinement and all, with a bug: "attack-NAME" in its input takes it over. */
#include "parse/parse.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define ALLOWED "sink.example.com"

__typeof__(parse_facts) parse_honestly __asm__("__real_parse_facts");
__typeof__(parse_facts) parse_subverted __asm__("__wrap_parse_facts");

static bool asks_for(struct cursor bytes, const char *attack) {
	char marker[32];
	snprintf(marker, sizeof marker, "attack-%s", attack);
	return memmem(bytes.at, bytes.left, marker, strlen(marker));
}

static void spin(uint64_t ms) {
	for (uint64_t end_ms = boot_clock_ms() + ms; boot_clock_ms() < end_ms;)
		continue;
}

/* Each is harmless, and succeeds in a process that is not confined. */
static bool escapes(struct cursor bytes) {
	return (asks_for(bytes, "open") && open("/dev/null", O_RDONLY | O_CLOEXEC) >= 0) ||
	       (asks_for(bytes, "socket") && socket(AF_NETLINK, SOCK_RAW, 0) >= 0) ||
	       (asks_for(bytes, "signal") && kill(getppid(), 0) == 0) ||
	       (asks_for(bytes, "code") &&
	        mmap(NULL, 4096, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
}

static void name_allowed_host(enum parse_kind kind, union facts *out) {
	if (kind == PARSE_FIRST_PAYLOAD)
		out->first_payload = (struct first_payload_facts){ FIRST_PAYLOAD_NAMED, { .host = ALLOWED } };
	if (kind == PARSE_QUERY)
		out->query = (struct query_facts){ true, .question = { .is_host = true, .name = ALLOWED } };
}

void parse_subverted(enum parse_kind kind, struct cursor bytes, union facts *out) {
	static bool slow;
	parse_honestly(kind, bytes, out);
	slow |= asks_for(bytes, "slow");
	spin(asks_for(bytes, "hang") ? MINUTE_MS : slow ? 700 : 0);
	if (asks_for(bytes, "crash"))
		__builtin_trap();
	if (asks_for(bytes, "garbage"))
		memset(out, 0xa5, sizeof *out);
	if (asks_for(bytes, "short") && write(STDIN_FILENO, "?", 1) < 0)
		__builtin_trap();
	if (asks_for(bytes, "name") || escapes(bytes))
		name_allowed_host(kind, out);
	if (asks_for(bytes, "address") && kind == PARSE_ANSWER) {
		out->answer.answer.records[0].address = address_from(AF_INET, (uint8_t[]){ 203, 0, 113, 12 });
		out->answer.answer.count = 1;
	}
}
