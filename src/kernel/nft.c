/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "kernel/nft.h"

#include <arpa/inet.h>
#include <errno.h>
#include <libnftnl/chain.h>
#include <libnftnl/object.h>
#include <libnftnl/table.h>
#include <libnftnl/udata.h>
#include <linux/filter.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <stdlib.h>
#include <string.h>

#define MESSAGE(type) (NFNL_SUBSYS_NFTABLES << 8 | (type))
#define DUMP_TRIES 8

int nft_open(struct nft *nft, int inherited) {
	nft->socket = inherited < 0 ? netlink_open(NETLINK_NETFILTER, 0) : mnl_socket_fdopen(inherited);
	if (!nft->socket)
		return -errno;
	netlink_drain(nft->socket, SIZE_MAX, NULL,
	              NULL); /* answers that the last daemon did not live to read */
	netlink_reserve(nft->socket, SO_SNDBUF, 256 * MIB);
	struct request request;
	return netlink_ask(nft->socket, netfilter_request(&request, MESSAGE(NFT_MSG_GETGEN), AF_UNSPEC, 0),
	                   NULL, NULL);
}

void nft_close(struct nft *nft) {
	netlink_close(&nft->socket);
	netlink_close(&nft->changes);
	free(nft->batch);
	*nft = (struct nft){ 0 };
}

static char *batch_end(struct nft *nft) {
	if (nft->batch_size + sizeof(struct request) > nft->batch_capacity) {
		nft->batch_capacity = 2 * nft->batch_capacity + 8 * sizeof(struct request);
		nft->batch = must(realloc(nft->batch, nft->batch_capacity));
	}
	return memset(nft->batch + nft->batch_size, 0, sizeof(struct request));
}

void nft_finish(struct nft *nft, const struct nlmsghdr *message) {
	nft->batch_size += MNL_ALIGN(message->nlmsg_len);
}

struct nlmsghdr *nft_start(struct nft *nft, uint16_t type, uint16_t family, uint16_t flags) {
	if (!nft->batch_size)
		nft_finish(nft, nftnl_batch_begin(batch_end(nft), 0));
	return nftnl_nlmsg_build_hdr(batch_end(nft), type, family, flags, 0);
}

int nft_commit(struct nft *nft) {
	if (!nft->batch_size)
		return 0;
	nft_finish(nft, nftnl_batch_end(batch_end(nft), 0));
	int error = mnl_socket_sendto(nft->socket, nft->batch, nft->batch_size) < 0 ? -errno : 0;
	nft->batch_size = 0;
	if (nft->batch_capacity > MIB) {
		free(nft->batch);
		nft->batch = NULL;
		nft->batch_capacity = 0;
	}
	return error ? error : netlink_drain(nft->socket, SIZE_MAX, NULL, NULL);
}

static void table_message(struct nft *nft, uint16_t type, uint16_t family, const char *name, uint32_t flags) {
	struct nftnl_table *table = must(nftnl_table_alloc());
	struct nlmsghdr *message = nft_start(nft, type, family, type == NFT_MSG_NEWTABLE ? NLM_F_CREATE : 0);
	nftnl_table_set_str(table, NFTNL_TABLE_NAME, name);
	if (flags || (nft->keeping_hooks && type == NFT_MSG_NEWTABLE)) /* one that stays may be dormant */
		nftnl_table_set_u32(table, NFTNL_TABLE_FLAGS, flags);
	nftnl_table_nlmsg_build_payload(message, table);
	nft_finish(nft, message);
	nftnl_table_free(table);
}

void nft_add_table(struct nft *nft, uint16_t family, const char *table, uint32_t flags) {
	table_message(nft, NFT_MSG_NEWTABLE, family, table, flags);
}

void nft_remove_table(struct nft *nft, uint16_t family, const char *table) {
	nft_add_table(nft, family, table, 0);
	table_message(nft, NFT_MSG_DELTABLE, family, table, 0);
}

void nft_remove_rules(struct nft *nft, uint16_t family, const char *table, const char *chain) {
	struct nlmsghdr *message = nft_start(nft, NFT_MSG_DELRULE, family, 0);
	mnl_attr_put_strz(message, NFTA_RULE_TABLE, table);
	if (chain)
		mnl_attr_put_strz(message, NFTA_RULE_CHAIN, chain);
	nft_finish(nft, message);
}

