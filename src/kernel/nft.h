/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Transactions on nftables, and what is read back. Functions return 0 or -errno. */
#pragma once

#include "kernel/netlink.h"

#include <libnftnl/expr.h>
#include <libnftnl/rule.h>

#define NFT_TABLE "egwd"
#define NFT_GUARD_TABLE "egwd_guard"
#define NFT_LINKS_TABLE "egwd_links"
#define NFT_LINKS_GUARD_TABLE "egwd_links_guard"
/* A counter's packets start here, so that a reset shows however much has passed since. */
#define FIRST_PACKET UINT64_C(1000000000000000)
#define NFT_NAME_SIZE 256

struct nft {
	struct mnl_socket *socket; /* owns the guard table */
	struct mnl_socket *changes;
	char *batch;
	size_t batch_size, batch_capacity;
	bool keeping_hooks, refused_renewal; /* these four: see renewal.h */
	struct table_item *old_chains;
	size_t old_chain_count;
};

/* `inherited` is the socket of an earlier daemon, or -1. */
int nft_open(struct nft *nft, int inherited);
void nft_close(struct nft *nft);

/* Adds a message to the open transaction. Finish it before starting the next. */
struct nlmsghdr *nft_start(struct nft *nft, uint16_t type, uint16_t family, uint16_t flags);
void nft_finish(struct nft *nft, const struct nlmsghdr *message);
/* All of the transaction takes effect, or none. */
int nft_commit(struct nft *nft);

void nft_add_table(struct nft *nft, uint16_t family, const char *table, uint32_t flags);
/* Whether it exists or not. */
void nft_remove_table(struct nft *nft, uint16_t family, const char *table);
/* Those of one chain, or with NULL of all. */
void nft_remove_rules(struct nft *nft, uint16_t family, const char *table, const char *chain);
struct base_chain {
	uint16_t family;
	const char *table, *name, *device;
	uint32_t hook;
	int32_t priority;
	bool drops;
};
void nft_add_chain(struct nft *nft, const struct base_chain *wanted);
struct nftnl_rule *nft_rule(const char *table, const char *chain, const char *comment);
struct nftnl_expr *nft_expression(struct nftnl_rule *rule, const char *name);
/* Frees the rule. It goes first in its chain unless `flags` is NLM_F_APPEND. */
void nft_add_rule(struct nft *nft, struct nftnl_rule *rule, uint16_t flags);

/* These are about table inet egwd. Setting a quota that exists changes its size, but not what it has used. */
void nft_set_quota(struct nft *nft, const char *name, uint64_t bytes);
void nft_add_counter(struct nft *nft, const char *name, uint64_t packets);
void nft_delete_quota(struct nft *nft, const char *name);
void nft_delete_counter(struct nft *nft, const char *name);
int nft_read_quota(struct nft *nft, const char *name, uint64_t *used);
struct nft_count {
	uint64_t bytes, packets;
};
int nft_read_counter(struct nft *nft, const char *name, struct nft_count *count);
uint64_t nft_counted_packets(struct nft *nft, const char *name);
typedef void counter_reader(const char *name, struct nft_count count, void *context);
/* May report a counter twice. `read` must not use `nft`. */
int nft_read_counters(struct nft *nft, counter_reader *read, void *context);
/* 0 if the table is gone. */
size_t nft_count_rules(struct nft *nft);

/* Starts to listen for other programs' changes. */
int nft_watch(struct nft *nft);
enum nft_change { NFT_UNTOUCHED, NFT_TOUCHED, NFT_LOST_TRACK };
enum nft_change nft_read_changes(struct nft *nft);
