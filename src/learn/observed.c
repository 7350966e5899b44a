/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "learn/observed.h"

#include "base/name.h"
#include "control/event.h"
#include "policy/address_class.h"
#include "policy/pattern.h"
#include "policy/report.h"
#include "wire/packet.h"

#include <inttypes.h>

#define OPEN_FLOWS (1 << 18)
#define PORTS_PER_HOST 64
#define VISITORS_PER_HOST 4096
#define SPELLS_PER_VISITOR (1 << 16)
#define BYTES_MAX (UINT64_C(1) << 44) /* in one span, so that no sum wraps */
#define QUERY_BYTES 128
#define LATEST_SECOND 1e11

/* Audit mode may report a connection twice: its address at the SYN, and then its name. */
struct open_flow {
	UT_hash_handle hh;
	json_t *event; /* the latest */
	uint64_t since_ms;
	bool unresolved;
	char key[];
};

static bool says(const json_t *event, const char *key, const char *text) {
	return strcasecmp(get_text(event, key), text) == 0;
}

static bool flag(const json_t *event, const char *key) {
	return json_is_true(json_object_get(event, key));
}

/* Tools that pass JSON on may write a number as a fraction, or as text. */
static double amount(const json_t *event, const char *key, double most) {
	const json_t *value = json_object_get(event, key);
	double number =
		json_is_string(value) ? strtod(json_string_value(value), NULL) : json_number_value(value);
	return number > 0 ? MIN(number, most) : 0;
}

static uint64_t time_of(const json_t *event) {
	return (uint64_t)(amount(event, "ts", LATEST_SECOND) * 1000);
}

static unsigned port_of(const json_t *event, const char *key) {
	return (unsigned)amount(event, key, UINT16_MAX + 1);
}

static const char *sender(const json_t *event) {
	return get_text(event, *get_text(event, "sandbox") ? "sandbox" : "node");
}

static void note(struct observed *observed, const json_t *event, const char *why) {
	const char *host = get_text(event, *get_text(event, "host") ? "host" : "address");
	const char *protocol = says(event, "protocol", "tcp") ? "" : get_text(event, "protocol");
	char place[32] = "";
	if (says(event, "event", "dns"))
		text_copy(place, sizeof place, " (lookup)");
	else if (port_of(event, "port"))
		snprintf(place, sizeof place, " port %u%s%.8s", port_of(event, "port"), *protocol ? "/" : "",
		         protocol);
	else if (*protocol)
		snprintf(place, sizeof place, " (%.8s)", protocol);
	AUTO_FREE char *raw = must_format("%.253s%s: %.200s", host, place, why);
	AUTO_FREE char *text = printable(raw);
	struct note *entry;
	HASH_FIND_STR(observed->notes, text, entry);
	if (!entry && HASH_COUNT(observed->notes) >= OBSERVED_NOTES) {
		observed->left_out++;
		return;
	}
	if (!entry) {
		entry = must_alloc(sizeof *entry + strlen(text) + 1);
		memcpy(entry->text, text, strlen(text));
		entry->passed = !says(event, "decision", "deny") || flag(event, "audit");
		HASH_ADD_STR(observed->notes, text, entry);
	}
	entry->count++;
}

/* NULL for anything but a plain name or address, so that nothing becomes a pattern. */
static struct visited *host_called(struct observed *observed, const char *text) {
	char name[HOST_SIZE], plain[HOST_SIZE];
	struct visited *host;
	if (!name_read((struct cursor){ (const uint8_t *)text, strlen(text) }, name) ||
	    pattern_parse(name, PATTERN_NAME, plain))
		return NULL;
	HASH_FIND_STR(observed->hosts, plain, host);
	if (!host && HASH_COUNT(observed->hosts) < OBSERVED_HOSTS) {
		host = must_alloc(sizeof *host);
		text_copy(host->host, sizeof host->host, plain);
		HASH_ADD_STR(observed->hosts, host, host);
	}
	return host;
}

/* Folding spells together, here or at a cap, can only raise the peak. */
static void spend(struct visited *host, const char *sandbox, struct span span) {
	struct visitor *visitor = host->visitor_count < VISITORS_PER_HOST ? NULL : host->visitors;
	EACH(known, host->visitors, host->visitor_count)
		if (strcmp(known->sandbox, sandbox) == 0)
			visitor = known;
	if (!visitor) {
		visitor = APPEND(host->visitors, host->visitor_count);
		visitor->sandbox = must_copy(sandbox);
	}
	struct span *last = visitor->span_count ? &visitor->spells[visitor->span_count - 1] : NULL;
	if (!last || (visitor->span_count < SPELLS_PER_VISITOR &&
	              MAX(span.to_ms, last->to_ms) > MIN(span.from_ms, last->from_ms) + 5 * SECOND_MS)) {
		*APPEND(visitor->spells, visitor->span_count) = span;
		return;
	}
	*last = (struct span){ MIN(span.from_ms, last->from_ms), MAX(span.to_ms, last->to_ms),
		               MIN(span.bytes + last->bytes, BYTES_MAX),
		               span.connections + last->connections };
}

