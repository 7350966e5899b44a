/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "openshell/middleware/service.h"

#include "base/line.h"
#include "base/spool.h"
#include "openshell/middleware/settings.h"
#include "openshell/middleware/uplink.h"
#include "policy/budget.h"

#include <contract.pb-c.h>
#include <inttypes.h>
#include <stdlib.h>

#define CONTRACT "openshell.supervisor-middleware.contract"
#define PROTOCOL_MAJOR 1
#define SANDBOX_EVALUATIONS 256 /* a supervisor runs 32 calls at a time */
#define TEXT_SIZE 2048          /* of a path or a name, as it is logged */

/* protobuf-c has no const in the messages that it only reads. */
#define TEXT(text) ((char *)(text))

static bool suits(const Pb__Peer *peer) {
	EACH(capability, peer->required_capabilities, peer->n_required_capabilities)
		if (strcmp(*capability, CONTRACT) != 0)
			return false;
	return !peer->protocol_version || peer->protocol_version->major == PROTOCOL_MAJOR;
}

static void describe(struct rpc *rpc, const void *message) {
	const Pb__DescribeRequest *request = message;
	if (request->gateway && !suits(request->gateway)) {
		rpc_fail(rpc, GRPC_FAILED_PRECONDITION, "egwd offers protocol 1 and " CONTRACT " only");
		return;
	}
	Pb__ProtocolVersion version = PB__PROTOCOL_VERSION__INIT;
	version.major = PROTOCOL_MAJOR;

	Pb__Peer self = PB__PEER__INIT;
	self.protocol_version = &version;
	self.implementation_name = TEXT("egwd");
	self.implementation_version = TEXT(EGWD_VERSION);
	self.supported_capabilities = (char *[]){ TEXT(CONTRACT) };
	self.n_supported_capabilities = 1;

	Pb__Binding binding = PB__BINDING__INIT;
	binding.operation = PB__OPERATION__HTTP_REQUEST;
	binding.phase = PB__PHASE__PRE_CREDENTIALS;
	binding.max_payload_bytes = MESSAGE_BODY_SIZE;

	Pb__Manifest manifest = PB__MANIFEST__INIT;
	manifest.name = TEXT("egress-watchdog");
	manifest.service_version = TEXT(EGWD_VERSION);
	manifest.bindings = (Pb__Binding *[]){ &binding };
	manifest.n_bindings = 1;
	manifest.expected_audience = TEXT(TOKEN_AUDIENCE);
	manifest.extension = &self;
	rpc_reply(rpc, &manifest.base);
}

static void validate(struct rpc *rpc, const void *message) {
	const Pb__ValidateRequest *request = message;
	AUTO_FREE char *fault = NULL;
	AUTO_JSON json_t *budget =
		settings_read((struct cursor){ request->config.data, request->config.len }, &fault);
	Pb__ValidateResponse response = PB__VALIDATE_RESPONSE__INIT;
	response.valid = budget != NULL;
	if (fault)
		response.reason = fault;
	rpc_reply(rpc, &response.base);
}

/* A request that is before the daemon. It is logged even if its caller has stopped waiting. */
struct evaluation {
	struct server *server;
	struct rpc *rpc;
	char *host;
	struct line record; /* for the log, so far without the decision */
	struct holder holder;
};

/* `found_at` is the host of a finding, or NULL for none. */
static void reply_decision(struct rpc *rpc, bool allowed, const char *reason_code, const char *found_at) {
	Pb__Finding finding = PB__FINDING__INIT;
	finding.type = TEXT("egress_budget");
	finding.label = TEXT(found_at);
	finding.count = 1;
	finding.confidence = TEXT("high");
	finding.severity = TEXT(allowed ? "medium" : "high");

	Pb__Result result = PB__RESULT__INIT;
	result.decision = allowed ? PB__DECISION__ALLOW : PB__DECISION__DENY;
	result.reason_code = TEXT(reason_code);
	result.findings = (Pb__Finding *[]){ &finding };
	result.n_findings = found_at != NULL;
	rpc_reply(rpc, &result.base);
}

static void log_decision(struct server *server, struct line *record, const json_t *decision) {
	line_number(record, "window_bytes", get_number(decision, "window_bytes"));
	line_text(record, "decision", get_text(decision, "decision"));
	line_string(record, "reason_code", get_text(decision, "reason_code"));
	AUTO_FREE char *line = line_end(record);
	if (!spool_write(server->log, line, true)) {
		server->lines_lost++;
	} else if (server->lines_lost) {
		AUTO_FREE char *note = must_format("egwd: stdout was not read; %" PRIu64 " lines are lost\n",
		                                   server->lines_lost);
		spool_write(server->messages, note, false);
		server->lines_lost = 0;
	}
}

