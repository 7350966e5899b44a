/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A table with the owner flag survives `nft flush ruleset`, but dies with the socket that made it, so nft(8)
 * cannot load it for us. This builds:
 *
 *   table inet egwd_guard {
 *           flags owner
 *           chain guard {
 *                   type filter hook prerouting priority -153;
 *                   meta mark & $stamp != 0 ct expectation set "no_offload"
 *                   meta mark & $stamp != 0 accept
 *                   iif @indexes drop
 *                   iifname @interfaces drop
 *                   iifname . ip saddr @sources4 drop
 *                   iifname . ip6 saddr @sources6 drop
 *                   iifname @subnet_links ip saddr @subnets4 drop
 *                   iifname @subnet_links ip6 saddr @subnets6 drop
 *           }
 *           chain unenforced {
 *                   type filter hook prerouting priority -151;
 *                   meta mark & $stamp != 0 drop
 *           }
 *   }
 */
#include "kernel/expression.h"
#include "kernel/renewal.h"
#include "kernel/ruleset.h"

#include <errno.h>
#include <libnftnl/object.h>
#include <libnftnl/set.h>
#include <libnftnl/udata.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>

#define CHAIN "guard"
#define LATER_CHAIN "unenforced"
#define SUBNET_LINKS "subnet_links"
#define NO_OFFLOAD "no_offload"

/* What nft(8) needs to print a set: its numbers for types, six bits each, and for byte order. */
enum { TYPE_IPV4 = 7, TYPE_IPV6 = 8, TYPE_IFINDEX = 20, TYPE_IFNAME = 41, TYPE_BITS = 6, HOST_ORDER = 1 };

static const struct source {
	const char *set;
	bool by_index, subnets;
	uint8_t family;
	uint32_t type, offset, size; /* of the address */
} sources[] = {
	{ "indexes", true, false, 0, 0, 0, 0 },
	{ "interfaces", false, false, 0, 0, 0, 0 },
	{ "sources4", false, false, NFPROTO_IPV4, TYPE_IPV4, 12, 4 },
	{ "sources6", false, false, NFPROTO_IPV6, TYPE_IPV6, 8, 16 },
	{ SUBNET_LINKS, false, true, 0, 0, 0, 0 },
	{ "subnets4", false, true, NFPROTO_IPV4, TYPE_IPV4, 12, 4 },
	{ "subnets6", false, true, NFPROTO_IPV6, TYPE_IPV6, 8, 16 },
};

static void add_set(struct nft *nft, const struct source *source) {
	struct nftnl_set *set = must(nftnl_set_alloc());
	struct nftnl_udata_buf *notes = must(nftnl_udata_buf_alloc(NFT_USERDATA_MAXLEN));
	nftnl_set_set_str(set, NFTNL_SET_TABLE, NFT_GUARD_TABLE);
	nftnl_set_set_str(set, NFTNL_SET_NAME, source->set);
	nftnl_set_set_u32(set, NFTNL_SET_ID, 1 + (uint32_t)(source - sources));
	uint32_t first = source->by_index ? TYPE_IFINDEX : TYPE_IFNAME;
	nftnl_set_set_u32(set, NFTNL_SET_KEY_TYPE, source->size ? first << TYPE_BITS | source->type : first);
	nftnl_set_set_u32(set, NFTNL_SET_KEY_LEN,
	                  source->by_index ? sizeof(uint32_t) : IFNAMSIZ + source->size);
	if (source->subnets && source->size) {
		nftnl_set_set_u32(set, NFTNL_SET_KEY_TYPE, source->type);
		nftnl_set_set_u32(set, NFTNL_SET_KEY_LEN, source->size);
		nftnl_set_set_u32(set, NFTNL_SET_FLAGS, NFT_SET_INTERVAL);
	}
	if (!source->size && nftnl_udata_put_u32(notes, NFTNL_UDATA_SET_KEYBYTEORDER, HOST_ORDER))
		nftnl_set_set_data(set, NFTNL_SET_USERDATA, nftnl_udata_buf_data(notes),
		                   nftnl_udata_buf_len(notes));
	struct nlmsghdr *message = nft_start(nft, NFT_MSG_NEWSET, NFPROTO_INET, NLM_F_CREATE);
	nftnl_set_nlmsg_build_payload(message, set);
	nft_finish(nft, message);
	nftnl_udata_buf_free(notes);
	nftnl_set_free(set);
}

static void if_stamped(struct nft *nft, const char *chain, uint32_t packet_bit, uint32_t verdict) {
	struct nftnl_rule *rule = nft_rule(NFT_GUARD_TABLE, chain, "between egwd's two base chains");
	rule_match_mark(rule, packet_bit);
	rule_conclude(nft, rule, verdict);
}

static void look_up(struct nftnl_rule *rule, const char *set) {
	struct nftnl_expr *lookup = nft_expression(rule, "lookup");
	nftnl_expr_set_u32(lookup, NFTNL_EXPR_LOOKUP_SREG, NFT_REG_1);
	nftnl_expr_set_str(lookup, NFTNL_EXPR_LOOKUP_SET, set);
}