static bool add_port(struct visited *host, uint16_t number, bool nameless) {
	struct visited_port *port = NULL;
	EACH(known, host->ports, host->port_count)
		if (known->number == number)
			port = known;
	if (!port && host->port_count >= PORTS_PER_HOST)
		return false;
	if (!port)
		port = APPEND(host->ports, host->port_count);
	port->number = number;
	port->nameless |= nameless;
	return true;
}

static bool a_grant_would_cure(const json_t *event) {
	static const enum reason cured[] = { REASON_NONE,
		                             REASON_HOST_NOT_ALLOWED,
		                             REASON_PORT_NOT_ALLOWED,
		                             REASON_ADDRESS_NOT_ALLOWED,
		                             REASON_ADDRESS_NOT_RESOLVED,
		                             REASON_CONTROL_NODE,
		                             REASON_NAME_MISSING };
	EACH(reason, cured, COUNT(cured))
		if (says(event, "reason_code", reason_code(*reason)))
			return true;
	return false;
}

static const char *why_not_grant(const json_t *event, bool ended) {
	unsigned port = port_of(event, "port");
	struct address address, literal;
	bool addressed = address_parse(get_text(event, "address"), &address);
	bool is_literal = address_parse(get_text(event, "host"), &literal);
	if (!a_grant_would_cure(event))
		return get_text(event, "reason_code");
	if (!ended && !*get_text(event, "host") && !flag(event, "nameless"))
		return "no data was sent";
	if (!port || port > UINT16_MAX || port == DNS_PORT || port_is_control_plane((uint16_t)port))
		return "no policy opens this port";
	if ((addressed && address_class_of(&address) == ADDRESS_CLASS_NEVER) ||
	    (is_literal && address_class_of(&literal) == ADDRESS_CLASS_NEVER))
		return "no policy opens this address";
	if (addressed && is_literal && !address_equal(&address, &literal))
		return "the connection went to another address than it named";
	return NULL;
}

/* `end` is NULL if the connection never ended. */
static void settle(struct observed *observed, struct open_flow *flow, const json_t *end) {
	const json_t *event = flow->event;
	const char *name = get_text(event, *get_text(event, "host") ? "host" : "address");
	const char *why_not = why_not_grant(event, end);
	struct visited *host = why_not ? NULL : host_called(observed, name);
	if (host && add_port(host, (uint16_t)port_of(event, "port"), flag(event, "nameless"))) {
		uint64_t bytes = (uint64_t)amount(end, "bytes_out", BYTES_MAX);
		spend(host, sender(event), (struct span){ flow->since_ms, flow->since_ms, 0, 1 });
		spend(host, sender(event),
		      (struct span){ flow->since_ms, MAX(flow->since_ms, time_of(end)), bytes, 0 });
		host->connections++;
		host->bytes_out += bytes;
		host->bytes_in += (uint64_t)amount(end, "bytes_in", BYTES_MAX);
		host->unresolved |= flow->unresolved && !address_parse(name, &(struct address){ 0 });
		observed->unfinished += !bytes;
	} else {
		note(observed, event,
		     why_not ? why_not : "not a plain host name, or one host or port too many");
	}
	HASH_DEL(observed->open, flow);
	json_decref(flow->event);
	free(flow);
}

static struct open_flow *flow_of(struct observed *observed, const json_t *event, bool make) {
	AUTO_FREE char *key = must_format("%.64s %.64s %u %.64s %u", sender(event), get_text(event, "source"),
	                                  port_of(event, "source_port"), get_text(event, "address"),
	                                  port_of(event, "port"));
	struct open_flow *flow;
	HASH_FIND_STR(observed->open, key, flow);
	/* Another connection on the same ports, if the first had got as far as a name. */
	if (flow && says(event, "event", "flow") && *get_text(flow->event, "host")) {
		settle(observed, flow, NULL);
		flow = NULL;
	}
	if (flow || !make)
		return flow;
	if (HASH_COUNT(observed->open) >= OPEN_FLOWS)
		settle(observed, observed->open, NULL);
	flow = must_alloc(sizeof *flow + strlen(key) + 1);
	memcpy(flow->key, key, strlen(key));
	flow->since_ms = time_of(event);
	flow->event = json_incref((json_t *)event);
	HASH_ADD_STR(observed->open, key, flow);
	return flow;
}

