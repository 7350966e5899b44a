/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "kernel/elements.h"

#include <arpa/inet.h>
#include <libnftnl/set.h>
#include <libnftnl/udata.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(struct element) ==
                       offsetof(struct element, owner) + sizeof((struct element){ 0 }).owner,
               "no padding");

/* A key's fields come in this order. */
enum { MARK = 1, INTERFACE = 2, ADDRESS = 4, PORT = 8 };

static const struct {
	const char *name;
	unsigned fields;
	bool arp, bridge, guard, ranges;
} sets[] = {
	[SET_LINKS] = { "links", .fields = INTERFACE },
	[SET_BRIDGES] = { "bridges", .fields = INTERFACE },
	[SET_OVERLAYS] = { "overlays", .fields = INTERFACE },
	[SET_SOURCES] = { "sources", .fields = INTERFACE | ADDRESS },
	[SET_SUBNETS] = { "subnets", .fields = ADDRESS, .ranges = true },
	[MAP_SUBNET_IDS] = { "subnet_ids", .fields = ADDRESS, .ranges = true },
	[SET_SUBNET_LINKS] = { "subnet_links", .fields = MARK | INTERFACE },
	[SET_EXEMPT] = { "exempt", .fields = ADDRESS },
	[SET_CONTROL_PORTS] = { "control_ports", .fields = INTERFACE | ADDRESS | PORT },
	[SET_DHCP_LINKS] = { "dhcp_links", .fields = INTERFACE },
	[SET_RESOLVERS] = { "resolvers", .fields = ADDRESS },
	[SET_PROXY_PORTS] = { "proxy_ports", .fields = PORT },
	[SET_QUARANTINED] = { "quarantined", .fields = ADDRESS, .ranges = true },
	[SET_SUPERVISED] = { "supervised", .fields = ADDRESS },
	[SET_CUT_LINKS] = { "cut_links", .fields = INTERFACE },
	[SET_CUT] = { "cut", .fields = ADDRESS, .ranges = true },
	[SET_ARP_CUT_LINKS] = { "cut_links", .fields = INTERFACE, .arp = true },
	[SET_ARP_CUT] = { "cut", .fields = ADDRESS, .arp = true, .ranges = true },
	[SET_GUARDED_INTERFACES] = { "interfaces", .fields = INTERFACE, .guard = true },
	[SET_GUARDED_SOURCES] = { "sources", .fields = INTERFACE | ADDRESS, .guard = true },
	[SET_GUARDED_SUBNETS] = { "subnets", .fields = ADDRESS, .guard = true, .ranges = true },
	[SET_GUARDED_SUBNET_LINKS] = { "subnet_links", .fields = INTERFACE, .guard = true },
	[SET_ADDRESSES] = { "addresses", .fields = ADDRESS },
	[SET_CARRIED] = { "carried", .fields = MARK },
	[SET_DEVICES] = { "indexes", .fields = MARK },
	[SET_DEVICE_NAMES] = { "index_names", .fields = MARK | INTERFACE },
	[SET_ARP_DEVICES] = { "indexes", .fields = MARK, .arp = true },
	[SET_ARP_DEVICE_NAMES] = { "index_names", .fields = MARK | INTERFACE, .arp = true },
	[SET_GUARDED_DEVICES] = { "indexes", .fields = MARK, .guard = true },
	[SET_CONTAINERS] = { "containers", .fields = ADDRESS },
	[SET_PUBLISHED] = { "published", .fields = PORT },
	[SET_PUBLISHED_AT] = { "published_at", .fields = ADDRESS | PORT },
	[SET_TIED] = { "tied", .fields = ADDRESS, .bridge = true },
	[SET_TIES] = { "ties", .fields = MARK | ADDRESS, .bridge = true },
	[SET_BRIDGE_EXEMPT] = { "exempt", .fields = ADDRESS, .bridge = true },
	[SET_NAMESPACE_PORTS] = { "namespaces", .fields = MARK, .bridge = true },
	[SET_CONTAINER_PORTS] = { "containers", .fields = MARK, .bridge = true },
	[MAP_CARRIERS] = { "carriers", .fields = ADDRESS },
	[MAP_LEASES] = { "leases", .fields = MARK | ADDRESS },
	[MAP_METERS] = { "meters", .fields = MARK | ADDRESS },
	[MAP_FLOW_CONTROL_LEASES] = { "flow_control_leases", .fields = MARK | ADDRESS },
	[MAP_FLOW_CONTROL_METERS] = { "flow_control_meters", .fields = MARK | ADDRESS },
	[MAP_OVERHEAD_LEASES] = { "overhead_leases", .fields = MARK | ADDRESS },
	[MAP_OVERHEAD_METERS] = { "overhead_meters", .fields = MARK | ADDRESS },
	[MAP_TAGS] = { "tags", .fields = MARK },
};

