/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/requests.h"

#include "enforce/apply.h"
#include "judge/requests.h"

#include <ctype.h>

#define LOGGED_SIZE 512

static bool read_budget(const json_t *given, struct budget *budget) {
	*budget = (struct budget){ .name = (char *)"egress-watchdog" };
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		budget->limits[limit] = MIN(get_number(given, limit_key(limit)), LIMIT_MAX);
	budget->scope = strcmp(get_text(given, "scope"), "sandbox") == 0 ? SCOPE_SANDBOX : SCOPE_HOST;
	for (enum on_exceed choice = 0; choice <= ON_EXCEED_FINDING; choice++)
		if (strcmp(get_text(given, "on_exceed"), on_exceed_key(choice)) == 0)
			budget->on_exceed = choice;
	return json_is_object(given);
}

static char *host_of(const json_t *request) {
	char *host = must(strndup(get_text(request, "host"), HOST_SIZE + 1));
	size_t length = strlen(host);
	if (length && host[length - 1] == '.')
		host[--length] = '\0';
	EACH(at, host, length)
		*at = (char)(isgraph((unsigned char)*at) ? tolower((unsigned char)*at) : '?');
	return host;
}

static void add_part(struct line *event, const json_t *request, const char *key) {
	char text[LOGGED_SIZE];
	text_copy(text, sizeof text, get_text(request, key));
	text[strcspn(text, "?")] = '\0';
	line_text(event, key, text);
}

static const char *decision_of(const struct request_decision *decision) {
	return decision->allow ? "allow" : "deny";
}

static void tell_of(struct core *core, const json_t *given, const struct http_request *request,
                    const struct request_decision *decision) {
	struct event_line event = event_begin("request", decision->sandbox, unix_time());
	line_text(&event.line, "host", request->host);
	add_part(&event.line, given, "method");
	add_part(&event.line, given, "path");
	line_number(&event.line, "request_bytes", request->bytes);
	line_number(&event.line, "window_bytes", decision->window_bytes);
	line_text(&event.line, "decision", decision_of(decision));
	line_string(&event.line, "reason_code", reason_code(decision->reason));
	log_event(&core->log, &event, decision->allow ? WEIGHT_TRAFFIC : WEIGHT_REFUSAL);
}

static void retry(struct core *core, struct call *call, const char *fault) {
	if (fault)
		call_finish(call, EXIT_FAILURE, "%s", fault);
	else
		serve_request(core, call);
}

void serve_request(struct core *core, struct call *call) {
	const json_t *given = call->request;
	AUTO_FREE char *host = host_of(given);
	struct budget budget;
	const struct http_request request = {
		.sandbox_id = get_text(given, "sandbox_id"),
		.alias = get_text(given, "sandbox"),
		.id = get_text(given, "request_id"),
		.method = get_text(given, "method"),
		.host = host,
		.port = (uint16_t)get_number(given, "port"),
		.bytes = MIN(get_number(given, "bytes"), LIMIT_MAX),
		.budget = read_budget(json_object_get(given, "budget"), &budget) ? &budget : NULL,
	};
	const struct sandbox *known = sandbox_named(&core->state, request.sandbox_id);
	if (!*request.sandbox_id || strlen(request.sandbox_id) >= NAME_SIZE ||
	    (known && sandbox_is_node(known))) {
		call_finish(call, EXIT_USAGE, "a sandbox_id has 1 to %d bytes, and is not the name of a node",
		            NAME_SIZE - 1);
		return;
	}
	const struct request_decision decision = judge_request(&core->state, &request);
	if (decision.await_disk) {
		core_after_saving(core, call, retry);
		return;
	}
	tell_of(core, given, &request, &decision);
	apply_containment(&core->enforcer);
	if (decision.save_soon)
		saver_hurry(&core->saver);
	call->answer(call,
	             json_pack("{sis{sIsssssb}}", "status", EXIT_SUCCESS, "result", "window_bytes",
	                       (json_int_t)decision.window_bytes, "decision", decision_of(&decision),
	                       "reason_code", reason_code(decision.reason), "finding", decision.finding));
}
