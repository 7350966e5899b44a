/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Queries for listed names go out, and their answers make bindings. Other queries are answered here. */
#include "base/info.h"
#include "judge/bindings.h"
#include "judge/dns_reply.h"
#include "judge/exchanges.h"
#include "judge/facts.h"
#include "judge/packet_context.h"
#include "policy/cluster.h"

#define LENGTH_SIZE 2   /* before each message over TCP */
#define SEARCH_LABELS 2 /* before the cluster's domain, as in NAMESPACE.svc.cluster.local */

static void answer_query(const struct packet_context *ctx, const struct dns_reply *answer) {
	uint8_t bytes[LENGTH_SIZE + DNS_QUERY_SIZE];
	size_t size = answer->size;
	memcpy(bytes + LENGTH_SIZE, answer->bytes, size);
	struct reply *reply = &ctx->decision->reply;
	if (size && ctx->flow) {
		const struct stream *stream = &ctx->flow->handshake->stream;
		bytes[0] = (uint8_t)(size >> 8);
		bytes[1] = (uint8_t)size;
		reply_last_words(reply, ctx->packet, stream->first_seq + (uint32_t)stream_start(stream).left,
		                 (struct cursor){ bytes, LENGTH_SIZE + size });
	} else if (size) {
		reply_udp(reply, ctx->packet, (struct cursor){ bytes + LENGTH_SIZE, size });
	}
}

static bool refuse_query(const struct packet_context *ctx, const struct query_facts *query,
                         const struct event *event) {
	if (!refuse_as(ctx, *event))
		return false;
	struct dns_reply answer;
	dns_reply_refusal(&answer, query, event->refusal);
	answer_query(ctx, &answer);
	return true;
}

static bool lists(const struct policy *policy, const struct dns_question *question) {
	return policy && question->is_host && policy_lists(policy, question->name);
}

static bool extends_listed_name(const struct state *state, const struct sandbox *sandbox, const char *name,
                                const char *domain) {
	char stem[HOST_SIZE];
	size_t length = strlen(name), suffix = strlen(domain);
	if (length <= suffix + 1 || name[length - suffix - 1] != '.' ||
	    strcmp(name + length - suffix, domain) != 0)
		return false;
	text_copy(stem, length - suffix, name);
	for (int labels = 0;
	     access_lookup(state, sandbox, stem) && !policy_lists(sandbox->config->lifelines, stem);
	     labels++) {
		char *dot = strrchr(stem, '.');
		if (!dot || labels == SEARCH_LABELS)
			return false;
		*dot = '\0';
	}
	return true;
}

/* With ndots:5, a pod's resolver tries an allowed name under each search domain before the name itself. */
static bool is_search_attempt(const struct packet_context *ctx, const struct dns_question *question) {
	const struct cluster_config *cluster = ctx->state->config->cluster;
	const struct sandbox_config *sandbox = ctx->route.sandbox->config;
	if (cluster && sandbox->lifelines && question->is_host)
		for (char **domain = cluster->search_domains; *domain; domain++)
			if (extends_listed_name(ctx->state, ctx->route.sandbox, question->name, *domain))
				return true;
	return false;
}

/* The query goes no further, like a refusal, but is neither counted nor logged. */
static bool answer_quietly(const struct packet_context *ctx, const struct query_facts *query) {
	struct dns_reply answer;
	ctx->decision->verdict = VERDICT_DROP;
	ctx->decision->flow = ctx->flow;
	ctx->decision->end = ctx->flow;
	if (strcmp(query->question.name, INFO_HOST) == 0)
		dns_reply_info(&answer, query);
	else
		dns_reply_no_such_name(&answer, query);
	answer_query(ctx, &answer);
	return false;
}

/* With or without a search domain. */
static bool asks_for_info(const struct dns_question *question) {
	return strcmp(question->name, INFO_HOST) == 0 ||
	       strncmp(question->name, INFO_HOST ".", strlen(INFO_HOST ".")) == 0;
}

static bool judge_query(const struct packet_context *given, struct cursor message, uint64_t bytes) {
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
	if (readable && asks_for_info(question))
		return answer_quietly(&ctx, query);
	ctx.route.lifeline = readable && lists(sandbox->config->lifelines, question);
	if (readable) {
		event.host = question->name;
		event.dns_type = question->type;
		event.refusal = ctx.route.lifeline  ? REASON_NONE
		                : question->is_host ? access_lookup(ctx.state, sandbox, question->name)
		                                    : REASON_HOST_NOT_ALLOWED;
	}
	/* A supervisor may try its search domains on the way to a lifeline, and those need their NXDOMAIN. */
	if (!ctx.route.lifeline && containment_refusal(sandbox) &&
	    (!event.refusal || !sandbox->config->lifelines || sandbox->config->audit))
		event.refusal = containment_refusal(sandbox);

	if (event.refusal == REASON_HOST_NOT_ALLOWED && is_search_attempt(&ctx, question)) {
		if (!sandbox->config->audit)
			return answer_quietly(&ctx, query);
	} else if (!event.refusal &&
	           charge(&ctx, question->name, (struct cost){ .bytes = bytes }, &event.refusal)) {
		announce(ctx.state, &event);
	} else if (!event.refusal || refuse_query(&ctx, query, &event)) {
		return false;
	}
	if (readable)
		exchange_begin(ctx.state, sandbox, ctx.route.tuple, question, &ctx.decision->forget);
	return true;
}

