/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "kernel/conntrack.h"

#include <arpa/inet.h>
#include <errno.h>
#include <libnetfilter_conntrack/libnetfilter_conntrack.h>
#include <libnetfilter_conntrack/libnetfilter_conntrack_tcp.h>
#include <linux/filter.h>
#include <string.h>

#define MESSAGE(type) (NFNL_SUBSYS_CTNETLINK << 8 | (type))
#define EVENT_READS_AT_ONCE 8

/* Most events are steps of a handshake. Keeping them in the kernel saves a wake-up for each. */
static void filter_events(struct mnl_socket *events, uint32_t own_port, uint32_t other_port) {
#define FIND(how, type)                                                                                      \
	BPF_STMT(BPF_LDX | BPF_IMM, type), BPF_STMT(BPF_LD | BPF_B | BPF_ABS, SKF_AD_OFF + (how))
	struct sock_filter program[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct nlmsghdr, nlmsg_pid)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, htonl(own_port), 19, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, htonl(other_port), 18, 0),
		BPF_STMT(BPF_LD | BPF_H | BPF_ABS, offsetof(struct nlmsghdr, nlmsg_type)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, htons(MESSAGE(IPCTNL_MSG_CT_DELETE)), 15, 0),
		BPF_STMT(BPF_LD | BPF_IMM, sizeof(struct nlmsghdr) + sizeof(struct nfgenmsg)),
		FIND(SKF_AD_NLATTR, CTA_PROTOINFO),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 12, 0),
		FIND(SKF_AD_NLATTR_NEST, CTA_PROTOINFO_TCP),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 9, 0),
		FIND(SKF_AD_NLATTR_NEST, CTA_PROTOINFO_TCP_STATE),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 6, 0),
		BPF_STMT(BPF_MISC | BPF_TAX, 0),
		BPF_STMT(BPF_LD | BPF_B | BPF_IND, sizeof(struct nlattr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, TCP_CONNTRACK_CLOSE_WAIT, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, TCP_CONNTRACK_TIME_WAIT, 1, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, TCP_CONNTRACK_CLOSE, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
		BPF_STMT(BPF_RET | BPF_K, 0),
	};
	struct sock_fprog filter = { COUNT(program), program };
	setsockopt(mnl_socket_get_fd(events), SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter);
}

int conntrack_open(struct conntrack *conntrack, uint32_t also_own) {
	conntrack->requests = netlink_open(NETLINK_NETFILTER, 0);
	if (conntrack->requests)
		conntrack->listing = netlink_open(NETLINK_NETFILTER, 0);
	if (conntrack->listing)
		conntrack->events = netlink_open(NETLINK_NETFILTER,
		                                 NF_NETLINK_CONNTRACK_UPDATE | NF_NETLINK_CONNTRACK_DESTROY);
	if (!conntrack->events)
		return -errno;
	netlink_reserve(conntrack->events, SO_RCVBUF, 16 * MIB);
	uint32_t own = mnl_socket_get_portid(conntrack->requests);
	filter_events(conntrack->events, own, also_own ?: own);
	struct request request;
	return netlink_ask(conntrack->requests,
	                   netfilter_request(&request, MESSAGE(IPCTNL_MSG_CT_GET_STATS), AF_UNSPEC, 0), NULL,
	                   NULL);
}

void conntrack_close(struct conntrack *conntrack) {
	netlink_close(&conntrack->requests);
	netlink_close(&conntrack->listing);
	netlink_close(&conntrack->events);
}

static struct nlmsghdr *request_about(struct request *request, int type, const struct tuple *tuple) {
	bool v4 = tuple->source.family == AF_INET;
	struct nlmsghdr *message = netfilter_request(request, MESSAGE(type), tuple->source.family, 0);
	struct nf_conntrack *entry = must(nfct_new());
	nfct_set_attr_u8(entry, ATTR_L3PROTO, tuple->source.family);
	nfct_set_attr(entry, v4 ? ATTR_IPV4_SRC : ATTR_IPV6_SRC,
	              (struct in6_addr[]){ address_in6(&tuple->source) });
	nfct_set_attr(entry, v4 ? ATTR_IPV4_DST : ATTR_IPV6_DST,
	              (struct in6_addr[]){ address_in6(&tuple->destination) });
	nfct_set_attr_u8(entry, ATTR_L4PROTO, (uint8_t)tuple->protocol);
	nfct_set_attr_u16(entry, ATTR_PORT_SRC, htons(tuple->source_port));
	nfct_set_attr_u16(entry, ATTR_PORT_DST, htons(tuple->destination_port));
	/* A delete that names no tuple would flush the table. */
	if (nfct_nlmsg_build(message, entry) < 0)
		message->nlmsg_type = NLMSG_NOOP;
	nfct_destroy(entry);
	return message;
}

