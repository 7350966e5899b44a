/* SPDX-License-Identifier: GPL-2.0-or-later */
/* From a record to an OpenShell policy. Its hosts are plain names already, and its notes printable. */
#include "judge/state.h"
#include "learn/observed.h"

#include <inttypes.h>

#define HEADROOM 2
#define BYTES_STEP (256 * KIB)
#define CONNECTIONS_STEP 60
#define LOOKUPS_LISTED 50
/* OpenShell's limits. */
#define MIDDLEWARE_ENTRIES 10
#define MIDDLEWARE_PATTERNS 32

struct load {
	const struct visited *host;
	struct span minute, hour;
};

static void write_endpoints(const struct visited *host, FILE *to) {
	bool is_name = !address_parse(host->host, &(struct address){ 0 });
	if (host->unresolved)
		fputs("      # Reached without a lookup. If none is made, list it under `hosts` in "
		      "egwd.yaml.\n",
		      to);
	EACH(port, host->ports, host->port_count) {
		bool raw = is_name && port->nameless && (port->number == 80 || port->number == 443);
		fprintf(to, "      - {host: \"%s\", port: %u%s}\n", host->host, port->number,
		        raw ? ", protocol: tcp" : "");
	}
}

static uint64_t with_headroom(uint64_t peak, uint64_t step) {
	return MIN(MAX((peak * HEADROOM + step - 1) / step, 1) * step, LIMIT_MAX);
}

static void write_bytes(const char *key, uint64_t peak, FILE *to) {
	uint64_t limit = with_headroom(peak, BYTES_STEP);
	fprintf(to, "        %s: %" PRIu64 "  # %s; the peak was %s\n", key, limit, size_text(limit).text,
	        size_text(peak).text);
}

/* One entry for loads[from..until), each host with its own meter. */
static void write_budget(const struct load *loads, size_t from, size_t until, bool hourly, FILE *to) {
	struct load most = { 0 };
	EACH(load, loads + from, until - from) {
		most.minute.bytes = MAX(most.minute.bytes, load->minute.bytes);
		most.minute.connections = MAX(most.minute.connections, load->minute.connections);
		most.hour.bytes = MAX(most.hour.bytes, load->hour.bytes);
	}
	fprintf(to,
	        "  learned-%zu:\n    middleware: egress-watchdog\n    order: %zu\n    on_error: fail_closed\n"
	        "    config:\n      budget:\n",
	        from + 1, from + 1);
	write_bytes("bytes_per_minute", most.minute.bytes, to);
	if (hourly)
		write_bytes("bytes_per_hour", most.hour.bytes, to);
	fprintf(to,
	        "        connections_per_minute: %" PRIu64 "  # the peak was %" PRIu64 "\n    endpoints:\n",
	        with_headroom(most.minute.connections, CONNECTIONS_STEP), most.minute.connections);
	bool listed = until - from <= MIDDLEWARE_PATTERNS;
	fputs(listed ? "      include:\n" : "      include: [\"**\"]\n      exclude:\n", to);
	for (size_t i = listed ? from : 0; i < (listed ? until : from); i++)
		fprintf(to, "        - \"%s\"\n", loads[i].host->host);
}

static int heaviest_first(const void *left, const void *right) {
	const struct load *a = left, *b = right;
	if (a->minute.bytes == b->minute.bytes)
		return strcmp(a->host->host, b->host->host);
	return a->minute.bytes < b->minute.bytes ? 1 : -1;
}

static void write_left_out(const struct observed *observed, FILE *to) {
	size_t lookups = 0;
	if (observed->notes)
		fputs("\n# Tried, and not granted:\n", to);
	HASH_EACH(note, observed->notes)
		fprintf(to, "#   %s\n", note->text);
	if (observed->left_out)
		fprintf(to, "#   and %" PRIu64 " more\n", observed->left_out);
	HASH_EACH(host, observed->hosts) {
		if (host->port_count || lookups++ >= LOOKUPS_LISTED)
			continue;
		fprintf(to, "%s#   %s\n", lookups == 1 ? "\n# Looked up, and never reached:\n" : "",
		        host->host);
	}
	if (lookups > LOOKUPS_LISTED)
		fprintf(to, "#   and %zu more\n", lookups - LOOKUPS_LISTED);
}

size_t draft_policy(const struct observed *observed, FILE *to) {
	AUTO_FREE struct load *loads = NULL;
	size_t count = 0;
	uint64_t watched_ms = less_or_zero(observed->last_ms, observed->first_ms);
	/* The ledger forgets up to a sixtieth late. */
	HASH_EACH(host, observed->hosts)
		if (host->port_count)
			*APPEND(loads, count) =
				(struct load){ host, observed_peak(host, MINUTE_MS + SECOND_MS),
				               observed_peak(host, HOUR_MS + MINUTE_MS) };
	fputs("# Written by egwd learn. It grants whatever was reached, so read it before you use it.\n"
	      "version: 1\n\n",
	      to);
	fputs(count ? "network_policies:\n  learned:\n    name: learned\n    endpoints:\n"
	            : "network_policies: {}\n",
	      to);
	EACH(load, loads, count)
		write_endpoints(load->host, to);
	if (count) {
		fputs("    # Packets do not show which program sent them. OpenShell can narrow this.\n"
		      "    binaries:\n      - {path: \"/**\"}\n\nnetwork_middlewares:\n",
		      to);
		qsort(loads, count, sizeof *loads, heaviest_first);
	}
	for (size_t i = 0; i < MIN(count, MIDDLEWARE_ENTRIES); i++)
		write_budget(loads, i, i + 1 < MIDDLEWARE_ENTRIES ? i + 1 : count, watched_ms >= HOUR_MS, to);
	write_left_out(observed, to);

	if (observed->unfinished)
		fail("warning: no byte count came for %" PRIu64
		     " connections, so the budgets may be too small",
		     observed->unfinished);
	if (observed->dropped)
		fail("warning: %" PRIu64 " events were dropped, so hosts may be missing", observed->dropped);
	if (!count)
		fail("no connection passed, so the policy grants nothing\n  fix: record the work with `mode: "
		     "audit`, or run it under `egwd exec --learn`");
	return count;
}
