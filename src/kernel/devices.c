/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The chains that hang on devices, and so see a frame before a bridge, a bond or a VLAN takes it. The kernel
 * refuses a chain for a missing device, so these are renewed as devices come and go.
 *
 *   table netdev egwd           for a cut link: drop, in both directions
 *   table netdev egwd_links     for a link: drop frames for other hosts; stamp the rest for nft/links.nft
 *   table bridge egwd_links     no bridge takes a stamped frame
 *
 * The daemon gives each a twin with the owner flag, which outlives `nft flush ruleset`.
 */
#include "kernel/expression.h"
#include "kernel/renewal.h"
#include "kernel/ruleset.h"

#include <linux/if_packet.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter_bridge.h>

enum { BEFORE_CUT = -501, CUT = -500, AFTER_CUT = -499 };

struct table {
	struct nft *nft;
	const char *name;
	uint32_t flags, packet_bit;
};

static struct words hang(const struct table *table, const char *job, const char *device, uint32_t hook,
                         int32_t priority) {
	struct words name;
	snprintf(name.text, sizeof name.text, "%s/%s/%s", job, device,
	         hook == NF_NETDEV_INGRESS ? "in" : "out");
	nft_add_table(table->nft, NFPROTO_NETDEV, table->name, table->flags);
	renewal_add_chain(table->nft, &(struct base_chain){ NFPROTO_NETDEV, table->name, name.text, device,
	                                                    hook, priority, priority == CUT });
	return name;
}

static struct nftnl_rule *rule_in(const struct table *table, uint32_t family, const char *chain) {
	struct nftnl_rule *rule = nft_rule(table->name, chain, NULL);
	nftnl_rule_set_u32(rule, NFTNL_RULE_FAMILY, family);
	return rule;
}

static void if_stamped(const struct table *table, uint32_t family, const char *chain, uint32_t verdict) {
	struct nftnl_rule *rule = rule_in(table, family, chain);
	rule_match_mark(rule, table->packet_bit);
	rule_conclude(table->nft, rule, verdict);
}

static void cut_all(const struct table *table, const struct elements *containment) {
	static const uint32_t hooks[] = { NF_NETDEV_INGRESS, NF_NETDEV_EGRESS };
	renewal_begin(table->nft, NFPROTO_NETDEV, table->name);
	EACH(element, containment->items, containment->count) {
		if (element->set != SET_CUT_LINKS || !if_nametoindex(element->interface))
			continue;
		EACH(hook, hooks, COUNT(hooks)) {
			struct words chain = hang(table, "cut", element->interface, *hook, CUT);
			if (table->packet_bit)
				if_stamped(table, NFPROTO_NETDEV, chain.text, NF_ACCEPT);
		}
	}
}

int ruleset_cut_devices(struct nft *nft, const struct elements *containment, uint32_t guard_bit) {
	cut_all(&(struct table){ nft, NFT_TABLE, 0, 0 }, containment);
	if (guard_bit)
		cut_all(&(struct table){ nft, NFT_GUARD_TABLE, NFT_TABLE_F_OWNER, guard_bit }, containment);
	return renewal_commit(nft);
}

static void set_stamp(const struct table *table, const char *chain, uint32_t value) {
	struct nftnl_rule *rule = rule_in(table, NFPROTO_NETDEV, chain);
	rule_set_mark(rule, table->packet_bit, value);
	rule_conclude(table->nft, rule, NF_ACCEPT);
}

static void stamp_link(const struct table *table, const char *device, bool guarded) {
	struct words chain =
		hang(table, "stamp", device, NF_NETDEV_INGRESS, guarded ? AFTER_CUT : BEFORE_CUT);
	/* A macvlan would take these, perhaps into a namespace where egwd has no rules. */
	struct nftnl_rule *rule = rule_in(table, NFPROTO_NETDEV, chain.text);
	rule_load_meta(rule, NFT_META_PKTTYPE);
	rule_compare(rule, NFT_CMP_EQ, &(uint8_t){ PACKET_OTHERHOST }, sizeof(uint8_t));
	rule_conclude(table->nft, rule, NF_DROP);
	set_stamp(table, chain.text, table->packet_bit);
	if (guarded)
		return;
	/* Only the daemon can remove the twin of a cut. Without it, the stamp takes frames past the twin, so
	 * that `egwd restore` works; a link that is still cut has the chain in table netdev egwd as well. */
	set_stamp(table, hang(table, "stamp", device, NF_NETDEV_EGRESS, BEFORE_CUT).text, table->packet_bit);
	set_stamp(table, hang(table, "unstamp", device, NF_NETDEV_EGRESS, AFTER_CUT).text, 0);
}

static void stamp_all(const struct table *table, const struct elements *links, bool guarded) {
	renewal_begin(table->nft, NFPROTO_NETDEV, table->name);
	EACH(link, links->items, links->count)
		stamp_link(table, link->interface, guarded);
}

static void keep_from_bridges(const struct table *table) {
	renewal_begin(table->nft, NFPROTO_BRIDGE, table->name);
	nft_add_table(table->nft, NFPROTO_BRIDGE, table->name, table->flags);
	renewal_add_chain(table->nft, &(struct base_chain){ NFPROTO_BRIDGE, table->name, "arriving", NULL,
	                                                    NF_BR_PRE_ROUTING, CUT, false });
	if_stamped(table, NFPROTO_BRIDGE, "arriving", NF_DROP);
}

int ruleset_stamp(struct nft *nft, const struct elements *links, uint32_t packet_bit, bool guarded) {
	const struct table tables[] = { { nft, NFT_LINKS_TABLE, 0, packet_bit },
		                        { nft, NFT_LINKS_GUARD_TABLE, NFT_TABLE_F_OWNER, packet_bit } };
	EACH(table, tables, guarded ? 2 : 1)
		stamp_all(table, links, guarded);
	int error = renewal_commit(nft);
	/* Apart, since a kernel may have either family without the other. */
	EACH(table, tables, guarded ? 2 : 1)
		keep_from_bridges(table);
	int bridge_error = renewal_commit(nft);
	return error ? error : bridge_error;
}

void ruleset_unstamp(struct nft *nft) {
	static const uint16_t families[] = { NFPROTO_NETDEV, NFPROTO_BRIDGE };
	EACH(family, families, COUNT(families)) {
		nft_remove_table(nft, *family, NFT_LINKS_TABLE);
		nft_commit(nft);
	}
}
