/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Pieces of the rules that egwd builds without nft(8). They work on register 1. */
#pragma once

#include "kernel/nft.h"

void rule_load_meta(struct nftnl_rule *rule, uint32_t key);
void rule_compare(struct nftnl_rule *rule, uint32_t comparison, const void *value, uint32_t size);
/* meta mark & bit != 0 */
void rule_match_mark(struct nftnl_rule *rule, uint32_t bit);
/* meta mark set meta mark & ~bit | value */
void rule_set_mark(struct nftnl_rule *rule, uint32_t bit, uint32_t value);
/* Ends the rule with a verdict, and appends it to its chain in the open transaction. */
void rule_conclude(struct nft *nft, struct nftnl_rule *rule, uint32_t verdict);