static const uint8_t families[] = { AF_INET, AF_INET6 };

static uint16_t family_of(enum set set) {
	return sets[set].arp ? NFPROTO_ARP : sets[set].bridge ? NFPROTO_BRIDGE : NFPROTO_INET;
}

static struct words set_name(enum set set, uint8_t family) {
	struct words name;
	const char *twin = family == AF_INET ? "4" : family == AF_INET6 ? "6" : "_by_id";
	snprintf(name.text, sizeof name.text, "%s%s", sets[set].name, sets[set].fields & ADDRESS ? twin : "");
	return name;
}

struct element *elements_add(struct elements *elements, enum set set, const char *interface,
                             const struct address *address, const char *owner) {
	struct element *element = APPEND(elements->items, elements->count);
	element->set = (uint8_t)set;
	if (sets[set].fields & INTERFACE)
		text_copy(element->interface, sizeof element->interface, interface);
	if (sets[set].fields & ADDRESS) {
		element->address = *address;
		element->bits = range_single(address).bits;
	}
	text_copy(element->owner, sizeof element->owner, owner);
	return element;
}

struct element *elements_add_range(struct elements *elements, enum set set, const struct range *range,
                                   const char *owner) {
	struct element *element = elements_add(elements, set, "", &range->base, owner);
	element->bits = range->bits;
	return element;
}

void elements_append(struct elements *elements, const struct elements *more) {
	EACH(element, more->items, more->count)
		*APPEND(elements->items, elements->count) = *element;
}

struct range element_range(const struct element *element) {
	return (struct range){ element->address, element->bits };
}

static bool maps_to_mark(const struct element *element) {
	return element->set == MAP_CARRIERS || element->set == MAP_SUBNET_IDS;
}

static int by_key(const void *a, const void *b) {
	int order = ((const struct element *)a)->set - ((const struct element *)b)->set;
	return order ? order : memcmp(a, b, offsetof(struct element, owner));
}

static int by_key_and_owner(const void *a, const void *b) {
	int order = by_key(a, b);
	return order ? order : memcmp(a, b, sizeof(struct element));
}

void elements_finish(struct elements *elements) {
	if (!elements->count)
		return;
	qsort(elements->items, elements->count, sizeof *elements->items, by_key_and_owner);
	size_t kept = 1;
	for (size_t i = 1; i < elements->count; i++)
		if (by_key(&elements->items[kept - 1], &elements->items[i]))
			elements->items[kept++] = elements->items[i];
	elements->count = kept;
}

void elements_free(struct elements *elements) {
	free(elements->items);
	*elements = (struct elements){ 0 };
}

bool elements_hold(const struct elements *elements, const struct element *element) {
	return elements->count &&
	       bsearch(element, elements->items, elements->count, sizeof *element, by_key_and_owner);
}

const struct element *elements_find(const struct elements *elements, const struct element *key) {
	return elements->count ? bsearch(key, elements->items, elements->count, sizeof *key, by_key) : NULL;
}

void element_write(const struct element *element, FILE *script) {
	unsigned fields = sets[element->set].fields;
	if (element->set == SET_CARRIED || element->set == SET_SUBNET_LINKS)
		fprintf(script, "%x:%x%s", element->mark >> 16, element->mark & 0xffff,
		        fields & INTERFACE ? " . " : "");
	else if (fields & MARK)
		fprintf(script, "%u%s", element->mark, fields != MARK ? " . " : "");
	if (fields & INTERFACE)
		fprintf(script, "\"%s\"%s", element->interface, fields & ADDRESS ? " . " : "");
	if (fields & ADDRESS)
		fputs(address_text(&element->address).text, script);
	if (fields & ADDRESS && element->bits < range_single(&element->address).bits)
		fprintf(script, "/%u", element->bits);
	if (fields & PORT)
		fprintf(script, "%s%u . %u", fields == PORT ? "" : " . ", element->protocol, element->port);
	if (element->owner[0])
		fprintf(script, " comment \"%s\"", element->owner);
	if (maps_to_mark(element))
		fprintf(script, " : %x:%x", element->mark >> 16, element->mark & 0xffff);
	fputs(",\n", script);
}

struct words element_set_text(const struct element *element) {
	struct words text;
	const char *family = sets[element->set].arp ? "arp" : sets[element->set].bridge ? "bridge" : "inet";
	snprintf(text.text, sizeof text.text, "%s " NFT_TABLE " %.32s", family,
	         set_name(element->set, element->address.family).text);
	return text;
}

void elements_write(const struct elements *elements, FILE *script) {
	const struct element *last = NULL;
	EACH(element, elements->items, elements->count) {
		if (sets[element->set].guard)
			continue;
		if (!last || last->set != element->set || last->address.family != element->address.family)
			fprintf(script, "%sadd element %s {\n", last ? "}\n" : "",
			        element_set_text(element).text);
		element_write(element, script);
		last = element;
	}
	if (last)
		fputs("}\n", script);
}