static void on_decision(void *asker, const json_t *reply, const char *fault) {
	AUTO_FREE struct evaluation *evaluation = asker;
	struct rpc *rpc = evaluation->rpc;
	const json_t *result = json_object_get(reply, "result");
	const char *decision = get_text(result, "decision");
	pool_leave(&evaluation->holder);
	if (reply && (get_number(reply, "status") || !*decision))
		fault = *get_text(reply, "message") ? get_text(reply, "message")
		                                    : "the daemon gave no decision";
	if (!fault)
		log_decision(evaluation->server, &evaluation->record, result);
	if (rpc)
		rpc->watcher = NULL;
	if (rpc && fault) {
		rpc_fail(rpc, GRPC_UNAVAILABLE, fault);
	} else if (rpc) {
		reply_decision(rpc, strcmp(decision, "allow") == 0, get_text(result, "reason_code"),
		               json_is_true(json_object_get(result, "finding")) ? evaluation->host : NULL);
		client_flush(rpc->client);
	}
	free(evaluation->record.text);
	free(evaluation->host);
}

static uint64_t request_size(const Pb__Evaluation *request, size_t body_size) {
	uint64_t declared = 0;
	EACH(header, request->headers, request->n_headers) {
		const char *value = (*header)->value;
		if (strcasecmp((*header)->name, "content-length") == 0 && *value &&
		    !value[strspn(value, "0123456789")])
			declared = strtoull(value, NULL, 10);
	}
	return MAX(MIN(declared, LIMIT_MAX), body_size);
}

static void add_clipped(struct line *line, const char *key, const char *text, size_t length) {
	char clipped[TEXT_SIZE];
	text_copy(clipped, MIN(length + 1, sizeof clipped), text);
	line_string(line, key, clipped);
}

static const Pb__Target *target_of(const Pb__Evaluation *request) {
	static const Pb__Target none = PB__TARGET__INIT;
	return request->target ? request->target : &none;
}

static void add_request(struct line *line, const Pb__Evaluation *request) {
	const Pb__Target *target = target_of(request);
	const Pb__Context *context = request->context;
	const Pb__Process *process = context->originating_process;
	line_text(line, "sandbox_id", context->sandbox_id);
	add_clipped(line, "sandbox", context->sandbox, TEXT_SIZE);
	add_clipped(line, "binary", process ? process->binary : "", TEXT_SIZE);
	add_clipped(line, "method", target->method, TEXT_SIZE);
	add_clipped(line, "host", target->host, TEXT_SIZE);
	add_clipped(line, "path", target->path, strcspn(target->path, "?"));
}

/* Scripts written for OpenShell's own watchdog search this line as text: keep its order and spacing. */
static struct line record_of(const Pb__Evaluation *request, uint64_t size) {
	struct line record = { .spaced = true };
	line_time(&record, "ts", unix_time());
	add_request(&record, request);
	line_number(&record, "request_bytes", size);
	return record;
}

static char *question_about(const Pb__Evaluation *request, uint64_t size, const json_t *budget) {
	struct line question = { 0 };
	line_text(&question, "command", "request");
	add_request(&question, request);
	add_clipped(&question, "request_id", request->context->request_id, TEXT_SIZE);
	line_number(&question, "port", target_of(request)->port);
	line_number(&question, "bytes", size);
	line_json(&question, "budget", budget);
	return line_end(&question);
}

static bool may_speak_for(const struct caller *caller, const Pb__Context *context) {
	return caller->supervisor && *caller->sandbox_id && context &&
	       strcmp(caller->sandbox_id, context->sandbox_id) == 0;
}

static void evaluate(struct rpc *rpc, const void *message) {
	const Pb__Evaluation *request = message;
	if (!may_speak_for(&rpc->caller, request->context)) {
		rpc_fail(rpc, GRPC_PERMISSION_DENIED, "the token is not that of this sandbox's supervisor");
		return;
	}
	if (request->phase != PB__PHASE__PRE_CREDENTIALS) {
		reply_decision(rpc, false, "unsupported_phase", NULL);
		return;
	}
	AUTO_FREE char *fault = NULL;
	AUTO_JSON json_t *budget =
		settings_read((struct cursor){ request->config.data, request->config.len }, &fault);
	if (!budget) {
		rpc_fail(rpc, GRPC_UNKNOWN, fault);
		return;
	}
	uint64_t size = request_size(request, rpc->message.body_size);
	struct evaluation *evaluation = must_alloc(sizeof *evaluation);
	*evaluation = (struct evaluation){ .server = rpc->client->server,
		                           .rpc = rpc,
		                           .host = must(strndup(target_of(request)->host, TEXT_SIZE - 1)),
		                           .record = record_of(request, size) };
	rpc->watcher = &evaluation->rpc;
	pool_join(&evaluation->server->evaluations, &evaluation->holder, rpc->caller.sandbox_id, 1);
	if (pool_share(&evaluation->holder) > SANDBOX_EVALUATIONS)
		on_decision(evaluation, NULL, "too many of this sandbox's requests are waiting");
	else
		uplink_ask(evaluation->server->uplink, question_about(request, size, budget), on_decision,
		           evaluation);
}

const struct method *service_method(struct cursor path) {
	static const struct method methods[] = {
		{ "Describe", &pb__describe_request__descriptor, 0, describe },
		{ "ValidateConfig", &pb__validate_request__descriptor, 0, validate },
		{ "EvaluateHttpRequest", &pb__evaluation__descriptor, 6, evaluate },
	};
	if (!cursor_skip_text(&path, "/openshell.middleware.v1.SupervisorMiddleware/"))
		return NULL;
	EACH(method, methods, COUNT(methods))
		if (cursor_is_text(path, method->name))
			return method;
	return NULL;
}