void nft_add_chain(struct nft *nft, const struct base_chain *wanted) {
	struct nftnl_chain *chain = must(nftnl_chain_alloc());
	struct nlmsghdr *message = nft_start(nft, NFT_MSG_NEWCHAIN, wanted->family, NLM_F_CREATE);
	nftnl_chain_set_str(chain, NFTNL_CHAIN_TABLE, wanted->table);
	nftnl_chain_set_str(chain, NFTNL_CHAIN_NAME, wanted->name);
	nftnl_chain_set_str(chain, NFTNL_CHAIN_TYPE, "filter");
	nftnl_chain_set_u32(chain, NFTNL_CHAIN_HOOKNUM, wanted->hook);
	nftnl_chain_set_s32(chain, NFTNL_CHAIN_PRIO, wanted->priority);
	nftnl_chain_set_u32(chain, NFTNL_CHAIN_POLICY, wanted->drops ? NF_DROP : NF_ACCEPT);
	if (wanted->device)
		nftnl_chain_set_str(chain, NFTNL_CHAIN_DEV, wanted->device);
	nftnl_chain_nlmsg_build_payload(message, chain);
	nft_finish(nft, message);
	nftnl_chain_free(chain);
}

struct nftnl_rule *nft_rule(const char *table, const char *chain, const char *comment) {
	struct nftnl_rule *rule = must(nftnl_rule_alloc());
	struct nftnl_udata_buf *notes = must(nftnl_udata_buf_alloc(NFT_USERDATA_MAXLEN));
	nftnl_rule_set_u32(rule, NFTNL_RULE_FAMILY, NFPROTO_INET);
	nftnl_rule_set_str(rule, NFTNL_RULE_TABLE, table);
	nftnl_rule_set_str(rule, NFTNL_RULE_CHAIN, chain);
	if (comment && nftnl_udata_put_strz(notes, NFTNL_UDATA_RULE_COMMENT, comment))
		nftnl_rule_set_data(rule, NFTNL_RULE_USERDATA, nftnl_udata_buf_data(notes),
		                    nftnl_udata_buf_len(notes));
	nftnl_udata_buf_free(notes);
	return rule;
}

struct nftnl_expr *nft_expression(struct nftnl_rule *rule, const char *name) {
	struct nftnl_expr *expression = must(nftnl_expr_alloc(name));
	nftnl_rule_add_expr(rule, expression);
	return expression;
}

void nft_add_rule(struct nft *nft, struct nftnl_rule *rule, uint16_t flags) {
	uint16_t family = (uint16_t)nftnl_rule_get_u32(rule, NFTNL_RULE_FAMILY);
	struct nlmsghdr *message = nft_start(nft, NFT_MSG_NEWRULE, family, NLM_F_CREATE | flags);
	nftnl_rule_nlmsg_build_payload(message, rule);
	nft_finish(nft, message);
	nftnl_rule_free(rule);
}

static void put_object(struct nlmsghdr *message, uint32_t kind, const char *name, const uint64_t *amount) {
	struct nftnl_obj *object = must(nftnl_obj_alloc());
	nftnl_obj_set_str(object, NFTNL_OBJ_TABLE, NFT_TABLE);
	nftnl_obj_set_u32(object, NFTNL_OBJ_TYPE, kind);
	if (name)
		nftnl_obj_set_str(object, NFTNL_OBJ_NAME, name);
	if (amount)
		nftnl_obj_set_u64(object,
		                  kind == NFT_OBJECT_QUOTA ? NFTNL_OBJ_QUOTA_BYTES : NFTNL_OBJ_CTR_PKTS,
		                  *amount);
	nftnl_obj_nlmsg_build_payload(message, object);
	nftnl_obj_free(object);
}

/* With no amount, deletes it. */
static void change_object(struct nft *nft, uint32_t kind, const char *name, const uint64_t *amount) {
	struct nlmsghdr *message = nft_start(nft, amount ? NFT_MSG_NEWOBJ : NFT_MSG_DELOBJ, NFPROTO_INET,
	                                     amount ? NLM_F_CREATE : 0);
	put_object(message, kind, name, amount);
	nft_finish(nft, message);
}

void nft_set_quota(struct nft *nft, const char *name, uint64_t bytes) {
	change_object(nft, NFT_OBJECT_QUOTA, name, &bytes);
}

void nft_add_counter(struct nft *nft, const char *name, uint64_t packets) {
	change_object(nft, NFT_OBJECT_COUNTER, name, &packets);
}

void nft_delete_quota(struct nft *nft, const char *name) {
	change_object(nft, NFT_OBJECT_QUOTA, name, NULL);
}

void nft_delete_counter(struct nft *nft, const char *name) {
	change_object(nft, NFT_OBJECT_COUNTER, name, NULL);
}

struct reading {
	counter_reader *read;
	void *context;
	struct nft_count count;
};