struct key {
	uint32_t size;
	uint8_t bytes[48];
};

static void key_append(struct key *key, const void *field, size_t size) {
	memcpy(key->bytes + key->size, field, size);
	key->size += MNL_ALIGN(size);
}

static struct key key_of(const struct element *element) {
	unsigned fields = sets[element->set].fields;
	struct key key = { 0 };
	if (fields & MARK)
		key_append(&key, &element->mark, sizeof element->mark);
	if (fields & INTERFACE)
		key_append(&key, element->interface, sizeof element->interface);
	if (fields & ADDRESS)
		key_append(&key, element->address.bytes,
		           element->address.family ? address_size(&element->address) : sizeof(uint32_t));
	if (fields & PORT) {
		key_append(&key, &element->protocol, sizeof element->protocol);
		key_append(&key, &(uint16_t){ htons(element->port) }, sizeof element->port);
	}
	return key;
}

static struct nftnl_set *open_set(enum set which, uint8_t family) {
	struct nftnl_set *set = must(nftnl_set_alloc());
	nftnl_set_set_str(set, NFTNL_SET_TABLE, sets[which].guard ? NFT_GUARD_TABLE : NFT_TABLE);
	nftnl_set_set_str(set, NFTNL_SET_NAME, set_name(which, family).text);
	return set;
}

static void send_set(struct nft *nft, uint16_t type, enum set which, struct nftnl_set *set) {
	struct nlmsghdr *message =
		nft_start(nft, type, family_of(which), type == NFT_MSG_NEWSETELEM ? NLM_F_CREATE : 0);
	nftnl_set_elems_nlmsg_build_payload(message, set);
	nft_finish(nft, message);
	nftnl_set_free(set);
}

/* The kernel keeps a range as two elements: its start, and the first address after it. */
static void add_end(struct nftnl_set *set, struct range range) {
	const struct address end = range_end(&range);
	struct nftnl_set_elem *entry = must(nftnl_set_elem_alloc());
	nftnl_set_elem_set(entry, NFTNL_SET_ELEM_KEY, end.bytes, (uint32_t)address_size(&end));
	nftnl_set_elem_set_u32(entry, NFTNL_SET_ELEM_FLAGS, NFT_SET_ELEM_INTERVAL_END);
	nftnl_set_elem_add(set, entry);
}

static void send_element(struct nft *nft, uint16_t type, const struct element *element, const char *object) {
	struct nftnl_set *set = open_set(element->set, element->address.family);
	struct nftnl_set_elem *entry = must(nftnl_set_elem_alloc());
	struct key key = key_of(element);
	nftnl_set_elem_set(entry, NFTNL_SET_ELEM_KEY, key.bytes, key.size);
	if (object)
		nftnl_set_elem_set_str(entry, NFTNL_SET_ELEM_OBJREF, object);
	if (maps_to_mark(element) && type == NFT_MSG_NEWSETELEM)
		nftnl_set_elem_set(entry, NFTNL_SET_ELEM_DATA, &element->mark, sizeof element->mark);
	if (element->owner[0] && type == NFT_MSG_NEWSETELEM) {
		struct nftnl_udata_buf *notes = must(nftnl_udata_buf_alloc(NFT_USERDATA_MAXLEN));
		nftnl_udata_put_strz(notes, NFTNL_UDATA_SET_ELEM_COMMENT, element->owner);
		nftnl_set_elem_set(entry, NFTNL_SET_ELEM_USERDATA, nftnl_udata_buf_data(notes),
		                   nftnl_udata_buf_len(notes));
		nftnl_udata_buf_free(notes);
	}
	nftnl_set_elem_add(set, entry);
	if (sets[element->set].ranges)
		add_end(set, element_range(element));
	send_set(nft, type, element->set, set);
}

void elements_guard(struct nft *nft, const struct elements *elements) {
	EACH(element, elements->items, elements->count)
		if (sets[element->set].guard)
			send_element(nft, NFT_MSG_NEWSETELEM, element, NULL);
}

void elements_change(struct nft *nft, const struct elements *from, const struct elements *to) {
	EACH(element, from->items, from->count)
		if (!elements_hold(to, element))
			send_element(nft, NFT_MSG_DELSETELEM, element, NULL);
	EACH(element, to->items, to->count)
		if (!elements_hold(from, element))
			send_element(nft, NFT_MSG_NEWSETELEM, element, NULL);
}

void elements_insert(struct nft *nft, struct elements *elements, const struct element *element) {
	if (elements_find(elements, element))
		return;
	struct element *place = APPEND(elements->items, elements->count);
	for (; place > elements->items && by_key(place - 1, element) > 0; place--)
		*place = place[-1];
	*place = *element;
	send_element(nft, NFT_MSG_NEWSETELEM, element, NULL);
}

