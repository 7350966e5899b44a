/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * One pass over the records keeps those that can lead to an address. ldns expands their names, once each is
 * known to be sound: by itself it is lenient, and follows pointer loops at length.
 */
#include "base/name.h"
#include "parse/dns_format.h"

#include <ldns/ldns.h>

enum { POINTER = 0xc0, POINTERS_MAX = 127, CHAIN_MAX = 32, QUESTION_AT = 12 };
enum { HINT_IPV4 = 4, HINT_IPV6 = 6 };

struct record {
	ldns_rdf *owner, *alias; /* in lower case; only a CNAME has the second */
	uint16_t type;
	uint32_t ttl;
	struct cursor data; /* an address, or a service's parameters */
};

struct records {
	struct record *items;
	size_t count;
};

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

static ldns_rdf *name_at(struct cursor message, const uint8_t *start) {
	size_t at = (size_t)(start - message.at);
	ldns_rdf *name = NULL;
	if (ldns_wire2dname(&name, message.at, message.left, &at) == LDNS_STATUS_OK)
		ldns_dname2canonical(name);
	return name;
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

/* Leaves only the parameters. Priority 0 marks an alias, whose parameters clients ignore. */
static bool take_service(struct cursor message, struct cursor *data) {
	uint16_t priority;
	if (!cursor_u16(data, &priority) || !skip_name(message, data) || !are_service_parameters(*data))
		return false;
	data->left = priority ? data->left : 0;
	return true;
}

/* `useful` is NULL outside the answer section. */
static bool take_record(struct cursor message, struct cursor *c, struct records *useful) {
	const uint8_t *owner = c->at;
	struct record record = { 0 };
	uint16_t class;
	bool sound;
	if (!skip_name(message, c) || !cursor_u16(c, &record.type) || !cursor_u16(c, &class) ||
	    !cursor_u32(c, &record.ttl) || !cursor_take_vec16(c, &record.data))
		return false;
	const uint8_t *alias = record.data.at;
	if (class != DNS_CLASS_IN)
		return true;
	if (record.type == LDNS_RR_TYPE_A || record.type == LDNS_RR_TYPE_AAAA)
		sound = record.data.left == (record.type == LDNS_RR_TYPE_A ? 4 : 16);
	else if (record.type == LDNS_RR_TYPE_CNAME)
		sound = skip_name(message, &record.data) && !record.data.left;
	else if (record.type == LDNS_RR_TYPE_HTTPS || record.type == LDNS_RR_TYPE_SVCB)
		sound = take_service(message, &record.data);
	else
		return true;
	if (!sound || !useful)
		return sound;
	record.ttl = record.ttl > INT32_MAX ? 0 : record.ttl; /* RFC 2181 */
	record.owner = name_at(message, owner);
	record.alias = record.type == LDNS_RR_TYPE_CNAME ? name_at(message, alias) : NULL;
	*APPEND(useful->items, useful->count) = record;
	return record.owner && (record.alias || record.type != LDNS_RR_TYPE_CNAME);
}

static void add_addresses(struct dns_answer *out, int family, struct cursor addresses, uint32_t ttl) {
	struct cursor one;
	while (out->count < DNS_ADDRESSES && cursor_take(&addresses, family == AF_INET ? 4 : 16, &one)) {
		out->records[out->count].address = address_from(family, one.at);
		out->records[out->count++].ttl = ttl;
	}
}

static void add_record(struct dns_answer *out, struct record record) {
	struct cursor value;
	uint16_t key;
	if (record.type == LDNS_RR_TYPE_A || record.type == LDNS_RR_TYPE_AAAA)
		add_addresses(out, record.type == LDNS_RR_TYPE_A ? AF_INET : AF_INET6, record.data,
		              record.ttl);
	else
		while (cursor_u16(&record.data, &key) && cursor_take_vec16(&record.data, &value))
			if (key == HINT_IPV4 || key == HINT_IPV6)
				add_addresses(out, key == HINT_IPV4 ? AF_INET : AF_INET6, value, record.ttl);
}

/* An address lasts no longer than the aliases that led to it. */
static void follow_chain(struct dns_answer *out, const struct records *records, const ldns_rdf *name) {
	uint32_t ttl = UINT32_MAX;
	for (size_t hops = 0; hops <= CHAIN_MAX; hops++) {
		const struct record *alias = NULL;
		EACH(record, records->items, records->count) {
			if (ldns_rdf_compare(record->owner, name) != 0)
				continue;
			add_record(out, (struct record){ .type = record->type,
			                                 .ttl = MIN(record->ttl, ttl),
			                                 .data = record->data });
			alias = alias || !record->alias ? alias : record;
		}
		if (!alias)
			return;
		name = alias->alias;
		ttl = MIN(ttl, alias->ttl);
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

	struct records records = { 0 };
	ldns_rdf *name = name_at(message, message.at + QUESTION_AT);
	bool sound = name;
	for (size_t i = 0; sound && i < (size_t)header.answers + header.authorities + header.additionals; i++)
		sound = take_record(message, &body, i < header.answers ? &records : NULL);
	if (sound && !body.left)
		follow_chain(out, &records, name);
	EACH(record, records.items, records.count) {
		ldns_rdf_deep_free(record->owner);
		ldns_rdf_deep_free(record->alias);
	}
	free(records.items);
	ldns_rdf_deep_free(name);
	return true;
}
