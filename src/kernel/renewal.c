/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "kernel/renewal.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <stdlib.h>
#include <string.h>

#define MESSAGE(type) (NFNL_SUBSYS_NFTABLES << 8 | (type))
#define DUMP_TRIES 8

/* The messages about a chain, a set and an object name its table first, and have these attributes. */
static const struct kind {
	uint16_t get, remove, name, detail;
} chains = { NFT_MSG_GETCHAIN, NFT_MSG_DELCHAIN, NFTA_CHAIN_NAME, NFTA_CHAIN_POLICY },
  sets = { NFT_MSG_GETSET, NFT_MSG_DELSET, NFTA_SET_NAME, NFTA_SET_FLAGS },
  objects = { NFT_MSG_GETOBJ, NFT_MSG_DELOBJ, NFTA_OBJ_NAME, NFTA_OBJ_TYPE };

struct table_item {
	const struct kind *kind;
	uint16_t family;
	const char *table;
	char name[NFT_NAME_SIZE];
	uint32_t detail, priority;
};

struct listing {
	struct table_item like, *items;
	size_t count;
};

static uint32_t number_of(const struct nlattr *attribute) {
	return attribute ? ntohl(mnl_attr_get_u32(attribute)) : 0;
}

static void take_item(const struct nlmsghdr *message, void *context) {
	struct listing *listing = context;
	const struct kind *kind = listing->like.kind;
	const struct nlattr *table = netlink_attribute(message, sizeof(struct nfgenmsg), NFTA_TABLE_NAME),
			    *name = netlink_attribute(message, sizeof(struct nfgenmsg), kind->name),
			    *hook = netlink_attribute(message, sizeof(struct nfgenmsg), NFTA_CHAIN_HOOK),
			    *part;
	struct table_item item = listing->like;
	item.detail = number_of(netlink_attribute(message, sizeof(struct nfgenmsg), kind->detail));
	/* An anonymous set goes with its rule. */
	if (!table || !name || strcmp(mnl_attr_get_str(table), item.table) != 0 ||
	    (kind == &sets && item.detail & NFT_SET_ANONYMOUS))
		return;
	text_copy(item.name, sizeof item.name, mnl_attr_get_str(name));
	if (kind == &chains && hook)
		mnl_attr_for_each_nested(part, hook)
			if (mnl_attr_get_type(part) == NFTA_HOOK_PRIORITY)
				item.priority = number_of(part);
	*APPEND(listing->items, listing->count) = item;
}

/* Empty if there is no such table. The caller frees the items. */
static struct listing list(struct nft *nft, const struct kind *kind, uint16_t family, const char *table) {
	struct listing listing = { .like = { kind, family, table, .name = "" } };
	struct request request;
	struct nlmsghdr *message =
		netfilter_request(&request, MESSAGE(kind->get), (uint8_t)family, NLM_F_DUMP);
	int error = -EINTR;
	mnl_attr_put_strz(message, NFTA_TABLE_NAME, table);
	for (int tries = 0; error == -EINTR && tries < DUMP_TRIES; tries++) {
		listing.count = 0;
		error = netlink_ask(nft->socket, message, take_item, &listing);
	}
	return listing;
}

static void remove_item(struct nft *nft, const struct table_item *item) {
	struct nlmsghdr *message = nft_start(nft, item->kind->remove, item->family, 0);
	mnl_attr_put_strz(message, NFTA_TABLE_NAME, item->table);
	mnl_attr_put_strz(message, item->kind->name, item->name);
	if (item->kind == &objects)
		mnl_attr_put_u32(message, NFTA_OBJ_TYPE, htonl(item->detail));
	nft_finish(nft, message);
}

static void remove_all(struct nft *nft, struct listing listing) {
	EACH(item, listing.items, listing.count)
		remove_item(nft, item);
	free(listing.items);
}

void renewal_begin(struct nft *nft, uint16_t family, const char *table) {
	struct listing old = nft->keeping_hooks ? list(nft, &chains, family, table) : (struct listing){ 0 };
	if (!old.count) {
		nft_remove_table(nft, family, table);
	} else {
		nft_remove_rules(nft, family, table, NULL);
		remove_all(nft, list(nft, &sets, family, table));
		remove_all(nft, list(nft, &objects, family, table));
	}
	EACH(chain, old.items, old.count)
		*APPEND(nft->old_chains, nft->old_chain_count) = *chain;
	free(old.items);
}

void renewal_add_chain(struct nft *nft, const struct base_chain *wanted) {
	EACH(old, nft->old_chains, nft->old_chain_count) {
		if (old->family != wanted->family || strcmp(old->table, wanted->table) != 0 ||
		    strcmp(old->name, wanted->name) != 0)
			continue;
		/* Not every kernel would say that this differs. */
		if (old->priority != (uint32_t)wanted->priority)
			remove_item(nft, old);
		*old->name = '\0';
	}
	nft_add_chain(nft, wanted);
}

int renewal_commit(struct nft *nft) {
	EACH(old, nft->old_chains, nft->old_chain_count)
		if (*old->name)
			remove_item(nft, old);
	free(nft->old_chains);
	nft->old_chains = NULL;
	nft->old_chain_count = 0;
	int error = nft_commit(nft);
	nft->refused_renewal |= error && nft->keeping_hooks;
	return error;
}

/* Another program may have chosen the name, and a script would read it as commands. */
static bool is_plain(const char *name) {
	return !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_")];
}

void renewal_write(struct nft *nft, uint16_t family, const char *family_name, const char *text,
                   FILE *script) {
	const struct listing of_chains = list(nft, &chains, family, NFT_TABLE),
			     of_sets = list(nft, &sets, family, NFT_TABLE),
			     of_objects = list(nft, &objects, family, NFT_TABLE);
	const struct listing *const all[] = { &of_chains, &of_sets, &of_objects };
	EACH(listing, all, COUNT(all))
		EACH(item, (*listing)->items, (*listing)->count) {
			AUTO_FREE char *which = must_format("%s " NFT_TABLE " %s", family_name, item->name);
			AUTO_FREE char *heading = must_format("chain %s {", item->name);
			const char *set = item->detail & (NFT_SET_MAP | NFT_SET_OBJECT) ? "map" : "set";
			if (!is_plain(item->name) || (item->kind == &chains && !strstr(text, heading)))
				nft->refused_renewal = true;
			else if (item->kind ==
			         &sets) /* without the flush, nft would count on the old elements */
				fprintf(script, "flush %s %s\ndelete %s %s\n", set, which, set, which);
			else if (item->kind == &objects)
				fprintf(script, "delete %s %s\n",
				        item->detail == NFT_OBJECT_QUOTA ? "quota" : "counter", which);
			else if (!strstr(item->name, "_queue"))
				fprintf(script, "flush chain %s\n", which);
		}
	EACH(listing, all, COUNT(all))
		free((*listing)->items);
}

int renewal_remove_meters(struct nft *nft) {
	const struct listing all = list(nft, &objects, NFPROTO_INET, NFT_TABLE);
	EACH(object, all.items, all.count)
		if (strchr(object->name, '/'))
			remove_item(nft, object);
	free(all.items);
	return renewal_commit(nft);
}