static void drop_from(struct nft *nft, const struct source *source) {
	struct nftnl_rule *rule = nft_rule(NFT_GUARD_TABLE, CHAIN, NULL);
	if (source->size) {
		rule_load_meta(rule, NFT_META_NFPROTO);
		rule_compare(rule, NFT_CMP_EQ, &source->family, sizeof source->family);
	}
	rule_load_meta(rule, source->by_index ? NFT_META_IIF : NFT_META_IIFNAME);
	if (source->subnets)
		look_up(rule, SUBNET_LINKS);
	if (source->size) {
		struct nftnl_expr *address = nft_expression(rule, "payload");
		nftnl_expr_set_u32(address, NFTNL_EXPR_PAYLOAD_BASE, NFT_PAYLOAD_NETWORK_HEADER);
		nftnl_expr_set_u32(address, NFTNL_EXPR_PAYLOAD_OFFSET, source->offset);
		nftnl_expr_set_u32(address, NFTNL_EXPR_PAYLOAD_LEN, source->size);
		nftnl_expr_set_u32(address, NFTNL_EXPR_PAYLOAD_DREG, source->subnets ? NFT_REG_1 : NFT_REG_2);
	}
	look_up(rule, source->set);
	rule_conclude(nft, rule, NF_DROP);
}

/* Conntrack runs only while some rule needs it, and would come back out of step with the open connections. */
static void keep_conntrack(struct nft *nft) {
	struct nftnl_rule *rule = nft_rule(NFT_GUARD_TABLE, CHAIN, "keeps conntrack running through a flush");
	struct nftnl_expr *expression = nft_expression(rule, "ct");
	nftnl_expr_set_u32(expression, NFTNL_EXPR_CT_KEY, NFT_CT_MARK);
	nftnl_expr_set_u32(expression, NFTNL_EXPR_CT_DREG, NFT_REG_1);
	rule_compare(rule, NFT_CMP_EQ, &(uint32_t){ 0 }, sizeof(uint32_t));
	rule_conclude(nft, rule, NF_ACCEPT);
}

/*
 * A flowtable would forward a connection's packets before any of egwd's rules see them. The kernel offloads
 * no connection that has room for a helper, and setting an expectation on its first packet makes that room.
 * This one matches nothing: older kernels make none of size 0, and in newer ones it has expired at once.
 */
static void prevent_offload(struct nft *nft, uint32_t packet_bit) {
	struct nftnl_obj *object = must(nftnl_obj_alloc());
	nftnl_obj_set_str(object, NFTNL_OBJ_TABLE, NFT_GUARD_TABLE);
	nftnl_obj_set_str(object, NFTNL_OBJ_NAME, NO_OFFLOAD);
	nftnl_obj_set_u32(object, NFTNL_OBJ_TYPE, NFT_OBJECT_CT_EXPECT);
	nftnl_obj_set_u16(object, NFTNL_OBJ_CT_EXPECT_L3PROTO, NFPROTO_IPV4);
	nftnl_obj_set_u8(object, NFTNL_OBJ_CT_EXPECT_L4PROTO, IPPROTO_SCTP);
	nftnl_obj_set_u16(object, NFTNL_OBJ_CT_EXPECT_DPORT, 0);
	nftnl_obj_set_u32(object, NFTNL_OBJ_CT_EXPECT_TIMEOUT, 0);
	nftnl_obj_set_u8(object, NFTNL_OBJ_CT_EXPECT_SIZE, 0);
	struct nlmsghdr *message = nft_start(nft, NFT_MSG_NEWOBJ, NFPROTO_INET, NLM_F_CREATE);
	nftnl_obj_nlmsg_build_payload(message, object);
	nft_finish(nft, message);
	nftnl_obj_free(object);

	struct nftnl_rule *rule = nft_rule(NFT_GUARD_TABLE, CHAIN, "keeps the connection out of flowtables");
	rule_match_mark(rule, packet_bit);
	struct nftnl_expr *reference = nft_expression(rule, "objref");
	nftnl_expr_set_u32(reference, NFTNL_EXPR_OBJREF_IMM_TYPE, NFT_OBJECT_CT_EXPECT);
	nftnl_expr_set_str(reference, NFTNL_EXPR_OBJREF_IMM_NAME, NO_OFFLOAD);
	nft_add_rule(nft, rule, NLM_F_APPEND);
}

int guard_install(struct nft *nft, uint32_t packet_bit, const struct elements *layout) {
	renewal_begin(nft, NFPROTO_INET, NFT_GUARD_TABLE);
	nft_add_table(nft, NFPROTO_INET, NFT_GUARD_TABLE, NFT_TABLE_F_OWNER);
	renewal_add_chain(nft, &(struct base_chain){ NFPROTO_INET, NFT_GUARD_TABLE, CHAIN, NULL,
	                                             NF_INET_PRE_ROUTING, -153, false });
	renewal_add_chain(nft, &(struct base_chain){ NFPROTO_INET, NFT_GUARD_TABLE, LATER_CHAIN, NULL,
	                                             NF_INET_PRE_ROUTING, -151, false });
	prevent_offload(nft, packet_bit);
	if_stamped(nft, CHAIN, packet_bit, NF_ACCEPT);
	if_stamped(nft, LATER_CHAIN, packet_bit, NF_DROP);
	EACH(source, sources, COUNT(sources)) {
		add_set(nft, source);
		if (source->size || !source->subnets)
			drop_from(nft, source);
	}
	keep_conntrack(nft);
	elements_guard(nft, layout);
	return renewal_commit(nft);
}