static void add_flow(struct observed *observed, const json_t *event) {
	if (*get_text(event, "protocol") && !says(event, "protocol", "tcp")) {
		note(observed, event,
		     says(event, "decision", "deny") ? get_text(event, "reason_code") : "not TCP");
		return;
	}
	struct open_flow *flow = flow_of(observed, event, true);
	flow->unresolved |= says(event, "reason_code", reason_code(REASON_ADDRESS_NOT_RESOLVED));
	json_incref((json_t *)event);
	json_decref(flow->event);
	flow->event = (json_t *)event;
}

static void add_lookup(struct observed *observed, const json_t *event) {
	uint64_t now_ms = time_of(event);
	/* Half, so that names that were only looked up leave room for those that were reached. */
	struct visited *host;
	HASH_FIND_STR(observed->hosts, get_text(event, "host"), host);
	if (!host && HASH_COUNT(observed->hosts) < OBSERVED_HOSTS / 2)
		host = host_called(observed, get_text(event, "host"));
	if (host)
		spend(host, sender(event), (struct span){ now_ms, now_ms, QUERY_BYTES, 0 });
}

void observed_add(const json_t *event, void *context) {
	struct observed *observed = context;
	bool lookup = says(event, "event", "dns"), flow = says(event, "event", "flow");
	if (!observed->events++)
		observed->first_ms = time_of(event);
	observed->last_ms = MAX(observed->last_ms, time_of(event));
	if ((lookup || flow) && says(event, "decision", "deny") && !flag(event, "audit"))
		note(observed, event, get_text(event, "reason_code"));
	else if (lookup)
		add_lookup(observed, event);
	else if (flow)
		add_flow(observed, event);
	else if (says(event, "event", "flow_end"))
		settle(observed, flow_of(observed, event, true), event);
	else if (says(event, "event", "dropped_events"))
		observed->dropped += get_number(event, "count");
}

void observed_end_flow(struct observed *observed, const char *sandbox, const struct tuple *tuple,
                       uint64_t bytes_out, uint64_t bytes_in) {
	const struct event event = { EVENT_FLOW_END, .tuple = tuple, .bytes_out = bytes_out,
		                     .bytes_in = bytes_in };
	AUTO_JSON json_t *end = event_json(event_of(&event, unix_time()));
	put_text(end, "sandbox", sandbox);
	struct open_flow *flow = flow_of(observed, end, false);
	if (flow && !why_not_grant(flow->event, false))
		settle(observed, flow, end);
}

static int by_name(const struct visited *a, const struct visited *b) {
	return strcmp(a->host, b->host);
}

void observed_finish(struct observed *observed) {
	HASH_EACH(flow, observed->open)
		settle(observed, flow, NULL);
	HASH_SORT(observed->hosts, by_name);
}

void observed_free(struct observed *observed) {
	observed_finish(observed);
	HASH_EACH(entry, observed->notes) {
		HASH_DEL(observed->notes, entry);
		free(entry);
	}
	HASH_EACH(host, observed->hosts) {
		EACH(visitor, host->visitors, host->visitor_count) {
			free(visitor->sandbox);
			free(visitor->spells);
		}
		HASH_DEL(observed->hosts, host);
		free(host->visitors);
		free(host->ports);
		free(host);
	}
}

/* Where a span comes into the sliding span, or drops out of it. */
struct edge {
	uint64_t at_ms;
	const struct span *span;
	bool leaves;
};

static int by_time(const void *left, const void *right) {
	const struct edge *a = left, *b = right;
	return a->at_ms == b->at_ms ? a->leaves - b->leaves : (a->at_ms > b->at_ms) - (a->at_ms < b->at_ms);
}

struct span observed_peak(const struct visited *host, uint64_t span_ms) {
	struct span peak = { 0 };
	EACH(visitor, host->visitors, host->visitor_count) {
		AUTO_FREE struct edge *edges = must_alloc(2 * visitor->span_count * sizeof *edges);
		size_t count = 0;
		struct span inside = { 0 };
		EACH(span, visitor->spells, visitor->span_count) {
			edges[count++] = (struct edge){ span->from_ms, span, false };
			edges[count++] = (struct edge){ span->to_ms + span_ms, span, true };
		}
		qsort(edges, count, sizeof *edges, by_time);
		EACH(edge, edges, count) {
			inside.bytes += edge->leaves ? -edge->span->bytes : edge->span->bytes;
			inside.connections +=
				edge->leaves ? -edge->span->connections : edge->span->connections;
			peak.bytes = MAX(peak.bytes, inside.bytes);
			peak.connections = MAX(peak.connections, inside.connections);
		}
	}
	return peak;
}
