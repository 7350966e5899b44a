/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * One pass over the records keeps those that can lead to an address. ldns expands their names, once each is
 * known to be sound: by itself it is lenient, and follows pointer loops at length.
 */
#include "base/name.h"
#include "parse/dns_format.h"

#include <ldns/ldns.h>

enum { CHAIN_MAX = 32, SMTP_PORT = 25 };
enum { HINT_IPV4 = 4, HINT_IPV6 = 6 };

struct record {
	ldns_rdf *owner, *target; /* in lower case; an address has no target */
	uint16_t type, target_at, port;
	uint32_t ttl;
	struct cursor data; /* an address, or a service's parameters */
};

struct records {
	struct record *items;
	size_t count;
	bool dnssec_ok;
};

/* Pointers must lead backwards. */
static bool skip_name(struct cursor message, struct cursor *c) {
	struct cursor rest = *c;
	size_t length = 0, pointers = 0;
	uint8_t size, low;
	while (cursor_u8(&rest, &size)) {
		if (size >= DNS_POINTER) {
			size_t here = (size_t)(rest.at - message.at) - 1;
			if (!cursor_u8(&rest, &low))
				return false;
			if (pointers++ == 0)
				*c = rest;
			size_t there = (size_t)(size - DNS_POINTER) << 8 | low;
			rest = message;
			if (pointers > DNS_POINTERS_MAX || there < DNS_HEADER_SIZE || there >= here ||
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

static ldns_rdf *name_at(struct cursor message, size_t at) {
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

static bool take_target(struct cursor message, struct record *record) {
	record->target_at = (uint16_t)(record->data.at - message.at);
	return skip_name(message, &record->data);
}

/* Leaves only the parameters. Priority 0 marks an alias, whose parameters clients ignore. */
static bool take_service(struct cursor message, struct record *record) {
	struct cursor *data = &record->data;
	uint16_t priority;
	if (!cursor_u16(data, &priority) || !take_target(message, record) || !are_service_parameters(*data))
		return false;
	data->left = priority ? data->left : 0;
	return true;
}

static bool take_record(struct cursor message, struct cursor *c, bool is_answer, struct records *useful) {
	size_t owner_at = (size_t)(c->at - message.at);
	struct record record = { 0 };
	struct cursor *data = &record.data;
	uint16_t class;
	bool sound;
	if (!skip_name(message, c) || !cursor_u16(c, &record.type) || !cursor_u16(c, &class) ||
	    !cursor_u32(c, &record.ttl) || !cursor_take_vec16(c, data))
		return false;
	if (record.type == DNS_TYPE_OPT)
		useful->dnssec_ok = record.ttl & EDNS_DNSSEC_OK;
	if (class != DNS_CLASS_IN)
		return true;
	switch (record.type) {
	case DNS_TYPE_A:
	case DNS_TYPE_AAAA:
		sound = data->left == (record.type == DNS_TYPE_A ? 4 : 16);
		break;
	case DNS_TYPE_CNAME:
		sound = take_target(message, &record) && !data->left;
		break;
	case DNS_TYPE_MX:
		record.port = SMTP_PORT;
		sound = cursor_skip(data, 2) && take_target(message, &record) && !data->left;
		break;
	case DNS_TYPE_SRV:
		sound = cursor_skip(data, 4) && cursor_u16(data, &record.port) &&
		        take_target(message, &record) && !data->left;
		break;
	case DNS_TYPE_HTTPS:
	case DNS_TYPE_SVCB:
		sound = take_service(message, &record);
		break;
	default:
		return true;
	}
	if (!sound || !is_answer)
		return sound;
	record.ttl = record.ttl > INT32_MAX ? 0 : record.ttl; /* RFC 2181 */
	record.owner = name_at(message, owner_at);
	record.target = record.target_at ? name_at(message, record.target_at) : NULL;
	*APPEND(useful->items, useful->count) = record;
	return record.owner && (record.target || !record.target_at);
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
	if (record.type == DNS_TYPE_A || record.type == DNS_TYPE_AAAA)
		add_addresses(out, record.type == DNS_TYPE_A ? AF_INET : AF_INET6, record.data, record.ttl);
	else
		while (cursor_u16(&record.data, &key) && cursor_take_vec16(&record.data, &value))
			if (key == HINT_IPV4 || key == HINT_IPV6)
				add_addresses(out, key == HINT_IPV4 ? AF_INET : AF_INET6, value, record.ttl);
}

static void add_target(struct dns_answer *out, const struct record *record, uint32_t ttl) {
	struct cursor labels = { ldns_rdf_data(record->target), ldns_rdf_size(record->target) };
	struct dns_question read = { 0 };
	if (out->target_count == DNS_TARGETS || !dns_take_name(&labels, &read) || !read.is_host)
		return;
	struct dns_target *target = &out->targets[out->target_count++];
	memset(target, 0, sizeof *target);
	target->ttl = MIN(record->ttl, ttl);
	target->at = record->target_at;
	target->port = record->port;
	text_copy(target->name, sizeof target->name, read.name);
}

/* Nothing lasts longer than the aliases that led to it. */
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
			if (record->type == DNS_TYPE_CNAME)
				alias = alias ? alias : record;
			else if (record->target)
				add_target(out, record, ttl);
		}
		if (!alias)
			return;
		out->target_count = out->alias_count; /* an alias has no services of its own */
		add_target(out, alias, ttl);
		out->alias_count = out->target_count;
		name = alias->target;
		ttl = MIN(ttl, alias->ttl);
	}
	out->count = out->target_count = out->alias_count = 0;
}

bool dns_read_answer(struct cursor message, struct dns_answer *out) {
	struct cursor body = message;
	struct dns_header header;
	uint16_t class;
	memset(out, 0, offsetof(struct dns_answer, records));
	if (!dns_take_header(&body, &header) ||
	    (header.flags & (DNS_FLAG_ANSWER | DNS_FLAG_OPCODE)) != DNS_FLAG_ANSWER)
		return false;
	out->only_id = !header.questions && !header.answers && header.flags & (DNS_FLAG_RCODE | DNS_FLAG_TC);
	if (!dns_take_question(&body, &header, &out->question, &class) || class != DNS_CLASS_IN)
		return out->only_id;
	if ((header.flags & DNS_FLAG_RCODE) || message.left > UINT16_MAX)
		return true;

	struct records records = { 0 };
	ldns_rdf *name = name_at(message, DNS_HEADER_SIZE);
	bool sound = name;
	for (size_t i = 0; sound && i < (size_t)header.answers + header.authorities + header.additionals; i++)
		sound = take_record(message, &body, i < header.answers, &records);
	if (sound && !body.left)
		follow_chain(out, &records, name);
	out->dnssec_ok = records.dnssec_ok;
	EACH(record, records.items, records.count) {
		ldns_rdf_deep_free(record->owner);
		ldns_rdf_deep_free(record->target);
	}
	free(records.items);
	ldns_rdf_deep_free(name);
	return true;
}
