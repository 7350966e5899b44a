/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "kernel/copies.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>
#include <stdlib.h>

#define MESSAGE(type) (NFNL_SUBSYS_ULOG << 8 | (type))
#define HEADERS_SIZE 128
#define SOCKET_SIZE (32 * MIB) /* seconds' worth of what the rules copy at most */
#define COPIES_AT_ONCE (1 << 17)

int copies_open(struct mnl_socket **socket, uint16_t group) {
	const struct nfulnl_msg_config_cmd bind = { NFULNL_CFG_CMD_BIND };
	const struct nfulnl_msg_config_mode mode = { htonl(HEADERS_SIZE), .copy_mode = NFULNL_COPY_PACKET };
	struct request request;
	*socket = netlink_open(NETLINK_NETFILTER, 0);
	if (!*socket)
		return -errno;
	netlink_reserve(*socket, SO_RCVBUF, SOCKET_SIZE);
	struct nlmsghdr *message = netfilter_request(&request, MESSAGE(NFULNL_MSG_CONFIG), AF_UNSPEC, 0);
	((struct nfgenmsg *)mnl_nlmsg_get_payload(message))->res_id = htons(group);
	mnl_attr_put(message, NFULA_CFG_CMD, sizeof bind, &bind);
	mnl_attr_put(message, NFULA_CFG_MODE, sizeof mode, &mode);
	/* The kernel would gather them for up to a second. */
	mnl_attr_put_u32(message, NFULA_CFG_QTHRESH, htonl(1));
	return netlink_ask(*socket, message, NULL, NULL);
}

struct relay {
	copy_reader *read;
	void *context;
};

static void relay_payload(const struct nlmsghdr *message, void *context) {
	const struct relay *relay = context;
	const struct nlattr *payload = netlink_attribute(message, sizeof(struct nfgenmsg), NFULA_PAYLOAD);
	if (message->nlmsg_type == MESSAGE(NFULNL_MSG_PACKET) && payload)
		relay->read(
			(struct cursor){ mnl_attr_get_payload(payload), mnl_attr_get_payload_len(payload) },
			relay->context);
}

void copies_read(struct mnl_socket *socket, copy_reader *read, void *context) {
	int count = NETLINK_BATCH;
	for (size_t left = COPIES_AT_ONCE; left && (count == NETLINK_BATCH || count == -ENOBUFS);
	     left -= NETLINK_BATCH)
		count = netlink_read_small(socket, relay_payload, &(struct relay){ read, context });
}

/* The kernel lists a group for as long as some program has it open. */
bool copies_are_taken(uint16_t group) {
	FILE *table = fopen("/proc/self/net/netfilter/nfnetlink_log", "re");
	bool found = false;
	char line[256];
	if (!table)
		return false;
	while (!found && fgets(line, sizeof line, table))
		found = strtoul(line, NULL, 10) == group;
	fclose(table);
	return found;
}
