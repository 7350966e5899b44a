/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "control/event.h"

const char *event_name(enum event_kind kind) {
	static const char *const names[] = {
		[EVENT_DNS] = "dns",
		[EVENT_FLOW] = "flow",
		[EVENT_FLOW_END] = "flow_end",
		[EVENT_FINDING] = "finding",
		[EVENT_THROTTLE] = "throttle",
		[EVENT_WARNING] = "budget_warning",
		[EVENT_FLEET] = "finding",
		[EVENT_TRIPWIRE] = "tripwire",
		[EVENT_FLOW_PROGRESS] = "flow_progress",
		[EVENT_UNUSUAL] = "finding",
	};
	return names[kind];
}

struct event_line event_begin(const char *name, const struct sandbox *sandbox, double ts) {
	struct line line = { 0 };
	line_time(&line, "ts", ts);
	line_text(&line, "event", name);
	if (sandbox && !sandbox_is_node(sandbox))
		line_text(&line, "sandbox", sandbox->name);
	if (sandbox && sandbox->node)
		line_text(&line, "node", sandbox->node->name);
	struct event_line event = { name, .line = line };
	text_copy(event.subject, sizeof event.subject, sandbox ? sandbox->name : "");
	return event;
}

static struct words protocol_text(uint16_t protocol) {
	struct words out;
	switch (protocol) {
	case IPPROTO_TCP:
		return (struct words){ "tcp" };
	case IPPROTO_UDP:
		return (struct words){ "udp" };
	case IPPROTO_ICMP:
	case IPPROTO_ICMPV6:
		return (struct words){ "icmp" };
	default:
		snprintf(out.text, sizeof out.text, "%u", protocol);
		return out;
	}
}

static void add_tuple(struct line *line, const struct tuple *tuple) {
	bool has_ports = tuple->protocol == IPPROTO_TCP || tuple->protocol == IPPROTO_UDP;
	line_address(line, "source", &tuple->source);
	if (has_ports)
		line_number(line, "source_port", tuple->source_port);
	line_address(line, "address", &tuple->destination);
	if (has_ports)
		line_number(line, "port", tuple->destination_port);
	line_text(line, "protocol", protocol_text(tuple->protocol).text);
}

static void add_overrun(struct line *line, const struct event *event) {
	const struct overrun *overrun = event->overrun;
	line_text(line, "type", event->kind == EVENT_FLEET ? "fleet" : "egress_budget");
	if (event->kind == EVENT_FLEET)
		line_number(line, "sandboxes", event->sandboxes);
	else if (event->kind != EVENT_WARNING)
		line_text(line, "reason_code", reason_code(REASON_BUDGET_EXCEEDED));
	line_text(line, "budget", overrun->budget->name);
	line_text(line, "limit", limit_key(overrun->limit));
	line_number(line, "limit_value", overrun->value);
	line_number(line, "used", overrun->used);
	if (overrun->withheld)
		line_number(line, "withheld", overrun->withheld);
	if (overrun->account != ACCOUNT_PAYLOAD)
		line_text(line, "account", account_key(overrun->account));
	line_flag(line, "backstop", overrun->backstop);
	line_text(line, "no_credit", overrun->cause);
}

static void add_unusual(struct line *line, const struct event *event) {
	static const char *const types[] = { [UNUSUAL_HOST] = "new_host",
		                             [UNUSUAL_RATE] = "high_rate",
		                             [UNUSUAL_FLEET_HOST] = "fleet_new_host" };
	char reason[256] = "the sandbox has not used this host before";
	line_text(line, "type", types[event->unusual]);
	if (event->unusual == UNUSUAL_RATE) {
		line_number(line, "sent_bytes", event->bytes_out);
		line_number(line, "usual_bytes", event->usual_bytes);
		snprintf(reason, sizeof reason, "it was sent %s within ten minutes, where %s is usual",
		         size_text(event->bytes_out).text, size_text(event->usual_bytes).text);
	} else if (event->unusual == UNUSUAL_FLEET_HOST) {
		line_number(line, "sandboxes", event->sandboxes);
		snprintf(reason, sizeof reason, "%zu sandboxes began to use this host within an hour",
		         (size_t)event->sandboxes);
	}
	line_text(line, "reason", reason);
}

/* A supervisor passes on only what its policy allows, so what else it tries is for its own needs. */
static bool is_supervisors_own_call(const struct event *event) {
	return event->sandbox && event->sandbox->config && event->sandbox->config->lifelines &&
	       (event->refusal == REASON_HOST_NOT_ALLOWED || event->refusal == REASON_PORT_NOT_ALLOWED ||
	        event->refusal == REASON_ADDRESS_NOT_RESOLVED || event->refusal == REASON_CONTROL_NODE);
}

struct event_line event_of(const struct event *event, double ts) {
	struct event_line out = event_begin(event_name(event->kind), event->sandbox, ts);
	struct line line = out.line;
	line_text(&line, "interface", event->interface);
	line_text(&line, "host", event->host);
	if (event->kind == EVENT_DNS)
		line_number(&line, "type", event->dns_type);
	if (event->tuple)
		add_tuple(&line, event->tuple);
	if (event->proxy) {
		line_address(&line, "proxy_address", &event->proxy->destination);
		line_number(&line, "proxy_port", event->proxy->destination_port);
	}
	if (event->overrun) {
		add_overrun(&line, event);
	} else if (event->kind == EVENT_UNUSUAL) {
		add_unusual(&line, event);
	} else if (event->kind == EVENT_FLOW_END || event->kind == EVENT_FLOW_PROGRESS) {
		line_number(&line, "bytes_out", event->bytes_out);
		line_number(&line, "bytes_in", event->bytes_in);
		line_number(&line, "payload_out", event->payload_out);
		line_number(&line, "payload_ms", event->payload_ms);
	} else {
		line_text(&line, "decision", event->refusal ? "deny" : "allow");
		line_text(&line, "reason_code", reason_code(event->refusal));
		line_text(&line, "reason", reason_text(event->refusal));
	}
	line_flag(&line, "audit", event->audit);
	line_flag(&line, "nameless", event->nameless);
	line_flag(&line, "ech", event->encrypted_hello);
	if (event->encrypted_hello && event->refusal)
		line_text(&line, "hint",
		          "with Encrypted Client Hello this may be only the provider's outer name; turn ECH "
		          "off in the client");
	else if (is_supervisors_own_call(event))
		line_text(&line, "hint",
		          "if the supervisor itself needs this, add HOST:PORT to supervisor_endpoints or "
		          "upstream_proxy; see egwd-cluster(8)");
	out.line = line;
	return out;
}

struct event_line event_of_containment(const struct sandbox *sandbox, double ts) {
	const struct containment *containment = &sandbox->containment;
	struct event_line event = event_begin(sandbox_is_node(sandbox) ? "cut" : "quarantine", sandbox, ts);
	line_text(&event.line, "host", containment->host);
	line_text(&event.line, "reason_code", reason_code(containment->code));
	line_text(&event.line, "reason", containment->reason);
	line_text(&event.line, "by", containment->by);
	line_number(&event.line, "since", containment->since);
	return event;
}

json_t *event_json(struct event_line event) {
	AUTO_FREE char *text = line_end(&event.line);
	return must(json_loads(text, 0, NULL));
}
