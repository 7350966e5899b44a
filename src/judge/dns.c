/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Allowed queries go out, and their answers make bindings. Other queries are answered here. */
#include "judge/dns.h"

#include "base/info.h"
#include "base/name.h"
#include "judge/exchanges.h"
#include "judge/facts.h"
#include "judge/lookups.h"

/* The query goes no further, like a refusal, but is neither counted nor logged. */
static enum query_fate answer_quietly(const struct query_facts *query, struct dns_reply *reply) {
	if (strcmp(query->question.name, INFO_HOST) == 0)
		dns_reply_info(reply, query);
	else
		dns_reply_no_such_name(reply, query);
	return QUERY_ANSWERED;
}

enum query_fate judge_query(const struct packet_context *given, struct cursor message, uint64_t bytes,
                            struct dns_reply *reply) {
	struct packet_context ctx = *given;
	struct sandbox *sandbox = ctx.route.sandbox;
	union facts facts;
	const struct query_facts *query = &facts.query;
	const struct dns_question *question = &query->question;
	struct event event = { .kind = EVENT_DNS,
		               .sandbox = sandbox,
		               .tuple = ctx.route.tuple,
		               .refusal = REASON_QUERY_MALFORMED };
	if (!facts_read(ctx.state, sandbox, PARSE_QUERY, message, &facts)) {
		facts.query = (struct query_facts){ 0 };
		event.refusal = REASON_PARSER_FAILED;
	}
	bool readable = query->readable;
	if (readable && name_completes(question->name, INFO_HOST))
		return answer_quietly(query, reply);
	ctx.route.lifeline = readable && question->is_host && lookup_is_lifeline(sandbox, question->name);
	struct access access = { REASON_NONE, "" };
	if (readable) {
		event.host = question->name;
		event.dns_type = question->type;
		if (!ctx.route.lifeline)
			access = lookup_access(ctx.state, sandbox, question);
		event.refusal = access.refusal;
	}
	/* A supervisor may try its search domains on the way to a lifeline, and those need their NXDOMAIN. */
	if (!ctx.route.lifeline && containment_refusal(sandbox) &&
	    (!event.refusal || !sandbox->config->lifelines || sandbox->config->audit))
		event.refusal = containment_refusal(sandbox);

	if (event.refusal == REASON_HOST_NOT_ALLOWED &&
	    lookup_is_search_attempt(ctx.state, sandbox, question)) {
		if (!sandbox->config->audit)
			return answer_quietly(query, reply);
	} else if (!event.refusal &&
	           charge(&ctx, access.host, (struct cost){ .bytes = bytes }, &event.refusal)) {
		announce(ctx.state, &event);
	} else if (!event.refusal) {
		return QUERY_WAITS;
	} else if (refuse_as(&ctx, event)) {
		dns_reply_refusal(reply, query, event.refusal);
		return QUERY_ANSWERED;
	}
	if (readable)
		exchange_begin(ctx.state, sandbox, ctx.route.tuple, question, &ctx.decision->forget);
	return QUERY_LEAVES;
}

void judge_udp_query(const struct packet_context *ctx) {
	struct dns_reply reply;
	enum query_fate fate = judge_query(ctx, ctx->packet->payload, ctx->packet->length, &reply);
	if (fate == QUERY_LEAVES)
		ctx->decision->verdict = VERDICT_ACCEPT;
	else if (fate == QUERY_ANSWERED && reply.size)
		reply_udp(&ctx->decision->reply, ctx->packet, (struct cursor){ reply.bytes, reply.size });
}

bool learn_answer(const struct packet_context *ctx, struct cursor message) {
	struct state *state = ctx->state;
	struct sandbox *sandbox = ctx->route.sandbox;
	union facts facts;
	const struct dns_answer *answer = &facts.answer.answer;
	bool parsed = facts_read(state, sandbox, PARSE_ANSWER, message, &facts);
	bool readable = parsed && facts.answer.readable;
	if (readable && answer->only_id &&
	    exchange_answer_id(state, sandbox, ctx->route.tuple, answer->question.id))
		return true;
	readable = readable && !answer->only_id;
	if (!readable || !exchange_answer(state, sandbox, ctx->route.tuple, &answer->question)) {
		enum reason refusal = parsed ? REASON_ANSWER_UNEXPECTED : REASON_PARSER_FAILED;
		/* A supervisor may have asked for a lifeline before it was attached. */
		if (readable && answer->question.is_host &&
		    lookup_is_lifeline(sandbox, answer->question.name))
			return true;
		state->refusals[refusal]++;
		sandbox->refusals[refusal]++;
		return sandbox->config->audit;
	}
	lookup_bind(state, sandbox, answer);
	return true;
}

void judge_answer(const struct packet_context *ctx) {
	const struct packet *packet = ctx->packet;
	if (ctx->flow && ctx->flow->state == FLOW_DNS)
		judge_tcp_answers(ctx);
	else if (packet->tuple.protocol == IPPROTO_UDP ? learn_answer(ctx, packet->payload)
	                                               : !packet->payload_length)
		ctx->decision->verdict = VERDICT_ACCEPT;
}