static void read_object(const struct nlmsghdr *message, void *context) {
	struct reading *reading = context;
	struct nftnl_obj *object = must(nftnl_obj_alloc());
	if (nftnl_obj_nlmsg_parse(message, object) == 0) {
		bool quota = nftnl_obj_get_u32(object, NFTNL_OBJ_TYPE) == NFT_OBJECT_QUOTA;
		reading->count.bytes =
			nftnl_obj_get_u64(object, quota ? NFTNL_OBJ_QUOTA_CONSUMED : NFTNL_OBJ_CTR_BYTES);
		reading->count.packets = quota ? 0 : nftnl_obj_get_u64(object, NFTNL_OBJ_CTR_PKTS);
		if (reading->read)
			reading->read(nftnl_obj_get_str(object, NFTNL_OBJ_NAME), reading->count,
			              reading->context);
	}
	nftnl_obj_free(object);
}

static int read_objects(struct nft *nft, uint32_t kind, const char *name, struct reading *reading) {
	struct request request;
	struct nlmsghdr *message =
		netfilter_request(&request, MESSAGE(NFT_MSG_GETOBJ), NFPROTO_INET, name ? 0 : NLM_F_DUMP);
	put_object(message, kind, name, NULL);
	int error = -EINTR;
	for (int tries = 0; error == -EINTR && tries < DUMP_TRIES; tries++)
		error = netlink_ask(nft->socket, message, read_object, reading);
	return error;
}

int nft_read_quota(struct nft *nft, const char *name, uint64_t *used) {
	struct reading reading = { 0 };
	int error = read_objects(nft, NFT_OBJECT_QUOTA, name, &reading);
	*used = reading.count.bytes;
	return error;
}

int nft_read_counter(struct nft *nft, const char *name, struct nft_count *count) {
	struct reading reading = { 0 };
	int error = read_objects(nft, NFT_OBJECT_COUNTER, name, &reading);
	*count = reading.count;
	return error;
}

uint64_t nft_counted_packets(struct nft *nft, const char *name) {
	struct nft_count count;
	nft_read_counter(nft, name, &count);
	return count.packets;
}

int nft_read_counters(struct nft *nft, counter_reader *read, void *context) {
	return read_objects(nft, NFT_OBJECT_COUNTER, NULL,
	                    &(struct reading){ .read = read, .context = context });
}

static void count_one(const struct nlmsghdr *message, void *count) {
	(void)message;
	++*(size_t *)count;
}

size_t nft_count_rules(struct nft *nft) {
	struct request request;
	struct nlmsghdr *message =
		netfilter_request(&request, MESSAGE(NFT_MSG_GETRULE), NFPROTO_INET, NLM_F_DUMP);
	size_t count = 0;
	mnl_attr_put_strz(message, NFTA_RULE_TABLE, NFT_TABLE);
	for (int tries = 0; tries < DUMP_TRIES; tries++) {
		count = 0;
		if (netlink_ask(nft->socket, message, count_one, &count) != -EINTR)
			break;
	}
	return count;
}

int nft_watch(struct nft *nft) {
	/* Leave out our own changes, and the kernel's: a quota that ran out, a device that left. */
	struct sock_filter program[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct nlmsghdr, nlmsg_pid)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, htonl(mnl_socket_get_portid(nft->socket)), 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
		BPF_STMT(BPF_RET | BPF_K, 0),
	};
	struct sock_fprog filter = { COUNT(program), program };
	nft->changes = netlink_open(NETLINK_NETFILTER, 1U << (NFNLGRP_NFTABLES - 1));
	if (!nft->changes || setsockopt(mnl_socket_get_fd(nft->changes), SOL_SOCKET, SO_ATTACH_FILTER,
	                                &filter, sizeof filter) < 0)
		return -errno;
	netlink_reserve(nft->changes, SO_RCVBUF, 4 * MIB);
	return 0;
}

static void read_change(const struct nlmsghdr *message, void *touched) {
	/* Messages about tables, chains, rules, sets, elements and objects all name the table first. */
	const struct nlattr *table = netlink_attribute(message, sizeof(struct nfgenmsg), NFTA_TABLE_NAME);
	if (table && mnl_attr_get_payload_len(table) == sizeof NFT_TABLE &&
	    memcmp(mnl_attr_get_payload(table), NFT_TABLE, sizeof NFT_TABLE) == 0)
		*(bool *)touched = true;
}

enum nft_change nft_read_changes(struct nft *nft) {
	bool touched = false;
	if (!nft->changes)
		return NFT_UNTOUCHED;
	int error = netlink_drain(nft->changes, 65536, read_change, &touched);
	if (touched)
		return NFT_TOUCHED;
	return error ? NFT_LOST_TRACK : NFT_UNTOUCHED;
}
