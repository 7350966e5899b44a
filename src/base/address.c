/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "base/address.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

struct address address_from(int family, const void *bytes) {
	struct address address = { .family = (uint8_t)family };
	memcpy(address.bytes, bytes, address_size(&address));
	return address;
}

size_t address_size(const struct address *address) {
	return address->family == AF_INET ? 4 : 16;
}

struct in6_addr address_in6(const struct address *address) {
	struct in6_addr aligned;
	memcpy(&aligned, address->bytes, sizeof aligned);
	return aligned;
}

bool address_equal(const struct address *a, const struct address *b) {
	return memcmp(a, b, sizeof *a) == 0;
}

bool address_is_for_many(const struct address *address) {
	return address->bytes[0] >= (address->family == AF_INET ? 224 : 0xff);
}

bool address_among(const struct address *address, const struct address *list, size_t count) {
	EACH(item, list, count)
		if (address_equal(item, address))
			return true;
	return false;
}

bool address_parse(const char *text, struct address *out) {
	*out = (struct address){ .family = strchr(text, ':') ? AF_INET6 : AF_INET };
	return inet_pton(out->family, text, out->bytes) == 1;
}

struct words address_text(const struct address *address) {
	struct words out = { "" };
	if (address->family != AF_INET) {
		inet_ntop(address->family, address->bytes, out.text, sizeof out.text);
		return out;
	}
	/* inet_ntop() would go through printf, several times for each connection. */
	char *at = out.text;
	EACH(byte, &address->bytes[0], 4) {
		for (unsigned place = *byte >= 100 ? 100 : *byte >= 10 ? 10 : 1; place; place /= 10)
			*at++ = (char)('0' + *byte / place % 10);
		*at++ = '.';
	}
	at[-1] = '\0';
	return out;
}

static struct address first_bits(struct address address, unsigned bits) {
	for (size_t i = bits / 8; i < sizeof address.bytes; i++)
		address.bytes[i] &= i == bits / 8 ? (uint8_t)(0xff00U >> (bits % 8)) : 0;
	return address;
}

bool range_parse(const char *text, struct range *out) {
	char base[INET6_ADDRSTRLEN];
	size_t length = strcspn(text, "/");
	if (length >= sizeof base)
		return false;
	text_copy(base, length + 1, text);
	if (!address_parse(base, &out->base))
		return false;
	size_t most = 8 * address_size(&out->base), bits = most;
	if (text[length]) {
		const char *digits = text + length + 1;
		if (!*digits || digits[strspn(digits, "0123456789")])
			return false;
		bits = strtoul(digits, NULL, 10);
	}
	if (bits > most)
		return false;
	*out = (struct range){ first_bits(out->base, (unsigned)bits), (uint8_t)bits };
	return true;
}

bool range_holds(const struct range *range, const struct address *address) {
	struct address network = first_bits(*address, range->bits);
	return address_equal(&network, &range->base);
}

struct range range_of(const struct address *address, unsigned bits) {
	return (struct range){ first_bits(*address, bits), (uint8_t)bits };
}

struct range range_single(const struct address *address) {
	return (struct range){ *address, (uint8_t)(8 * address_size(address)) };
}

bool range_is_single(const struct range *range) {
	return range->bits == 8 * address_size(&range->base);
}

struct address range_end(const struct range *range) {
	struct address end = range->base;
	unsigned carry = 0x80U >> ((range->bits + 7U) % 8);
	for (size_t i = (range->bits + 7U) / 8; i-- > 0; carry >>= 8) {
		carry += end.bytes[i];
		end.bytes[i] = (uint8_t)carry;
	}
	return end;
}

int range_compare(const void *a, const void *b) {
	const struct range *x = a, *y = b;
	if (range_holds(x, &y->base) || range_holds(y, &x->base))
		return 0;
	return memcmp(&x->base, &y->base, sizeof x->base);
}

struct words range_text(const struct range *range) {
	struct words out = address_text(&range->base);
	size_t length = strlen(out.text);
	snprintf(out.text + length, sizeof out.text - length, "/%u", range->bits);
	return out;
}

struct tuple tuple_reversed(const struct tuple *tuple) {
	return (struct tuple){ tuple->destination, tuple->source, tuple->destination_port, tuple->source_port,
		               tuple->protocol };
}
