/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "policy/address_class.h"

#include <string.h>

/* clang-format off */
#define V4(bits, ...) { { AF_INET, { __VA_ARGS__ } }, bits }
#define V6(bits, ...) { { AF_INET6, { __VA_ARGS__ } }, bits }
/* clang-format on */

static const struct range mapped = V6(96, [10] = 0xff, 0xff), nat64 = V6(96, 0, 0x64, 0xff, 0x9b);
static const struct range link_local[] = { V4(16, 169, 254), V6(10, 0xfe, 0x80) };
static const struct range own_host[] = { V4(8, 127), V4(32, 0), V6(127, 0) };
static const struct range not_unicast[] = { V4(8, 0), V4(3, 224), V6(8, 0xff) };
static const struct range internal[] = {
	V4(8, 10),         V4(12, 172, 16), V4(16, 192, 168), V4(10, 100, 64),
	V4(24, 192, 0, 0), V4(15, 198, 18), V6(7, 0xfc),
};

static bool any_holds(const struct range *ranges, size_t count, const struct address *address) {
	EACH(range, ranges, count)
		if (range->base.family == address->family && range_holds(range, address))
			return true;
	return false;
}

static bool any_overlaps(const struct range *ranges, size_t count, const struct range *other) {
	EACH(range, ranges, count)
		if (range_holds(range, &other->base) || range_holds(other, &range->base))
			return true;
	return false;
}

struct address address_unmapped(const struct address *address) {
	return any_holds(&mapped, 1, address) ? address_from(AF_INET, address->bytes + 12) : *address;
}

struct range range_unmapped(const struct range *range) {
	if (!range_holds(&mapped, &range->base))
		return *range;
	return (struct range){ address_unmapped(&range->base), (uint8_t)(range->bits - mapped.bits) };
}

bool address_is_link_local(const struct address *address) {
	return any_holds(link_local, COUNT(link_local), address);
}

enum address_class address_class_of(const struct address *address) {
	/* A NAT64 gateway would deliver to the IPv4 address inside. */
	struct address plain = any_holds(&nat64, 1, address) ? address_from(AF_INET, address->bytes + 12)
	                                                     : address_unmapped(address);
	if (address_is_link_local(&plain) || any_holds(own_host, COUNT(own_host), &plain) ||
	    any_holds(not_unicast, COUNT(not_unicast), &plain))
		return ADDRESS_CLASS_NEVER;
	return any_holds(internal, COUNT(internal), &plain) ? ADDRESS_CLASS_INTERNAL : ADDRESS_CLASS_PUBLIC;
}

bool range_is_forbidden(const struct range *range) {
	struct range plain = range_unmapped(range);
	return any_overlaps(link_local, COUNT(link_local), &plain) ||
	       any_overlaps(own_host, COUNT(own_host), &plain) || any_overlaps(&mapped, 1, &plain);
}

bool port_is_control_plane(uint16_t port) {
	return port == 2379 || port == 2380 || port == 6443 || port == 10250 || port == 10255;
}