struct listing {
	struct elements *out;
	enum set set;
	uint8_t family;
	struct elements ends; /* of the ranges */
};

static int read_owner(const struct nftnl_udata *note, void *context) {
	struct element *element = context;
	if (nftnl_udata_type(note) == NFTNL_UDATA_SET_ELEM_COMMENT &&
	    nftnl_udata_len(note) < sizeof element->owner)
		memcpy(element->owner, nftnl_udata_get(note), nftnl_udata_len(note));
	return 0;
}

static int read_element(struct nftnl_set_elem *entry, void *context) {
	struct listing *listing = context;
	char key[IFNAMSIZ + 1] = "";
	uint32_t size = 0;
	const void *bytes = nftnl_set_elem_get(entry, NFTNL_SET_ELEM_KEY, &size);
	if (!bytes)
		return 0;
	memcpy(key, bytes, MIN(size, IFNAMSIZ));
	bool both = sets[listing->set].fields == (INTERFACE | ADDRESS) && size > IFNAMSIZ;
	struct address address = address_from(listing->family, both ? (const char *)bytes + IFNAMSIZ : key);
	if (listing->set == SET_TIES && size == sizeof(uint32_t) + address_size(&address))
		address = address_from(listing->family, (const char *)bytes + sizeof(uint32_t));
	bool is_end = nftnl_set_elem_is_set(entry, NFTNL_SET_ELEM_FLAGS) &&
	              nftnl_set_elem_get_u32(entry, NFTNL_SET_ELEM_FLAGS) & NFT_SET_ELEM_INTERVAL_END;
	struct element *element =
		elements_add(is_end ? &listing->ends : listing->out, listing->set, key, &address, "");
	if (sets[listing->set].fields == (MARK | INTERFACE) && size == sizeof element->mark + IFNAMSIZ)
		memcpy(element->interface, (const char *)bytes + sizeof element->mark, IFNAMSIZ - 1);
	if (sets[listing->set].fields & MARK)
		memcpy(&element->mark, key, sizeof element->mark);
	bytes = nftnl_set_elem_get(entry, NFTNL_SET_ELEM_USERDATA, &size);
	if (bytes)
		nftnl_udata_parse(bytes, size, read_owner, element);
	return 0;
}

static void read_elements(const struct nlmsghdr *message, void *listing) {
	struct nftnl_set *set = must(nftnl_set_alloc());
	if (nftnl_set_elems_nlmsg_parse(message, set) == 0)
		nftnl_set_elem_foreach(set, read_element, listing);
	nftnl_set_free(set);
}

/* The narrowest range that stops at one of the ends. An earlier version's sets have no ends. */
static uint8_t bits_of(const struct element *start, const struct elements *ends) {
	struct element end = { .set = start->set, .bits = start->bits };
	for (struct range range = element_range(start); range.bits; range.bits--) {
		end.address = range_end(&range);
		if (elements_hold(ends, &end))
			return range.bits;
	}
	return start->bits;
}

void elements_read(struct nft *nft, enum set which, struct elements *out) {
	EACH(family, families, sets[which].fields & ADDRESS ? 2 : 1) {
		struct request request;
		struct nlmsghdr *message =
			netfilter_request(&request, NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_GETSETELEM,
		                          family_of(which), NLM_F_DUMP);
		struct nftnl_set *set = open_set(which, *family);
		nftnl_set_elems_nlmsg_build_payload(message, set);
		nftnl_set_free(set);
		struct listing listing = { .out = out, .set = which, .family = *family };
		size_t first = out->count;
		netlink_ask(nft->socket, message, read_elements, &listing);
		elements_finish(&listing.ends);
		for (size_t i = first; listing.ends.count && i < out->count; i++)
			out->items[i].bits = bits_of(&out->items[i], &listing.ends);
		elements_free(&listing.ends);
	}
}

struct address map_key_of_id(uint32_t id) {
	struct address key = { 0 };
	memcpy(key.bytes, &id, sizeof id);
	return key;
}

void map_add(struct nft *nft, enum set map, uint32_t mark, const struct address *address,
             const char *object) {
	send_element(nft, NFT_MSG_NEWSETELEM,
	             &(struct element){ .set = map, .mark = mark, .address = *address }, object);
}

void map_delete(struct nft *nft, enum set map, uint32_t mark, const struct address *address) {
	send_element(nft, NFT_MSG_DELSETELEM,
	             &(struct element){ .set = map, .mark = mark, .address = *address }, NULL);
}

void map_flush(struct nft *nft, enum set map, uint8_t family) {
	send_set(nft, NFT_MSG_DELSETELEM, map, open_set(map, family));
}
