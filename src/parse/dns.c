/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Queries and their refusals. A query is a sandbox's own bytes, so no library reads it. */
#include "base/name.h"
#include "base/writer.h"
#include "parse/dns_format.h"

enum { EDNS_PAYLOAD = 1232 };
enum { CLIENT_COOKIE = 8, FULL_COOKIE_MIN = 16, FULL_COOKIE_MAX = 40, ALGORITHMS_MAX = 16 };
enum option {
	OPTION_NSID = 3,
	OPTION_DNSSEC_ALGORITHMS = 5,
	OPTION_DS_HASHES = 6,
	OPTION_NSEC3_HASHES = 7,
	OPTION_SUBNET = 8,
	OPTION_EXPIRE = 9,
	OPTION_COOKIE = 10,
	OPTION_KEEPALIVE = 11,
	OPTION_PADDING = 12,
};

struct edns {
	uint32_t flags; /* with the version and the extended rcode */
	struct cursor options;
};

bool dns_take_header(struct cursor *c, struct dns_header *out) {
	return cursor_u16(c, &out->id) && cursor_u16(c, &out->flags) && cursor_u16(c, &out->questions) &&
	       cursor_u16(c, &out->answers) && cursor_u16(c, &out->authorities) &&
	       cursor_u16(c, &out->additionals);
}

bool dns_take_name(struct cursor *c, struct dns_question *out) {
	struct writer text = { .start = (uint8_t *)out->name, .size = sizeof out->name - 1 };
	bool is_host = true;
	for (;;) {
		struct cursor label;
		uint8_t size, byte;
		if (!cursor_u8(c, &size) || size > LABEL_MAX || !cursor_take(c, size, &label) ||
		    text.overflowed)
			return false;
		if (size == 0)
			break;
		if (text.used)
			writer_u8(&text, '.');
		while (cursor_u8(&label, &byte)) {
			is_host = is_host && is_label_byte(byte);
			writer_u8(&text, is_label_byte(byte) ? ascii_lower(byte) : '?');
		}
	}
	out->is_host = is_host && text.used;
	return true;
}

bool dns_take_question(struct cursor *c, const struct dns_header *header, struct dns_question *out,
                       uint16_t *class) {
	*out = (struct dns_question){ .id = header->id };
	return header->questions == 1 && dns_take_name(c, out) && cursor_u16(c, &out->type) &&
	       cursor_u16(c, class);
}

static bool take_edns(struct cursor *c, struct edns *out) {
	uint8_t owner;
	uint16_t type;
	return cursor_u8(c, &owner) && owner == 0 && cursor_u16(c, &type) && type == DNS_TYPE_OPT &&
	       cursor_skip(c, 2) && cursor_u32(c, &out->flags) && cursor_take_vec16(c, &out->options);
}

static bool is_subnet(struct cursor value) {
	static const uint8_t family_bits[] = { 0, 32, 128 };
	uint16_t family;
	uint8_t bits, scope;
	return cursor_u16(&value, &family) && cursor_u8(&value, &bits) && cursor_u8(&value, &scope) &&
	       family < COUNT(family_bits) && bits <= family_bits[family] && scope == 0 &&
	       value.left == (bits + 7U) / 8;
}

static bool is_full_cookie(struct cursor value) {
	return value.left >= FULL_COOKIE_MIN && value.left <= FULL_COOKIE_MAX;
}

static bool is_stub_option(uint16_t code, struct cursor value) {
	switch (code) {
	case OPTION_NSID:
	case OPTION_EXPIRE:
	case OPTION_KEEPALIVE:
		return value.left == 0;
	case OPTION_DNSSEC_ALGORITHMS:
	case OPTION_DS_HASHES:
	case OPTION_NSEC3_HASHES:
		return value.left <= ALGORITHMS_MAX;
	case OPTION_SUBNET:
		return is_subnet(value);
	case OPTION_COOKIE:
		return value.left == CLIENT_COOKIE || is_full_cookie(value);
	case OPTION_PADDING:
		return cursor_is_zeros(value);
	default:
		return false;
	}
}

static bool is_stub_edns(struct edns edns) {
	uint32_t seen = 0;
	while (edns.options.left) {
		struct cursor value;
		uint16_t code;
		if (!cursor_u16(&edns.options, &code) || !cursor_take_vec16(&edns.options, &value) ||
		    !is_stub_option(code, value) || (seen & 1U << code))
			return false;
		seen |= 1U << code;
	}
	return edns.flags == 0 || edns.flags == EDNS_DNSSEC_OK;
}

bool dns_read_query(struct cursor message, struct dns_question *out) {
	struct dns_header header;
	struct edns edns;
	uint16_t class;
	*out = (struct dns_question){ 0 };
	if (message.left > DNS_QUERY_SIZE || !dns_take_header(&message, &header) ||
	    !dns_take_question(&message, &header, out, &class))
		return false;
	if ((header.flags & ~(DNS_FLAG_RD | DNS_FLAG_AD | DNS_FLAG_CD)) || class != DNS_CLASS_IN ||
	    header.answers || header.authorities || header.additionals > 1)
		return false;
	if (header.additionals && !(take_edns(&message, &edns) && is_stub_edns(edns)))
		return false;
	return message.left == 0;
}

/* A client that has had a cookie from its resolver drops answers without one, so it gets its own back. */
static void write_edns(struct writer *writer, struct edns asked) {
	struct cursor value, cookie = { 0 };
	uint16_t code;
	while (cursor_u16(&asked.options, &code) && cursor_take_vec16(&asked.options, &value))
		if (code == OPTION_COOKIE && is_full_cookie(value))
			cookie = value;
	writer_u8(writer, 0);
	writer_u16(writer, DNS_TYPE_OPT);
	writer_u16(writer, EDNS_PAYLOAD);
	writer_u32(writer, asked.flags & EDNS_DNSSEC_OK);
	writer_u16(writer, cookie.left ? (uint16_t)(4 + cookie.left) : 0);
	if (cookie.left) {
		writer_u16(writer, OPTION_COOKIE);
		writer_u16(writer, (uint16_t)cookie.left);
		writer_bytes(writer, cookie);
	}
}

void dns_write_refusal(struct cursor query, struct query_facts *out) {
	struct dns_header header;
	struct dns_question question;
	struct edns edns;
	uint16_t class;
	out->refusal_size = out->edns_size = 0;
	if (!dns_take_header(&query, &header) || (header.flags & DNS_FLAG_ANSWER))
		return;
	struct cursor rest = query;
	bool has_question = dns_take_question(&rest, &header, &question, &class);
	struct cursor echo = cursor_take_up_to(&query, has_question ? query.left - rest.left : 0);
	bool has_edns = has_question && header.additionals && take_edns(&rest, &edns);

	struct writer writer = { .start = out->refusal, .size = sizeof out->refusal };
	writer_u16(&writer, header.id);
	writer_u16(&writer, (uint16_t)(DNS_FLAG_ANSWER | DNS_FLAG_RA |
	                               (header.flags & (DNS_FLAG_OPCODE | DNS_FLAG_RD | DNS_FLAG_CD))));
	writer_u16(&writer, has_question);
	writer_u16(&writer, 0);
	writer_u16(&writer, 0);
	writer_u16(&writer, has_edns);
	writer_bytes(&writer, echo);
	if (has_edns)
		write_edns(&writer, edns);
	out->refusal_size = writer.used;
	out->edns_size = writer.used - DNS_HEADER_SIZE - echo.left;
}
