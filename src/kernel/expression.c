/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "kernel/expression.h"

#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>

static void meta(struct nftnl_rule *rule, uint32_t key, uint16_t direction) {
	struct nftnl_expr *expression = nft_expression(rule, "meta");
	nftnl_expr_set_u32(expression, NFTNL_EXPR_META_KEY, key);
	nftnl_expr_set_u32(expression, direction, NFT_REG_1);
}

void rule_load_meta(struct nftnl_rule *rule, uint32_t key) {
	meta(rule, key, NFTNL_EXPR_META_DREG);
}

void rule_compare(struct nftnl_rule *rule, uint32_t comparison, const void *value, uint32_t size) {
	struct nftnl_expr *expression = nft_expression(rule, "cmp");
	nftnl_expr_set_u32(expression, NFTNL_EXPR_CMP_SREG, NFT_REG_1);
	nftnl_expr_set_u32(expression, NFTNL_EXPR_CMP_OP, comparison);
	nftnl_expr_set(expression, NFTNL_EXPR_CMP_DATA, value, size);
}

static void load_mark(struct nftnl_rule *rule, uint32_t mask, uint32_t flipped) {
	rule_load_meta(rule, NFT_META_MARK);
	struct nftnl_expr *expression = nft_expression(rule, "bitwise");
	nftnl_expr_set_u32(expression, NFTNL_EXPR_BITWISE_SREG, NFT_REG_1);
	nftnl_expr_set_u32(expression, NFTNL_EXPR_BITWISE_DREG, NFT_REG_1);
	nftnl_expr_set_u32(expression, NFTNL_EXPR_BITWISE_LEN, sizeof mask);
	nftnl_expr_set_u32(expression, NFTNL_EXPR_BITWISE_MASK, mask);
	nftnl_expr_set_u32(expression, NFTNL_EXPR_BITWISE_XOR, flipped);
}

void rule_match_mark(struct nftnl_rule *rule, uint32_t bit) {
	load_mark(rule, bit, 0);
	rule_compare(rule, NFT_CMP_NEQ, &(uint32_t){ 0 }, sizeof bit);
}

void rule_set_mark(struct nftnl_rule *rule, uint32_t bit, uint32_t value) {
	load_mark(rule, ~bit, value);
	meta(rule, NFT_META_MARK, NFTNL_EXPR_META_SREG);
}

void rule_conclude(struct nft *nft, struct nftnl_rule *rule, uint32_t verdict) {
	struct nftnl_expr *expression = nft_expression(rule, "immediate");
	nftnl_expr_set_u32(expression, NFTNL_EXPR_IMM_DREG, NFT_REG_VERDICT);
	nftnl_expr_set_u32(expression, NFTNL_EXPR_IMM_VERDICT, verdict);
	nft_add_rule(nft, rule, NLM_F_APPEND);
}
