/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Addresses of either family. None of these structs has padding, so each can be a hash key. */
#pragma once

#include "base/util.h"

#include <netinet/in.h>

/* A host name in lower case with no final dot, or an address as address_text() writes it. */
#define HOST_SIZE 254

struct address {
	uint8_t family;    /* AF_INET, AF_INET6, or 0 for none */
	uint8_t bytes[16]; /* IPv4 uses the first four and leaves the rest zero */
};

struct range {
	struct address base;
	uint8_t bits;
};

struct tuple {
	struct address source, destination;
	uint16_t source_port, destination_port; /* host order; 0 unless TCP or UDP */
	uint16_t protocol;
};

struct address address_from(int family, const void *bytes);
size_t address_size(const struct address *address);
/* The bytes, aligned for libraries that read them as words. */
struct in6_addr address_in6(const struct address *address);
bool address_equal(const struct address *a, const struct address *b);
/* Multicast, or in IPv4 anything above it, such as broadcast. */
bool address_is_for_many(const struct address *address);
bool address_among(const struct address *address, const struct address *list, size_t count);
bool address_parse(const char *text, struct address *out);
struct words address_text(const struct address *address);

/* "192.0.2.0/24", or an address alone. Bits beyond the prefix are cleared. */
bool range_parse(const char *text, struct range *out);
bool range_holds(const struct range *range, const struct address *address);
struct range range_of(const struct address *address, unsigned bits);
/* The range of one address. */
struct range range_single(const struct address *address);
bool range_is_single(const struct range *range);
/* The first address after it. */
struct address range_end(const struct range *range);
/* For tsearch(3), on whatever begins with a range. Two that overlap are equal. */
int range_compare(const void *a, const void *b);
struct words range_text(const struct range *range);

struct tuple tuple_reversed(const struct tuple *tuple);