static struct tuple read_tuple(const struct nf_conntrack *entry, bool reply) {
	static const enum nf_conntrack_attr addresses[2][2][2] = {
		{ { ATTR_IPV4_SRC, ATTR_IPV4_DST }, { ATTR_REPL_IPV4_SRC, ATTR_REPL_IPV4_DST } },
		{ { ATTR_IPV6_SRC, ATTR_IPV6_DST }, { ATTR_REPL_IPV6_SRC, ATTR_REPL_IPV6_DST } },
	};
	uint8_t family = nfct_get_attr_u8(entry, ATTR_L3PROTO);
	const void *source = nfct_get_attr(entry, addresses[family == AF_INET6][reply][0]);
	const void *destination = nfct_get_attr(entry, addresses[family == AF_INET6][reply][1]);
	if (!source || !destination)
		return (struct tuple){ 0 };
	return (struct tuple){
		address_from(family, source),
		address_from(family, destination),
		ntohs(nfct_get_attr_u16(entry, reply ? ATTR_REPL_PORT_SRC : ATTR_PORT_SRC)),
		ntohs(nfct_get_attr_u16(entry, reply ? ATTR_REPL_PORT_DST : ATTR_PORT_DST)),
		nfct_get_attr_u8(entry, ATTR_L4PROTO),
	};
}

static void read_connection(const struct nlmsghdr *message, void *out) {
	struct nf_conntrack *entry = must(nfct_new());
	nfct_nlmsg_parse(message, entry);
	uint8_t state = nfct_get_attr_u8(entry, ATTR_TCP_STATE);
	*(struct connection *)out = (struct connection){
		.tuple = read_tuple(entry, false),
		.reply = read_tuple(entry, true),
		.mark = nfct_get_attr_u32(entry, ATTR_MARK),
		.bytes_out = nfct_get_attr_u64(entry, ATTR_ORIG_COUNTER_BYTES),
		.bytes_in = nfct_get_attr_u64(entry, ATTR_REPL_COUNTER_BYTES),
		.packets_in = nfct_get_attr_u64(entry, ATTR_REPL_COUNTER_PACKETS),
		.packets_out = nfct_get_attr_u64(entry, ATTR_ORIG_COUNTER_PACKETS),
		.counted = nfct_attr_is_set(entry, ATTR_ORIG_COUNTER_BYTES) > 0,
		.closed = state == TCP_CONNTRACK_TIME_WAIT || state == TCP_CONNTRACK_CLOSE,
		.half_closed = state == TCP_CONNTRACK_CLOSE_WAIT,
		.seconds_left = nfct_get_attr_u32(entry, ATTR_TIMEOUT),
		.offloaded = nfct_get_attr_u32(entry, ATTR_STATUS) & IPS_OFFLOAD,
		.gone = message->nlmsg_type == MESSAGE(IPCTNL_MSG_CT_DELETE),
	};
	nfct_destroy(entry);
}

int conntrack_get(struct conntrack *conntrack, const struct tuple *tuple, struct connection *out) {
	struct request request;
	*out = (struct connection){ 0 };
	return netlink_ask(conntrack->requests, request_about(&request, IPCTNL_MSG_CT_GET, tuple),
	                   read_connection, out);
}

struct answers {
	struct connection *connections;
	size_t count;
};

static void read_answer(const struct nlmsghdr *message, void *context) {
	const struct answers *answers = context;
	if (message->nlmsg_seq < answers->count)
		read_connection(message, &answers->connections[message->nlmsg_seq]);
}

void conntrack_get_many(struct conntrack *conntrack, const struct tuple *tuples, size_t count,
                        struct connection *out) {
	enum { REQUEST_SIZE = 128 };
	_Alignas(struct nlmsghdr) char requests[NETLINK_BATCH * REQUEST_SIZE];
	size_t size = 0;
	for (size_t i = 0; i < count; i++) {
		struct request request;
		struct nlmsghdr *message = request_about(&request, IPCTNL_MSG_CT_GET, &tuples[i]);
		message->nlmsg_seq = (uint32_t)i;
		memcpy(requests + size, message, MIN(message->nlmsg_len, REQUEST_SIZE));
		size += MIN(message->nlmsg_len, REQUEST_SIZE);
		out[i] = (struct connection){ 0 };
	}
	if (count && mnl_socket_sendto(conntrack->requests, requests, size) >= 0 &&
	    netlink_read_small(conntrack->requests, read_answer, &(struct answers){ out, count }) !=
	            (int)count)
		netlink_drain(conntrack->requests, SIZE_MAX, NULL, NULL);
}

const struct nlmsghdr *conntrack_marking(struct request *request, const struct tuple *tuple, uint32_t value,
                                         uint32_t mask) {
	struct nlmsghdr *message = request_about(request, IPCTNL_MSG_CT_NEW, tuple);
	mnl_attr_put_u32(message, CTA_MARK, htonl(value & mask));
	mnl_attr_put_u32(message, CTA_MARK_MASK, htonl(mask));
	return message;
}

int conntrack_request(struct conntrack *conntrack, const struct nlmsghdr *request) {
	return netlink_ask(conntrack->requests, request, NULL, NULL);
}

