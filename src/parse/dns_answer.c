/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * ldns is lenient, follows pointer loops at length, and can be made to allocate gigabytes for one TXT record.
 * So each record is screened first, and ldns decodes only the few kinds that lead to an address.
 */
#include "base/name.h"
#include "parse/dns_format.h"

#include <ldns/ldns.h>

enum { POINTER = 0xc0, POINTERS_MAX = 127, CHAIN_MAX = 32, QUESTION_AT = 12 };
enum { HINT_IPV4 = 4, HINT_IPV6 = 6 };

/* Pointers must lead backwards. */
static bool skip_name(struct cursor message, struct cursor *c) {
	struct cursor rest = *c;
	size_t length = 0, pointers = 0;
	uint8_t size, low;
	while (cursor_u8(&rest, &size)) {
		if (size >= POINTER) {
			size_t here = (size_t)(rest.at - message.at) - 1;
			if (!cursor_u8(&rest, &low))
				return false;
			if (pointers++ == 0)
				*c = rest;
			size_t there = (size_t)(size - POINTER) << 8 | low;
			rest = message;
			if (pointers > POINTERS_MAX || there < QUESTION_AT || there >= here ||
			    !cursor_skip(&rest, there))
				return false;
			continue;
		}
		length += 1U + size;
		if (size > LABEL_MAX || length > DNS_NAME_MAX || !cursor_skip(&rest, size))
			return false;
		if (size == 0) {
			if (pointers == 0)
				*c = rest;
			return true;
		}
	}
	return false;
}

static bool are_service_parameters(struct cursor parameters) {
	while (parameters.left) {
		struct cursor value;
		uint16_t key;
		if (!cursor_u16(&parameters, &key) || !cursor_take_vec16(&parameters, &value) ||
		    (key == HINT_IPV4 && value.left % 4) || (key == HINT_IPV6 && value.left % 16))
			return false;
	}
	return true;
}

enum screening { RECORD_MALFORMED, RECORD_USELESS, RECORD_USEFUL };

static enum screening screen_record(struct cursor message, struct cursor *c) {
	struct cursor data;
	uint16_t type, class;
	bool sound;
	if (!skip_name(message, c) || !cursor_u16(c, &type) || !cursor_u16(c, &class) || !cursor_skip(c, 4) ||
	    !cursor_take_vec16(c, &data))
		return RECORD_MALFORMED;
	if (class != DNS_CLASS_IN)
		return RECORD_USELESS;
	if (type == LDNS_RR_TYPE_A)
		sound = data.left == 4;
	else if (type == LDNS_RR_TYPE_AAAA)
		sound = data.left == 16;
	else if (type == LDNS_RR_TYPE_CNAME)
		sound = skip_name(message, &data) && !data.left;
	else if (type == LDNS_RR_TYPE_HTTPS || type == LDNS_RR_TYPE_SVCB)
		sound = cursor_skip(&data, 2) && skip_name(message, &data) && are_service_parameters(data);
	else
		return RECORD_USELESS;
	return sound ? RECORD_USEFUL : RECORD_MALFORMED;
}

/* Adds the answer section's useful records to the list, their names in lower case. */
static bool decode_records(struct cursor message, struct cursor body, const struct dns_header *header,
                           ldns_rr_list *records) {
	size_t count = (size_t)header->answers + header->authorities + header->additionals;
	for (size_t i = 0; i < count; i++) {
		size_t at = message.left - body.left;
		enum screening screening = screen_record(message, &body);
		if (screening == RECORD_MALFORMED)
			return false;
		if (screening == RECORD_USELESS || i >= header->answers)
			continue;
		ldns_rr *record = NULL;
		if (ldns_wire2rr(&record, message.at, message.left, &at, LDNS_SECTION_ANSWER) !=
		    LDNS_STATUS_OK)
			return false;
		ldns_rr2canonical(record);
		if (!ldns_rr_list_push_rr(records, record))
			must(NULL);
	}
	return body.left == 0;
}

static struct cursor field_of(const ldns_rr *record, size_t index) {
	const ldns_rdf *field = ldns_rr_rdf(record, index);
	return field ? (struct cursor){ ldns_rdf_data(field), ldns_rdf_size(field) } : (struct cursor){ 0 };
}

