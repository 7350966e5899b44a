/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "kernel/netlink.h"

#include <errno.h>
#include <limits.h>
#include <linux/netfilter/nfnetlink.h>
#include <poll.h>
#include <string.h>

struct mnl_socket *netlink_open(int bus, unsigned groups) {
	struct mnl_socket *socket = mnl_socket_open2(bus, SOCK_CLOEXEC | SOCK_NONBLOCK);
	int on = 1;
	if (!socket)
		return NULL;
	mnl_socket_setsockopt(socket, NETLINK_CAP_ACK, &on, sizeof on);
	if (mnl_socket_bind(socket, groups, MNL_SOCKET_AUTOPID) < 0) {
		int error = errno;
		netlink_close(&socket);
		errno = error;
	}
	return socket;
}

void netlink_close(struct mnl_socket **socket) {
	if (*socket)
		mnl_socket_close(*socket);
	*socket = NULL;
}

void netlink_reserve(struct mnl_socket *socket, int option, size_t bytes) {
	int fd = mnl_socket_get_fd(socket), size = (int)MIN(bytes, INT_MAX / 2);
	/* Only the first works in a user namespace, and only the second goes beyond the system's limit. */
	setsockopt(fd, SOL_SOCKET, option, &size, sizeof size);
	setsockopt(fd, SOL_SOCKET, option == SO_RCVBUF ? SO_RCVBUFFORCE : SO_SNDBUFFORCE, &size, sizeof size);
}

struct nlmsghdr *netfilter_request(struct request *request, uint16_t type, uint8_t family, uint16_t flags) {
	memset(request, 0, sizeof *request); /* libmnl leaves padding as it finds it */
	struct nlmsghdr *message = mnl_nlmsg_put_header(request->bytes);
	struct nfgenmsg *header = mnl_nlmsg_put_extra_header(message, sizeof *header);
	message->nlmsg_type = type;
	message->nlmsg_flags = NLM_F_REQUEST | flags;
	header->nfgen_family = family;
	return message;
}

static int message_error(const struct nlmsghdr *message) {
	int error = 0;
	if ((message->nlmsg_type == NLMSG_ERROR || message->nlmsg_type == NLMSG_DONE) &&
	    mnl_nlmsg_get_payload_len(message) >= sizeof error)
		memcpy(&error, mnl_nlmsg_get_payload(message), sizeof error);
	return !error && message->nlmsg_flags & NLM_F_DUMP_INTR ? -EINTR : error;
}

/* Returns the first error among its messages. */
static int read_datagram(const void *bytes, int size, netlink_reader *read, void *context) {
	int result = 0;
	for (const struct nlmsghdr *message = bytes; mnl_nlmsg_ok(message, size);
	     message = mnl_nlmsg_next(message, &size)) {
		result = result ?: message_error(message);
		if (read && message->nlmsg_type >= NLMSG_MIN_TYPE)
			read(message, context);
	}
	return result;
}

int netlink_drain(struct mnl_socket *socket, size_t most, netlink_reader *read, void *context) {
	_Alignas(struct nlmsghdr) char buffer[32768]; /* the most that the kernel puts in one datagram */
	int result = 0;
	while (most--) {
		int size = (int)recv(mnl_socket_get_fd(socket), buffer, sizeof buffer, MSG_DONTWAIT);
		if (size < 0 && errno != ENOBUFS)
			return errno == EAGAIN ? result : -errno;
		int error = read_datagram(buffer, size, read, context);
		result = size < 0 ? -ENOBUFS : result ?: error;
	}
	return result;
}

int netlink_receive(struct mnl_socket *socket, void *slots, size_t slot_size,
                    int lengths[static NETLINK_BATCH]) {
	struct iovec vectors[NETLINK_BATCH];
	struct mmsghdr datagrams[NETLINK_BATCH];
	for (size_t i = 0; i < NETLINK_BATCH; i++) {
		vectors[i] = (struct iovec){ (char *)slots + i * slot_size, slot_size };
		datagrams[i] = (struct mmsghdr){ .msg_hdr = { .msg_iov = &vectors[i], .msg_iovlen = 1 } };
	}
	int received = recvmmsg(mnl_socket_get_fd(socket), datagrams, NETLINK_BATCH, MSG_DONTWAIT, NULL);
	if (received < 0)
		return errno == EAGAIN ? 0 : -errno;
	for (int i = 0; i < received; i++)
		lengths[i] = (int)datagrams[i].msg_len;
	return received;
}

int netlink_read_small(struct mnl_socket *socket, netlink_reader *read, void *context) {
	struct request buffers[NETLINK_BATCH];
	int lengths[NETLINK_BATCH];
	int count = netlink_receive(socket, buffers, sizeof *buffers, lengths);
	for (int i = 0; i < count; i++)
		read_datagram(&buffers[i], lengths[i], read, context);
	return count;
}

bool netlink_is_empty(const struct mnl_socket *socket) {
	return poll(&(struct pollfd){ .fd = mnl_socket_get_fd(socket), .events = POLLIN }, 1, 0) == 0;
}

int netlink_ask(struct mnl_socket *socket, const struct nlmsghdr *request, netlink_reader *read,
                void *context) {
	if (mnl_socket_sendto(socket, request, request->nlmsg_len) < 0)
		return -errno;
	bool dump = (request->nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP;
	return netlink_drain(socket, dump ? SIZE_MAX : 1, read, context);
}

const struct nlattr *netlink_attribute(const struct nlmsghdr *message, size_t header_size, uint16_t type) {
	const struct nlattr *attribute;
	mnl_attr_for_each(attribute, message, header_size)
		if (mnl_attr_get_type(attribute) == type)
			return attribute;
	return NULL;
}
