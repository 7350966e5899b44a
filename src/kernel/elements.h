/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The elements of the ruleset's sets and maps: as text for a whole load, as messages for a change. */
#pragma once

#include "base/address.h"
#include "kernel/nft.h"

#include <net/if.h>

/* Where a set holds addresses, the element's family chooses between its twins, such as cut4 and cut6. */
enum set {
	SET_LINKS,
	SET_BRIDGES,
	SET_OVERLAYS,
	SET_SOURCES,
	SET_SUBNETS,
	MAP_SUBNET_IDS,   /* to its sandbox's id, in `mark` */
	SET_SUBNET_LINKS, /* that id, and the sandbox's interface */
	SET_EXEMPT,
	SET_CONTROL_PORTS,
	SET_DHCP_LINKS,
	SET_RESOLVERS,
	SET_PROXY_PORTS,
	SET_QUARANTINED,
	SET_SUPERVISED,
	SET_CUT_LINKS,
	SET_CUT,
	SET_ARP_CUT_LINKS,
	SET_ARP_CUT,
	SET_GUARDED_INTERFACES,
	SET_GUARDED_SOURCES,
	SET_GUARDED_SUBNETS,
	SET_GUARDED_SUBNET_LINKS,
	SET_ADDRESSES,
	SET_CARRIED, /* a carrier's number, in `mark` */
	/* A device's index, in `mark`. The owner is the name that the configuration has for it. */
	SET_DEVICES,
	SET_DEVICE_NAMES,
	SET_ARP_DEVICES,
	SET_ARP_DEVICE_NAMES,
	SET_GUARDED_DEVICES,
	SET_CONTAINERS,
	SET_PUBLISHED, /* on every address of this machine */
	SET_PUBLISHED_AT,
	/* Those of nft/ports.nft. A port's index is in `mark`. */
	SET_TIED,
	SET_TIES,
	SET_BRIDGE_EXEMPT,
	SET_NAMESPACE_PORTS,
	SET_CONTAINER_PORTS,
	MAP_CARRIERS, /* from an address to `mark` */
	/* For each of the judge's accounts, in its order. */
	MAP_LEASES,
	MAP_FLOW_CONTROL_LEASES,
	MAP_OVERHEAD_LEASES,
	MAP_METERS,
	MAP_FLOW_CONTROL_METERS,
	MAP_OVERHEAD_METERS,
	MAP_TAGS, /* from a tag, in `mark`; it has no address */
};

/* Compared as bytes, so it has no padding. Fields that its set lacks stay zero. */
struct element {
	uint32_t mark;
	uint16_t port;
	uint8_t set, protocol;
	struct address address;
	uint8_t bits; /* of the address, or fewer for a subnet */
	char interface[IFNAMSIZ];
	char owner[66]; /* its comment */
};

struct elements {
	struct element *items;
	size_t count;
};

struct element *elements_add(struct elements *elements, enum set set, const char *interface,
                             const struct address *address, const char *owner);
struct element *elements_add_range(struct elements *elements, enum set set, const struct range *range,
                                   const char *owner);
void elements_append(struct elements *elements, const struct elements *more);
struct range element_range(const struct element *element);
/* Sorts them and drops repeated keys. The functions below take finished lists. */
void elements_finish(struct elements *elements);
void elements_free(struct elements *elements);
bool elements_hold(const struct elements *elements, const struct element *element);
/* The one with the same key, whoever owns it; or NULL. */
const struct element *elements_find(const struct elements *elements, const struct element *key);
/* Adds it to the list and to the open transaction, unless the list has its key. */
void elements_insert(struct nft *nft, struct elements *elements, const struct element *element);

/* In nft's language: its set, as in "inet egwd cut4", and a line for that set's list. */
struct words element_set_text(const struct element *element);
void element_write(const struct element *element, FILE *script);
/* Leaves out the guard's, which only its owner can change. */
void elements_write(const struct elements *elements, FILE *script);
void elements_guard(struct nft *nft, const struct elements *elements);
/* Adds to the open transaction what turns `from` into `to`. */
void elements_change(struct nft *nft, const struct elements *from, const struct elements *to);
/* Appends what the kernel has in a set whose key has no port. */
void elements_read(struct nft *nft, enum set which, struct elements *out);

/* In the maps of leases and meters, this stands for every address of a sandbox's subnets. */
struct address map_key_of_id(uint32_t id);
void map_add(struct nft *nft, enum set map, uint32_t mark, const struct address *address, const char *object);
void map_delete(struct nft *nft, enum set map, uint32_t mark, const struct address *address);
/* `family` is 0 for the keys that are ids. */
void map_flush(struct nft *nft, enum set map, uint8_t family);
