/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Netlink requests. The kernel answers inside the call that sends, so nothing here ever waits. */
#pragma once

#include "base/util.h"

#include <libmnl/libmnl.h>

/* Room for any one request. */
struct request {
	_Alignas(struct nlmsghdr) char bytes[2048];
};

typedef void netlink_reader(const struct nlmsghdr *message, void *context);

/* NULL with errno set on failure. `groups` is a mask, as bind(2) takes it. */
struct mnl_socket *netlink_open(int bus, unsigned groups);
void netlink_close(struct mnl_socket **socket);
/* Beyond the system's limit where privilege allows it, otherwise up to that limit. */
void netlink_reserve(struct mnl_socket *socket, int option, size_t bytes);

struct nlmsghdr *netfilter_request(struct request *request, uint16_t type, uint8_t family, uint16_t flags);

/* Returns 0 or -errno; -EINTR if a dump was disturbed. `read` may be NULL, and must not use the socket. */
int netlink_ask(struct mnl_socket *socket, const struct nlmsghdr *request, netlink_reader *read,
                void *context);
/* Reads at most `most` waiting datagrams. Returns the first error among them, -ENOBUFS if some were lost. */
int netlink_drain(struct mnl_socket *socket, size_t most, netlink_reader *read, void *context);
#define NETLINK_BATCH 32
/* Reads up to that many waiting datagrams in one call, each into a slot. Returns how many, or -errno. */
int netlink_receive(struct mnl_socket *socket, void *slots, size_t slot_size,
                    int lengths[static NETLINK_BATCH]);
/* The same for datagrams no larger than a request. It passes over errors in them. */
int netlink_read_small(struct mnl_socket *socket, netlink_reader *read, void *context);
bool netlink_is_empty(const struct mnl_socket *socket);

/* The first attribute of that type after a header of `header_size` bytes, or NULL. */
const struct nlattr *netlink_attribute(const struct nlmsghdr *message, size_t header_size, uint16_t type);
