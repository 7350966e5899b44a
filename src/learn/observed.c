/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "learn/observed.h"

#include "base/name.h"
#include "control/event.h"
#include "judge/flows.h"
#include "policy/address_class.h"
#include "policy/pattern.h"
#include "policy/report.h"
#include "wire/packet.h"

#include <inttypes.h>

#define OPEN_FLOWS (1 << 18)
#define PORTS_PER_HOST 64
#define VISITORS_PER_HOST 4096
#define QUERY_BYTES 128
#define LATEST_SECOND 1e11

/* Audit mode may report a connection twice: its address at the SYN, and then its name. */
struct open_flow {
	UT_hash_handle hh;
	json_t *event; /* the latest */
	uint64_t since_ms;
	struct span *spans; /* of its payload, kept until its host is known */
	size_t span_count;
	uint64_t payload, counted_ms;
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

/* At the cap sandboxes are counted together, which can only raise the peak. */
static void spend(struct visited *host, const char *sandbox, struct span span) {
	struct visitor *visitor = host->visitor_count < VISITORS_PER_HOST ? NULL : host->visitors;
	EACH(known, host->visitors, host->visitor_count)
		if (strcmp(known->sandbox, sandbox) == 0)
			visitor = known;
	if (!visitor) {
		visitor = APPEND(host->visitors, host->visitor_count);
		visitor->sandbox = must_copy(sandbox);
	}
	timeline_add(&visitor->timeline, span);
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

static bool a_policy_could_allow(const json_t *event) {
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

static const char *why_not_allow(const json_t *event, bool ended) {
	unsigned port = port_of(event, "port");
	struct address address, literal;
	bool addressed = address_parse(get_text(event, "address"), &address);
	bool is_literal = address_parse(get_text(event, "host"), &literal);
	if (!a_policy_could_allow(event))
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

/* An event that does not tell payload apart gives the most that it can have been. */
static void count_payload(struct open_flow *flow, const json_t *event) {
	const char *key = json_object_get(event, "payload_out") ? "payload_out" : "bytes_out";
	uint64_t payload = (uint64_t)amount(event, key, SPAN_BYTES_MAX);
	struct span span = { flow->counted_ms, MAX(flow->counted_ms, time_of(event)),
		             .bytes = less_or_zero(payload, flow->payload) };
	if (json_object_get(event, "payload_ms"))
		span.from_ms = span.to_ms -
		               (uint64_t)amount(event, "payload_ms", (double)(span.to_ms - span.from_ms));
	*APPEND(flow->spans, flow->span_count) = span;
	flow->payload += span.bytes;
	flow->counted_ms = span.to_ms;
}

/* `end` is NULL if the connection never ended. */
static void settle(struct observed *observed, struct open_flow *flow, const json_t *end) {
	const json_t *event = flow->event;
	const char *name = get_text(event, *get_text(event, "host") ? "host" : "address");
	const char *why_not = why_not_allow(event, end);
	struct visited *host = why_not ? NULL : host_called(observed, name);
	if (host && add_port(host, (uint16_t)port_of(event, "port"), flag(event, "nameless"))) {
		uint64_t bytes = (uint64_t)amount(end, "bytes_out", SPAN_BYTES_MAX);
		spend(host, sender(event), (struct span){ flow->since_ms, flow->since_ms, 0, 1 });
		count_payload(flow, end);
		EACH(span, flow->spans, flow->span_count)
			spend(host, sender(event), *span);
		host->connections++;
		host->bytes_out += bytes;
		host->bytes_in += (uint64_t)amount(end, "bytes_in", SPAN_BYTES_MAX);
		host->unresolved |= flow->unresolved && !address_parse(name, &(struct address){ 0 });
		observed->unfinished += !bytes;
	} else {
		note(observed, event,
		     why_not ? why_not : "not a plain host name, or one host or port too many");
	}
	HASH_DEL(observed->open, flow);
	json_decref(flow->event);
	free(flow->spans);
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
	flow->since_ms = flow->counted_ms = time_of(event);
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

static void add_progress(struct observed *observed, const json_t *event) {
	bool known = flow_of(observed, event, false);
	struct open_flow *flow = flow_of(observed, event, true);
	count_payload(flow, event);
	/* It began before the record did, and nothing tells when it sent that much. */
	if (!known)
		flow->spans->bytes = 0;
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
	else if (says(event, "event", "flow_progress"))
		add_progress(observed, event);
	else if (says(event, "event", "flow_end"))
		settle(observed, flow_of(observed, event, true), event);
	else if (says(event, "event", "dropped_events"))
		observed->dropped += get_number(event, "count");
}

void observed_end_flow(struct observed *observed, const char *sandbox, const struct tuple *tuple,
                       uint64_t bytes_out, uint64_t bytes_in, uint64_t payload_out) {
	const struct event event = { EVENT_FLOW_END,
		                     .tuple = tuple,
		                     .bytes_out = bytes_out,
		                     .bytes_in = bytes_in,
		                     .payload_out = payload_out,
		                     .payload_ms = FLOW_LOOK_MS };
	AUTO_JSON json_t *end = event_json(event_of(&event, unix_time()));
	put_text(end, "sandbox", sandbox);
	struct open_flow *flow = flow_of(observed, end, false);
	if (flow && !why_not_allow(flow->event, false))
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
			free(visitor->timeline.spans);
		}
		HASH_DEL(observed->hosts, host);
		free(host->visitors);
		free(host->ports);
		free(host);
	}
}

struct peak observed_peak(const struct visited *host) {
	struct peak peak = { 0 };
	EACH(visitor, host->visitors, host->visitor_count)
		peak = peak_of_both(peak, timeline_peak(&visitor->timeline));
	return peak;
}

bool observed_reached_any(const struct observed *observed) {
	HASH_EACH(host, observed->hosts)
		if (host->port_count)
			return true;
	return false;
}
