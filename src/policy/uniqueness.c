/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "policy/uniqueness.h"

#include "base/hash.h"
#include "policy/address_class.h"

#include <ctype.h>
#include <search.h>

#define SHORTEST_PREFIX 8

enum subject { NAME, INTERFACE };

struct key {
	char subject;
	char bytes[NAME_SIZE];
};

struct claim {
	struct key key;
	enum role role;
	struct node_config *node;
	UT_hash_handle hh;
	char holder[];
};

struct claimed_range {
	struct range range;
	char holder[];
};

static struct key key_of(enum subject subject, const void *bytes, size_t size) {
	struct key key = { .subject = (char)subject };
	memcpy(key.bytes, bytes, MIN(size, sizeof key.bytes));
	return key;
}

static size_t holder_size(const char *holder) {
	return strnlen(holder, NAME_SIZE - 1) + 1;
}

static struct claim *find(const struct config *config, struct key key) {
	struct claim *claim;
	HASH_FIND(hh, config->claims, &key, sizeof key, claim);
	return claim;
}

static struct claim *add(struct config *config, struct key key, const char *holder) {
	struct claim *claim = must_alloc(sizeof *claim + holder_size(holder));
	claim->key = key;
	text_copy(claim->holder, holder_size(holder), holder);
	HASH_ADD(hh, config->claims, key, sizeof key, claim);
	return claim;
}

static void drop(struct config *config, struct key key) {
	struct claim *claim = find(config, key);
	if (claim)
		HASH_DEL(config->claims, claim);
	free(claim);
}

bool check_spelling(const struct place *at, const char *name, size_t size, const char *what) {
	size_t length = 0;
	while (isalnum((unsigned char)name[length]) ||
	       (length && name[length] && strchr("._-", name[length])))
		length++;
	if (length && length < size && !name[length])
		return true;
	AUTO_FREE char *remedy = must_format(
		"use up to %zu letters, digits, '.', '_' and '-', with a letter or digit first", size - 1);
	report_error(at, remedy, "\"%.80s\" is not a valid %s", name, what);
	return false;
}

bool claim_name(struct config *config, const struct place *at, const char *name, struct node_config *node) {
	if (!check_spelling(at, name, NAME_SIZE, "name"))
		return false;
	struct key key = key_of(NAME, name, strlen(name));
	const struct claim *other = find(config, key);
	if (other) {
		report_error(at, "give each node and sandbox a name of its own",
		             "there is already a %s named %s", other->node ? "node" : "sandbox", name);
		return false;
	}
	add(config, key, name)->node = node;
	return true;
}

static struct words shown(const struct range *range) {
	return range_is_single(range) ? address_text(&range->base) : range_text(range);
}

static bool claim_range(struct config *config, const struct place *at, struct range range,
                        const char *holder) {
	struct claimed_range *claim = must_alloc(sizeof *claim + holder_size(holder));
	claim->range = range;
	text_copy(claim->holder, holder_size(holder), holder);
	const struct claimed_range *other =
		*(struct claimed_range **)must(tsearch(claim, &config->claimed_ranges, range_compare));
	if (other == claim)
		return true;
	if (other->range.bits == range.bits)
		report_error(at, "list each address once", "%s already belongs to %s", shown(&range).text,
		             other->holder);
	else
		report_error(at, "give each address one owner; a subnet can be split into smaller ones",
		             "%s overlaps %s, which belongs to %s", shown(&range).text,
		             shown(&other->range).text, other->holder);
	free(claim);
	return false;
}

bool claim_address(struct config *config, const struct place *at, const struct address *address,
                   const char *holder) {
	if (address_class_of(address) == ADDRESS_CLASS_NEVER) {
		report_error(at, "give the address that its packets come from when they are routed",
		             "%s is a loopback, link-local, multicast or reserved address",
		             address_text(address).text);
		return false;
	}
	return claim_range(config, at, range_single(address), holder);
}

bool claim_subnet(struct config *config, const struct place *at, const struct range *subnet,
                  const char *holder) {
	if (subnet->bits < SHORTEST_PREFIX || address_class_of(&subnet->base) == ADDRESS_CLASS_NEVER ||
	    range_is_forbidden(subnet)) {
		report_error(at,
		             "give the subnet that its packets come from when they are routed, a /8 at most",
		             "%s is too wide, or has loopback, link-local, multicast or reserved addresses",
		             range_text(subnet).text);
		return false;
	}
	return claim_range(config, at, *subnet, holder);
}

bool claim_interface(struct config *config, const struct place *at, const char *name, enum role role,
                     const char *holder) {
	if (!check_spelling(at, name, IFNAMSIZ, "interface name"))
		return false;
	if (strcmp(name, "lo") == 0) {
		report_error(at, "name the interface that the traffic arrives on",
		             "the loopback interface cannot be governed");
		return false;
	}
	struct key key = key_of(INTERFACE, name, strlen(name));
	const struct claim *other = find(config, key);
	if (!other) {
		add(config, key, holder)->role = role;
		return true;
	}
	if (other->role == role && role != ROLE_LINK)
		return true;
	static const char either[] = "an interface is a node's link, an overlay or a local bridge, never two";
	if (other->role == ROLE_BRIDGE)
		report_error(at, either, "%s is already a local bridge", name);
	else if (other->role == ROLE_OVERLAY)
		report_error(at, either, "%s is already an overlay of node %s", name, other->holder);
	else
		report_error(at,
		             role <= ROLE_SHARED_LINK ? "set \"shared: true\" on every node that uses it"
		                                      : either,
		             "%s is already the link of node %s", name, other->holder);
	return false;
}

const struct node_config *claimed_node(const struct config *config, const char *name) {
	const struct claim *claim = find(config, key_of(NAME, name, strlen(name)));
	return claim ? claim->node : NULL;
}

bool interface_is_claimed(const struct config *config, const char *name) {
	return find(config, key_of(INTERFACE, name, strlen(name)));
}

bool interface_has_other_role(const struct config *config, const char *name, enum role role) {
	const struct claim *claim = find(config, key_of(INTERFACE, name, strlen(name)));
	return claim && claim->role != role;
}

bool range_has_other_claim(const struct config *config, struct range range, const char *holder) {
	struct claimed_range *const *claim = tfind(&range, &config->claimed_ranges, range_compare);
	return claim && ((*claim)->range.bits != range.bits || strcmp((*claim)->holder, holder) != 0);
}

void unclaim_name(struct config *config, const char *name) {
	drop(config, key_of(NAME, name, strlen(name)));
}

void unclaim_address(struct config *config, const struct address *address) {
	const struct range range = range_single(address);
	unclaim_range(config, &range);
}

void unclaim_range(struct config *config, const struct range *range) {
	void **found = tfind(range, &config->claimed_ranges, range_compare);
	void *claim = found ? *found : NULL;
	tdelete(range, &config->claimed_ranges, range_compare);
	free(claim);
}

void unclaim_interface(struct config *config, const char *name) {
	drop(config, key_of(INTERFACE, name, strlen(name)));
}

void unclaim_all(struct config *config) {
	struct claim *claim = config->claims;
	tdestroy(config->claimed_ranges, free);
	config->claimed_ranges = NULL;
	HASH_CLEAR(hh, config->claims);
	while (claim) {
		struct claim *next = claim->hh.next;
		free(claim);
		claim = next;
	}
}