static void add_addresses(struct dns_answer *out, int family, struct cursor addresses, uint32_t ttl) {
	struct cursor one;
	while (out->count < DNS_ADDRESSES && cursor_take(&addresses, family == AF_INET ? 4 : 16, &one)) {
		out->records[out->count].address = address_from(family, one.at);
		out->records[out->count++].ttl = ttl;
	}
}

static void add_hints(struct dns_answer *out, const ldns_rr *record, uint32_t ttl) {
	struct cursor parameters = field_of(record, 2), value;
	uint16_t key;
	/* Priority 0 marks an alias, whose parameters clients ignore. */
	if (cursor_is_zeros(field_of(record, 0)))
		return;
	while (cursor_u16(&parameters, &key) && cursor_take_vec16(&parameters, &value))
		if (key == HINT_IPV4 || key == HINT_IPV6)
			add_addresses(out, key == HINT_IPV4 ? AF_INET : AF_INET6, value, ttl);
}

/* No longer than the aliases that led to it. RFC 2181 reads a TTL with its top bit set as 0. */
static uint32_t ttl_of(const ldns_rr *record, uint32_t most) {
	uint32_t ttl = ldns_rr_ttl(record);
	return ttl > INT32_MAX ? 0 : MIN(ttl, most);
}

/* Adds the addresses that `name` owns, and returns its CNAME record, if any. */
static const ldns_rr *add_owned(struct dns_answer *out, const ldns_rr_list *records, const ldns_rdf *name,
                                uint32_t ttl) {
	const ldns_rr *alias = NULL;
	for (size_t i = 0; i < ldns_rr_list_rr_count(records); i++) {
		const ldns_rr *record = ldns_rr_list_rr(records, i);
		const ldns_rdf *owner = ldns_rr_owner(record);
		if (ldns_rdf_size(owner) != ldns_rdf_size(name) ||
		    memcmp(ldns_rdf_data(owner), ldns_rdf_data(name), ldns_rdf_size(name)) != 0)
			continue;
		ldns_rr_type type = ldns_rr_get_type(record);
		if (type == LDNS_RR_TYPE_A || type == LDNS_RR_TYPE_AAAA)
			add_addresses(out, type == LDNS_RR_TYPE_A ? AF_INET : AF_INET6, field_of(record, 0),
			              ttl_of(record, ttl));
		else if (type != LDNS_RR_TYPE_CNAME)
			add_hints(out, record, ttl_of(record, ttl));
		else if (!alias)
			alias = record;
	}
	return alias;
}

static void follow_chain(struct dns_answer *out, const ldns_rr_list *records, const ldns_rdf *name) {
	uint32_t ttl = UINT32_MAX;
	for (size_t hops = 0; hops <= CHAIN_MAX; hops++) {
		const ldns_rr *alias = add_owned(out, records, name, ttl);
		if (!alias)
			return;
		name = ldns_rr_rdf(alias, 0);
		ttl = ttl_of(alias, ttl);
	}
	out->count = 0;
}

bool dns_read_answer(struct cursor message, struct dns_answer *out) {
	struct cursor body = message;
	struct dns_header header;
	uint16_t class;
	out->count = 0;
	if (!dns_take_header(&body, &header) || !dns_take_question(&body, &header, &out->question, &class) ||
	    (header.flags & (DNS_FLAG_ANSWER | DNS_FLAG_OPCODE)) != DNS_FLAG_ANSWER || class != DNS_CLASS_IN)
		return false;
	if ((header.flags & DNS_FLAG_RCODE) || message.left > UINT16_MAX)
		return true;

	ldns_rr_list *records = must(ldns_rr_list_new());
	ldns_rdf *name = NULL;
	size_t at = QUESTION_AT;
	if (decode_records(message, body, &header, records) &&
	    ldns_wire2dname(&name, message.at, message.left, &at) == LDNS_STATUS_OK) {
		ldns_dname2canonical(name);
		follow_chain(out, records, name);
		ldns_rdf_deep_free(name);
	}
	ldns_rr_list_deep_free(records);
	return true;
}
