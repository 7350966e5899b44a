/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/dns_reply.h"

#include "base/info.h"
#include "base/writer.h"

enum rcode { NOERROR = 0, FORMERR = 1, NXDOMAIN = 3, REFUSED = 5 };
enum extended_error { ERROR_OTHER = 0, ERROR_BLOCKED = 15, ERROR_PROHIBITED = 18 };
enum { OPTION_EXTENDED_ERROR = 15, RCODE_AT = 3, ANSWER_COUNT_AT = 7, INFO_TTL = 300 };

/* Adds a record, an option or neither to the parser's empty answer. */
static void fill_in(struct dns_reply *out, const struct query_facts *query, enum rcode rcode,
                    struct cursor record, struct cursor option) {
	struct writer writer = { .start = out->bytes, .size = sizeof out->bytes };
	struct cursor rest = { query->refusal, query->refusal_size };
	writer_bytes(&writer, cursor_take_up_to(&rest, rest.left - query->edns_size));
	writer_bytes(&writer, record);
	if (rest.left) {
		writer_bytes(&writer, cursor_take_up_to(&rest, DNS_OPT_SIZE - 2));
		cursor_skip(&rest, 2);
		writer_u16(&writer, (uint16_t)(rest.left + option.left));
		writer_bytes(&writer, rest);
		writer_bytes(&writer, option);
	}
	out->size = query->refusal_size && !writer.overflowed ? writer.used : 0;
	if (out->size) {
		out->bytes[RCODE_AT] |= rcode;
		out->bytes[ANSWER_COUNT_AT] = record.left != 0;
	}
}

void dns_reply_refusal(struct dns_reply *out, const struct query_facts *query, enum reason reason) {
	enum rcode rcode = REFUSED;
	enum extended_error error = ERROR_PROHIBITED;
	if (reason == REASON_HOST_NOT_ALLOWED || reason == REASON_HOST_DENIED) {
		rcode = NXDOMAIN; /* only after this does every resolver try its next search domain */
		error = ERROR_BLOCKED;
	} else if (reason == REASON_QUERY_MALFORMED) {
		rcode = FORMERR;
		error = ERROR_OTHER;
	}
	char text[180]; /* with the longest question and cookie, the answer still fits */
	uint8_t room[6 + sizeof text];
	struct writer option = { .start = room, .size = sizeof room };
	snprintf(text, sizeof text, "%s: %s; see " INFO_URL, reason_code(reason), reason_text(reason));
	writer_u16(&option, OPTION_EXTENDED_ERROR);
	writer_u16(&option, (uint16_t)(2 + strlen(text)));
	writer_u16(&option, error);
	writer_bytes(&option, (struct cursor){ (const uint8_t *)text, strlen(text) });
	fill_in(out, query, rcode, (struct cursor){ 0 }, writer_written(&option));
}

void dns_reply_no_such_name(struct dns_reply *out, const struct query_facts *query) {
	fill_in(out, query, NXDOMAIN, (struct cursor){ 0 }, (struct cursor){ 0 });
}

void dns_reply_info(struct dns_reply *out, const struct query_facts *query) {
	uint16_t type = query->question.type;
	uint8_t room[32];
	struct writer record = { .start = room, .size = sizeof room };
	if (type == DNS_TYPE_A || type == DNS_TYPE_AAAA) {
		const struct address address = info_address(type == DNS_TYPE_A ? AF_INET : AF_INET6);
		writer_u16(&record, DNS_POINTER << 8 | DNS_HEADER_SIZE); /* to the question's name */
		writer_u16(&record, type);
		writer_u16(&record, DNS_CLASS_IN);
		writer_u32(&record, INFO_TTL);
		writer_u16(&record, (uint16_t)address_size(&address));
		writer_bytes(&record, (struct cursor){ address.bytes, address_size(&address) });
	}
	fill_in(out, query, NOERROR, writer_written(&record), (struct cursor){ 0 });
}
