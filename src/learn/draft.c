/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A record's hosts are plain names already, and its notes printable.
 *
 * Each group of hosts gets two budgets. One throttles, at twice the busiest minute. The other quarantines,
 * and must be a daily one: the throttle keeps any shorter limit above it out of reach, and an agent whose
 * conversation has grown may press against the throttle for a whole working day.
 */
#include "learn/draft.h"

#include "judge/state.h"
#include "policy/field.h"

#include <inttypes.h>

#define HEADROOM 2
#define BYTES_STEP (256 * KIB)
#define CONNECTIONS_STEP 60
#define QUARANTINE_HOURS 18 /* at the throttle's limit; the busiest minute, all day long, makes 12 */
#define QUARANTINE_DAYS 10  /* times the busiest day, where a whole day was seen */
#define QUARANTINE_LEAST (16 * MIB)
#define LOOKUPS_LISTED 50
#define ENDPOINTS_NAMED 50
/* OpenShell's limits. */
#define MIDDLEWARE_ENTRIES 10
#define MIDDLEWARE_PATTERNS 32

struct load {
	const struct visited *host;
	struct peak peak;
};

struct drafting {
	struct draft draft;
	const struct draft_base *base;
	uint64_t watched_ms, order;
	unsigned number;
	struct load *loads; /* the hosts that need a budget */
	size_t load_count;
};

static uint64_t with_headroom(uint64_t peak, uint64_t step) {
	return MAX((peak * HEADROOM + step - 1) / step, 1) * step;
}

/* The hour's is 0 if no whole hour was seen. */
static struct peak limits_for(struct peak peak, uint64_t watched_ms) {
	struct peak limits = { .minute = with_headroom(peak.minute, BYTES_STEP),
		               .hour = watched_ms >= HOUR_MS ? with_headroom(peak.hour, BYTES_STEP) : 0,
		               .connections = with_headroom(peak.connections, CONNECTIONS_STEP) };
	limits.day = QUARANTINE_HOURS * (limits.hour ?: 60 * limits.minute);
	if (watched_ms >= DAY_MS)
		limits.day =
			MIN(limits.day, QUARANTINE_DAYS * with_headroom(peak.day, BYTES_STEP) / HEADROOM);
	limits.day = MIN(MAX(limits.day, QUARANTINE_LEAST), LIMIT_MAX);
	return limits;
}

static bool is_taken(const struct value *names, const char *name) {
	EACH(entry, names ? names->entries : NULL, names->count) {
		const struct value *label = entry->key ?: map_get(entry->value, "name");
		if (label && strcasecmp(label->text, name) == 0)
			return true;
	}
	return false;
}

/* That is how somebody says no to a host for good. */
static bool is_commented_out(const char *text, const char *host) {
	for (const char *at = text; (at = strchr(at, '#'));) {
		const char *end = at + strcspn(at, "\r\n");
		while ((at = memmem(at, (size_t)(end - at), "host:", strlen("host:")))) {
			at += strlen("host:");
			at += strspn(at, " \t\"'");
			if (strncasecmp(at, host, strlen(host)) == 0 &&
			    strchr(" \t\"',}\r\n", at[strlen(host)]))
				return true;
		}
		at = end;
	}
	return false;
}

static bool is_allowed(const struct draft_base *base, const char *host, const struct visited_port *port) {
	if (!base)
		return false;
	struct policy_answer answer =
		policy_ask(base->policy, &(struct destination){ host, .port = port->number });
	return !answer.refusal && !(answer.needs_name && port->nameless);
}

/* Returns whether it wrote any. */
static bool write_endpoints(struct drafting *drafting, const struct visited *host, FILE *to) {
	bool is_name = !address_parse(host->host, &(struct address){ 0 });
	size_t before = drafting->draft.endpoint_count;
	EACH(port, host->ports, host->port_count) {
		bool raw = is_name && port->nameless && (port->number == 80 || port->number == 443);
		if (is_allowed(drafting->base, host->host, port))
			continue;
		if (drafting->base && is_commented_out(drafting->base->text, host->host)) {
			fail("%s is commented out, and stays so", host->host);
			break;
		}
		if (drafting->draft.endpoint_count++ == before && host->unresolved)
			fputs("    # Reached without a lookup. If none is made, list it under `hosts` in "
			      "egwd.yaml.\n",
			      to);
		fprintf(to, "    - {host: \"%s\", port: %u%s}\n", host->host, port->number,
		        raw ? ", protocol: tcp" : "");
		AUTO_FREE char *endpoint =
			must_format(strchr(host->host, ':') ? "[%s]:%u" : "%s:%u", host->host, port->number);
		if (drafting->draft.endpoint_count <= ENDPOINTS_NAMED + 1)
			list_word(&drafting->draft.endpoints,
			          drafting->draft.endpoint_count <= ENDPOINTS_NAMED ? endpoint : "and more");
	}
	return drafting->draft.endpoint_count > before;
}