int conntrack_loosen(struct conntrack *conntrack, const struct tuple *tuple) {
	const uint8_t flag_and_mask[] = { IP_CT_TCP_FLAG_BE_LIBERAL, IP_CT_TCP_FLAG_BE_LIBERAL };
	struct request request;
	struct nlmsghdr *message = request_about(&request, IPCTNL_MSG_CT_NEW, tuple);
	struct nlattr *info = mnl_attr_nest_start(message, CTA_PROTOINFO);
	struct nlattr *tcp = mnl_attr_nest_start(message, CTA_PROTOINFO_TCP);
	mnl_attr_put(message, CTA_PROTOINFO_TCP_FLAGS_ORIGINAL, sizeof flag_and_mask, flag_and_mask);
	mnl_attr_put(message, CTA_PROTOINFO_TCP_FLAGS_REPLY, sizeof flag_and_mask, flag_and_mask);
	mnl_attr_nest_end(message, tcp);
	mnl_attr_nest_end(message, info);
	return conntrack_request(conntrack, message);
}

int conntrack_keep(struct conntrack *conntrack, const struct tuple *tuple, uint32_t seconds) {
	struct request request;
	struct nlmsghdr *message = request_about(&request, IPCTNL_MSG_CT_NEW, tuple);
	mnl_attr_put_u32(message, CTA_TIMEOUT, htonl(seconds));
	return conntrack_request(conntrack, message);
}

const struct nlmsghdr *conntrack_deletion(struct request *request, const struct tuple *tuple) {
	return request_about(request, IPCTNL_MSG_CT_DELETE, tuple);
}

int conntrack_delete(struct conntrack *conntrack, const struct tuple *tuple) {
	struct request request;
	return conntrack_request(conntrack, conntrack_deletion(&request, tuple));
}

struct relay {
	connection_reader *read;
	void *context;
};

static void relay_tcp(const struct nlmsghdr *message, void *context) {
	struct relay *relay = context;
	struct connection connection;
	read_connection(message, &connection);
	if (connection.tuple.protocol == IPPROTO_TCP || connection.offloaded)
		relay->read(&connection, relay->context);
}

int conntrack_list(struct conntrack *conntrack) {
	struct request request;
	const struct nlmsghdr *message =
		netfilter_request(&request, MESSAGE(IPCTNL_MSG_CT_GET), AF_UNSPEC, NLM_F_DUMP);
	return mnl_socket_sendto(conntrack->listing, message, message->nlmsg_len) < 0 ? -errno : 0;
}

/* The kernel writes the next page as one is read, so the socket is empty only at the end. */
bool conntrack_read_list(struct conntrack *conntrack, size_t pages, connection_reader *read, void *context) {
	netlink_drain(conntrack->listing, pages, relay_tcp, &(struct relay){ read, context });
	return !netlink_is_empty(conntrack->listing);
}

void conntrack_dump(struct conntrack *conntrack, connection_reader *read, void *context) {
	if (conntrack_list(conntrack) == 0)
		conntrack_read_list(conntrack, SIZE_MAX, read, context);
}

bool conntrack_read_events(struct conntrack *conntrack, connection_reader *read, void *context) {
	for (size_t reads = 0; reads < EVENT_READS_AT_ONCE; reads++) {
		int count =
			netlink_read_small(conntrack->events, relay_tcp, &(struct relay){ read, context });
		conntrack->overflows += count == -ENOBUFS;
		if (count != NETLINK_BATCH && count != -ENOBUFS)
			return false;
	}
	return true;
}

static uint64_t statistic(const struct nlmsghdr *message, uint16_t type) {
	const struct nlattr *attribute = netlink_attribute(message, sizeof(struct nfgenmsg), type);
	return attribute ? ntohl(mnl_attr_get_u32(attribute)) : 0;
}

static void read_usage(const struct nlmsghdr *message, void *context) {
	struct conntrack_usage *usage = context;
	if (message->nlmsg_type == MESSAGE(IPCTNL_MSG_CT_GET_STATS_CPU)) {
		usage->drops += statistic(message, CTA_STATS_DROP) + statistic(message, CTA_STATS_EARLY_DROP);
		return;
	}
	usage->count = statistic(message, CTA_STATS_GLOBAL_ENTRIES);
	usage->max = statistic(message, CTA_STATS_GLOBAL_MAX_ENTRIES);
}

struct conntrack_usage conntrack_usage(struct conntrack *conntrack) {
	struct conntrack_usage usage = { 0 };
	struct request request;
	netlink_ask(conntrack->requests,
	            netfilter_request(&request, MESSAGE(IPCTNL_MSG_CT_GET_STATS), AF_UNSPEC, 0), read_usage,
	            &usage);
	netlink_ask(conntrack->requests,
	            netfilter_request(&request, MESSAGE(IPCTNL_MSG_CT_GET_STATS_CPU), AF_UNSPEC, NLM_F_DUMP),
	            read_usage, &usage);
	return usage;
}