void judge_udp_query(const struct packet_context *ctx) {
	if (judge_query(ctx, ctx->packet->payload, ctx->packet->length))
		ctx->decision->verdict = VERDICT_ACCEPT;
}

/* Segments wait until every byte that has arrived is part of a whole, allowed query. */
void judge_tcp_queries(const struct packet_context *ctx) {
	const struct packet *packet = ctx->packet;
	struct handshake *handshake = ctx->flow->handshake;
	struct cursor rest = stream_start(&handshake->stream), query;
	if (!packet->payload_length || handshake->unjudged) {
		if (charge_resolver(ctx, packet->length))
			ctx->decision->verdict = VERDICT_ACCEPT;
		return;
	}
	if ((uint64_t)(packet->seq - handshake->stream.first_seq) + packet->payload_length > STREAM_SIZE) {
		refuse(ctx, REASON_LIMIT_REACHED, NULL);
		return;
	}
	cursor_take(&rest, handshake->judged, &query);
	while (cursor_take_vec16(&rest, &query)) {
		if (!judge_query(ctx, query, LENGTH_SIZE + query.left))
			return;
		handshake->judged += (uint32_t)(LENGTH_SIZE + query.left);
	}
	uint16_t length;
	if (handshake->stream.piece_count == 1 && handshake->stream.pieces[0].to == handshake->judged) {
		if (!charge_resolver(ctx, handshake->held_bytes + packet->length))
			return;
		handshake->released = handshake->judged;
		ctx->decision->flow = ctx->flow;
		ctx->decision->release = true;
		ctx->decision->verdict = VERDICT_ACCEPT;
	} else if (cursor_u16(&rest, &length) && length > DNS_QUERY_SIZE) {
		refuse(ctx, REASON_QUERY_MALFORMED, NULL);
	} else {
		hold(ctx);
	}
}

/*
 * No budget covers a lifeline, so the parser's word is not enough for one. A Service's name may lead only
 * into the cluster.
 */
static bool may_bind(const struct state *state, const struct sandbox_config *sandbox,
                     const struct dns_question *question, const struct address *address) {
	const struct cluster_config *cluster = state->config->cluster;
	if (!cluster || !lists(sandbox->lifelines, question) || !is_service_name(question->name))
		return question->is_host;
	return range_holds(&cluster->service_network, address) ||
	       policy_spells_out(sandbox->lifelines, address_text(address).text) ||
	       address_among(address, cluster->bridge->exempt, cluster->bridge->exempt_count);
}

static bool learn(const struct packet_context *ctx, struct cursor message) {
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
		if (readable && lists(sandbox->config->lifelines, &answer->question))
			return true;
		state->refusals[refusal]++;
		sandbox->refusals[refusal]++;
		return sandbox->config->audit;
	}
	EACH(record, answer->records, answer->count)
		if (may_bind(state, sandbox->config, &answer->question, &record->address))
			binding_add(state, sandbox, answer->question.name, &record->address,
			            state->now_ms + MIN(record->ttl * SECOND_MS, BINDING_TTL_MAX_MS) +
			                    BINDING_GRACE_MS);
	return true;
}

/* The resolver's segments pass in order only, so an answer's last byte never arrives before its bindings. */
static bool follow_answers(const struct packet_context *ctx) {
	const struct packet *packet = ctx->packet;
	__auto_type answers = &ctx->flow->handshake->answers;
	struct cursor fresh = packet->payload, message;
	if (packet->flags & TH_SYN && !answers->started) {
		answers->started = true;
		answers->next_seq = packet->seq + 1;
	}
	if (!packet->payload_length)
		return true;
	uint32_t seen = answers->next_seq - packet->seq;
	if (!answers->started || (int32_t)seen < 0 || fresh.left < packet->payload_length)
		return false;
	if (!cursor_take(&fresh, seen, &message) || !fresh.left)
		return true;

	answers->bytes = must(realloc(answers->bytes, answers->size + fresh.left));
	memcpy(answers->bytes + answers->size, fresh.at, fresh.left);
	answers->next_seq += (uint32_t)fresh.left;
	struct cursor rest = { answers->bytes, answers->size + fresh.left };
	while (cursor_take_vec16(&rest, &message))
		learn(ctx, message);
	memmove(answers->bytes, rest.at, rest.left);
	answers->size = rest.left;
	if (!rest.left) {
		free(answers->bytes);
		answers->bytes = NULL;
	}
	return true;
}

void judge_answer(const struct packet_context *ctx) {
	const struct flow *flow = ctx->flow;
	bool passes;
	if (ctx->route.tuple->protocol == IPPROTO_UDP)
		passes = learn(ctx, ctx->packet->payload);
	else if (flow && flow->state == FLOW_DNS && !flow->closed)
		passes = follow_answers(ctx);
	else
		passes = !ctx->packet->payload_length;
	ctx->decision->verdict = passes ? VERDICT_ACCEPT : VERDICT_DROP;
}