/* Returns whether the base limits the host's bytes. */
static bool review_budgets(const struct draft_base *base, const struct load *load) {
	const uint64_t peaks[] = { [LIMIT_BYTES_PER_MINUTE] = load->peak.minute,
		                   [LIMIT_BYTES_PER_HOUR] = load->peak.hour,
		                   [LIMIT_BYTES_PER_DAY] = load->peak.day };
	bool limited = false;
	EACH(budget, base->policy->budgets, base->policy->budget_count) {
		if (!budget_covers(budget, load->host->host))
			continue;
		limited |= budget_limits_bytes(budget);
		for (enum limit limit = 0; limit < COUNT(peaks); limit++)
			if (budget->limits[limit] && budget->limits[limit] < peaks[limit])
				fail("warning: %s was sent %s, but %s allows %s (%s)\n  fix: raise it, if "
				     "that work was honest",
				     load->host->host, size_text(peaks[limit]).text, budget->name,
				     size_text(budget->limits[limit]).text, limit_key(limit));
	}
	return limited;
}

static void write_rule(struct drafting *drafting, const struct observed *observed, FILE *to) {
	const struct draft_base *base = drafting->base;
	struct words name = { "learned" };
	for (unsigned number = 2; base && is_taken(base->rules, name.text); number++)
		snprintf(name.text, sizeof name.text, "learned-%u", number);
	fprintf(to, "%s:\n  name: %s\n  endpoints:\n", name.text, name.text);
	HASH_EACH(host, observed->hosts) {
		if (!host->port_count)
			continue;
		const struct load load = { host, observed_peak(host) };
		bool settled =
			base && (review_budgets(base, &load) || policy_lists(base->policy, host->host));
		if (write_endpoints(drafting, host, to) && !settled)
			*APPEND(drafting->loads, drafting->load_count) = load;
	}
	fputs("  # Packets do not show which program sent them. OpenShell can narrow this.\n"
	      "  binaries:\n    - {path: \"/**\"}\n",
	      to);
}

static struct words entry_name(unsigned number, const char *suffix) {
	struct words name;
	snprintf(name.text, sizeof name.text, "learned-%u%s", number, suffix);
	return name;
}

static void begin_entry(struct drafting *drafting, const char *suffix, FILE *to) {
	const struct value *others = drafting->base ? drafting->base->middlewares : NULL;
	fprintf(to, others && others->kind == VALUE_LIST ? "- name: %s\n" : "%s:\n",
	        entry_name(drafting->number, suffix).text);
	fprintf(to,
	        "  middleware: egress-watchdog\n  order: %" PRIu64 "\n  on_error: fail_closed\n  config:\n"
	        "    budget:\n",
	        ++drafting->order);
	drafting->draft.budget_count++;
}

static void end_entry(const char *on_exceed, const struct load *loads, size_t count, FILE *to) {
	fprintf(to, "      on_exceed: %s\n  endpoints:\n    include:\n", on_exceed);
	EACH(load, loads, count)
		fprintf(to, "      - \"%s\"\n", load->host->host);
}

static void write_bytes(enum limit limit, uint64_t value, uint64_t peak, FILE *to) {
	fprintf(to, "      %s: %" PRIu64 "  # %s; the peak was %s\n", limit_key(limit), value,
	        size_text(value).text, size_text(peak).text);
}

/* Each host of the group has its own count. */
static void write_group(struct drafting *drafting, const struct load *loads, size_t count, FILE *to) {
	const struct value *others = drafting->base ? drafting->base->middlewares : NULL;
	struct peak peak = { 0 };
	EACH(load, loads, count)
		peak = peak_of_both(peak, load->peak);
	const struct peak limits = limits_for(peak, drafting->watched_ms);
	do
		drafting->number++;
	while (is_taken(others, entry_name(drafting->number, "").text) ||
	       is_taken(others, entry_name(drafting->number, "-quarantine").text));

	begin_entry(drafting, "", to);
	write_bytes(LIMIT_BYTES_PER_MINUTE, limits.minute, peak.minute, to);
	if (limits.hour)
		write_bytes(LIMIT_BYTES_PER_HOUR, limits.hour, peak.hour, to);
	fprintf(to, "      connections_per_minute: %" PRIu64 "  # the peak was %" PRIu64 "\n",
	        limits.connections, peak.connections);
	end_entry("throttle", loads, count, to);
	begin_entry(drafting, "-quarantine", to);
	write_bytes(LIMIT_BYTES_PER_DAY, limits.day, peak.day, to);
	end_entry("deny", loads, count, to);
}

