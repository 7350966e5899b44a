/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/facts.h"

#include "base/name.h"

#define BARRED_FOR_MS (10 * SECOND_MS)

/* C lets a program assume that a bool is 0 or 1, so it has to be read as a byte. */
static bool is_bool(const bool *flag) {
	return *(const unsigned char *)flag <= 1;
}

static bool is_made_of(const char name[static HOST_SIZE], const char *others) {
	size_t length = strnlen(name, HOST_SIZE);
	for (size_t i = 0; i < length; i++)
		if ((!is_label_byte((uint8_t)name[i]) && !strchr(others, name[i])) ||
		    ascii_lower((uint8_t)name[i]) != (uint8_t)name[i])
			return false;
	return length < HOST_SIZE;
}

static bool first_payload_can_be(const struct first_payload_facts *facts) {
	const struct first_payload *first_payload = &facts->first_payload;
	return (unsigned)facts->result <= FIRST_PAYLOAD_MALFORMED &&
	       (unsigned)first_payload->kind <= FIRST_PAYLOAD_HTTP2 &&
	       is_bool(&first_payload->encrypted_hello) && is_made_of(first_payload->host, ".:") &&
	       (facts->result == FIRST_PAYLOAD_NAMED) == (*first_payload->host != '\0');
}

/* Takes the length of the next label, wherever pointers lead. */
static bool take_length(struct cursor message, struct cursor *c, size_t *pointers, uint8_t *length) {
	uint8_t low;
	while (cursor_u8(c, length)) {
		if (*length < DNS_POINTER)
			return true;
		if (!*pointers || !cursor_u8(c, &low))
			return false;
		--*pointers;
		*c = message;
		if (!cursor_skip(c, (size_t)(*length - DNS_POINTER) << 8 | low))
			return false;
	}
	return false;
}

/* A name decides which budget pays for a lookup, or that none does, so it is compared with the message. */
static bool is_spelled_at(struct cursor message, size_t at, size_t pointers, const char *name) {
	struct cursor rest = message;
	uint8_t length, byte;
	cursor_take_up_to(&rest, at);
	while (take_length(message, &rest, &pointers, &length) && length == strcspn(name, ".")) {
		if (!length)
			return !*name;
		for (; length; length--)
			if (!cursor_u8(&rest, &byte) || ascii_lower(byte) != (uint8_t)*name++)
				return false;
		name += *name && name[1];
	}
	return false;
}

static bool question_can_be(const struct dns_question *question, struct cursor message) {
	if (!is_bool(&question->is_host) || !is_made_of(question->name, question->is_host ? "." : ".?"))
		return false;
	if (!*question->name)
		return !question->is_host && is_spelled_at(message, DNS_HEADER_SIZE, 0, "");
	return !question->is_host || is_spelled_at(message, DNS_HEADER_SIZE, 0, question->name);
}

static bool query_can_be(const struct query_facts *facts, struct cursor message) {
	return is_bool(&facts->readable) && facts->refusal_size <= DNS_QUERY_SIZE &&
	       (!facts->refusal_size || facts->refusal_size >= DNS_HEADER_SIZE) &&
	       facts->edns_size <= less_or_zero(facts->refusal_size, DNS_HEADER_SIZE) &&
	       (!facts->edns_size || facts->edns_size >= DNS_OPT_SIZE) &&
	       (!facts->readable ||
	        (message.left <= DNS_QUERY_SIZE && question_can_be(&facts->question, message)));
}

static bool is_given_in(struct cursor message, const struct address *address) {
	if (address->family != AF_INET && address->family != AF_INET6)
		return false;
	const struct address plain = address_from(address->family, address->bytes);
	return memcmp(address, &plain, sizeof plain) == 0 &&
	       memmem(message.at, message.left, address->bytes, address->family == AF_INET ? 4 : 16);
}

static bool answer_can_be(const struct answer_facts *facts, struct cursor message) {
	const struct dns_answer *answer = &facts->answer;
	if (!is_bool(&facts->readable) || !is_bool(&answer->only_id) || !is_bool(&answer->dnssec_ok) ||
	    answer->count > DNS_ADDRESSES || answer->target_count > DNS_TARGETS ||
	    answer->alias_count > answer->target_count)
		return false;
	EACH(target, &answer->targets[0], answer->target_count)
		if (!is_made_of(target->name, ".") || !*target->name ||
		    !is_spelled_at(message, target->at, DNS_POINTERS_MAX, target->name))
			return false;
	EACH(record, &answer->records[0], answer->count)
		if (!is_given_in(message, &record->address))
			return false;
	return !facts->readable || answer->only_id || question_can_be(&answer->question, message);
}

static bool http_part_can_be(const struct http_part *part, struct cursor bytes) {
	return (unsigned)part->result <= HTTP_MALFORMED && (unsigned)part->next <= HTTP_NEXT_TRAILER &&
	       is_bool(&part->connect) && is_made_of(part->host, ".:") && !*part->host == !part->port &&
	       (part->result == HTTP_WHOLE) == (part->size != 0) && part->size <= bytes.left;
}

static bool first_payloads_can_be(const union facts *facts, struct cursor bytes) {
	uint16_t length;
	EACH(each, &facts->first_payloads[0], PAYLOADS_AT_ONCE)
		if (cursor_u16(&bytes, &length) &&
		    !(cursor_skip(&bytes, length) && first_payload_can_be(each)))
			return false;
	return true;
}

static bool can_be(enum parse_kind kind, const union facts *facts, struct cursor bytes) {
	if (kind >= PARSE_REQUEST)
		return http_part_can_be(&facts->http, bytes);
	if (kind == PARSE_FIRST_PAYLOADS)
		return first_payloads_can_be(facts, bytes);
	if (kind == PARSE_FIRST_PAYLOAD)
		return first_payload_can_be(&facts->first_payload);
	return kind == PARSE_QUERY ? query_can_be(&facts->query, bytes)
	                           : answer_can_be(&facts->answer, bytes);
}

bool facts_read(struct state *state, struct sandbox *sender, enum parse_kind kind, struct cursor bytes,
                union facts *out) {
	const struct parser *parser = &state->parser;
	uint64_t *barred_until_ms = sender ? &sender->barred_until_ms : &state->unknown_barred_until_ms;
	if (state->now_ms < *barred_until_ms)
		return false;
	enum parse_outcome outcome = parser->parse(parser->context, kind, bytes, out);
	if (outcome == PARSE_DONE && can_be(kind, out, bytes))
		return true;
	if (outcome == PARSE_DONE && parser->distrust)
		parser->distrust(parser->context);
	if (outcome != PARSE_NOT_TRIED)
		*barred_until_ms = state->now_ms + BARRED_FOR_MS;
	return false;
}
