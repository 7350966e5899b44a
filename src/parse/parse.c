/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "parse/parse.h"

#include "parse/dns.h"
#include "parse/first_payload.h"
#include "parse/http_part.h"

static void read_first_payloads(struct cursor bytes, union facts *out) {
	uint16_t length;
	memset(out->first_payloads, 0, sizeof out->first_payloads);
	EACH(facts, &out->first_payloads[0], PAYLOADS_AT_ONCE)
		if (cursor_u16(&bytes, &length))
			facts->result =
				first_payload_read(cursor_take_up_to(&bytes, length), &facts->first_payload);
}

void parse_facts(enum parse_kind kind, struct cursor bytes, union facts *out) {
	memset(out, 0, sizeof out->query); /* all but an answer's records, which are many */
	switch (kind) {
	case PARSE_FIRST_PAYLOAD:
		out->first_payload.result = first_payload_read(bytes, &out->first_payload.first_payload);
		break;
	case PARSE_FIRST_PAYLOADS:
		read_first_payloads(bytes, out);
		break;
	case PARSE_QUERY:
		out->query.readable = dns_read_query(bytes, &out->query.question);
		dns_write_refusal(bytes, &out->query);
		break;
	case PARSE_ANSWER:
		out->answer.readable = dns_read_answer(bytes, &out->answer.answer);
		break;
	default:
		http_part_read(kind, bytes, &out->http);
	}
}

static enum parse_outcome parse_here(void *context, enum parse_kind kind, struct cursor bytes,
                                     union facts *out) {
	(void)context;
	parse_facts(kind, bytes, out);
	return PARSE_DONE;
}

const struct parser parser_in_process = { .parse = parse_here };