static int heaviest_first(const void *left, const void *right) {
	const struct load *a = left, *b = right;
	if (a->peak.minute == b->peak.minute)
		return strcmp(a->host->host, b->host->host);
	return a->peak.minute < b->peak.minute ? 1 : -1;
}

/* Hosts with the same limits go together, and so do as many more as the later groups cannot hold. */
static size_t group_size(const struct drafting *drafting, size_t from, size_t later_groups) {
	const struct load *loads = drafting->loads + from;
	const struct peak first = limits_for(loads->peak, drafting->watched_ms);
	size_t left = drafting->load_count - from, size = 1;
	for (; size < MIN(left, MIDDLEWARE_PATTERNS); size++) {
		const struct peak next = limits_for(loads[size].peak, drafting->watched_ms);
		if (memcmp(&first, &next, sizeof next) != 0 &&
		    left - size <= later_groups * MIDDLEWARE_PATTERNS)
			break;
	}
	return size;
}

static size_t room_for_groups(const struct draft_base *base) {
	size_t others = base && base->middlewares ? base->middlewares->count : 0;
	size_t groups = less_or_zero(MIDDLEWARE_ENTRIES, others) / 2;
	if (groups || base->policy->budget_count + 2 > POLICY_BUDGETS)
		return groups;
	fail("warning: the policy gets more than %d middleware entries, which egwd takes and OpenShell does "
	     "not",
	     MIDDLEWARE_ENTRIES);
	return 1;
}

static void write_budgets(struct drafting *drafting, FILE *to) {
	const struct value *others = drafting->base ? drafting->base->middlewares : NULL;
	size_t done = 0;
	if (!drafting->load_count)
		return;
	EACH(entry, others ? others->entries : NULL, others->count) {
		const struct value *order = map_get(entry->value, "order");
		long number = order ? strtol(order->text, NULL, 10) : 0;
		drafting->order = MAX(drafting->order, (uint64_t)MAX(number, 0));
	}
	qsort(drafting->loads, drafting->load_count, sizeof *drafting->loads, heaviest_first);
	for (size_t groups = room_for_groups(drafting->base); groups && done < drafting->load_count;
	     groups--) {
		size_t size = group_size(drafting, done, groups - 1);
		write_group(drafting, drafting->loads + done, size, to);
		done += size;
	}
	if (done < drafting->load_count)
		fail("warning: a policy has no room for so many budgets, so %zu hosts share the default one",
		     drafting->load_count - done);
}

struct draft draft_additions(const struct observed *observed, const struct draft_base *base) {
	struct drafting drafting = { .base = base,
		                     .watched_ms = less_or_zero(observed->last_ms, observed->first_ms) };
	size_t size;
	FILE *to = must(open_memstream(&drafting.draft.rules, &size));
	write_rule(&drafting, observed, to);
	fclose(to);
	if (!drafting.draft.endpoint_count)
		*drafting.draft.rules = '\0';
	to = must(open_memstream(&drafting.draft.middlewares, &size));
	write_budgets(&drafting, to);
	fclose(to);
	free(drafting.loads);

	if (observed->unfinished)
		fail("warning: no byte count came for %" PRIu64
		     " connections, so the budgets may be too small",
		     observed->unfinished);
	if (observed->dropped)
		fail("warning: %" PRIu64 " events were dropped, so hosts may be missing", observed->dropped);
	return drafting.draft;
}

void draft_release(struct draft *draft) {
	free(draft->endpoints);
	free(draft->rules);
	free(draft->middlewares);
}

void write_indented(const char *text, size_t indent, const char *newline, FILE *to) {
	for (const char *end; (end = strchr(text, '\n')); text = end + 1)
		fprintf(to, "%*s%.*s%s", (int)indent, "", (int)(end - text), text, newline);
}

static void write_left_out(const struct observed *observed, FILE *to) {
	size_t lookups = 0;
	if (observed->notes)
		fputs("\n# Tried, and not allowed:\n", to);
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

char *draft_policy(const struct observed *observed) {
	AUTO(draft_release) struct draft draft = draft_additions(observed, NULL);
	char *text = NULL;
	size_t size;
	FILE *to = must(open_memstream(&text, &size));
	fprintf(to,
	        "# Written by egwd learn. It allows whatever was reached, so read it before you use it.\n"
	        "version: 1\n\nnetwork_policies:%s\n",
	        *draft.rules ? "" : " {}");
	write_indented(draft.rules, 2, "\n", to);
	fputs(*draft.middlewares ? "\nnetwork_middlewares:\n" : "", to);
	write_indented(draft.middlewares, 2, "\n", to);
	write_left_out(observed, to);
	fclose(to);
	if (!draft.endpoint_count)
		fail("no connection passed, so the policy allows nothing\n  fix: record the work with `mode: "
		     "audit`, or run it under `egwd exec --learn`");
	return text;
}
