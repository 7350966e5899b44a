/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The kernel's table of connections. Functions return 0 or -errno, and -ENOENT for an entry that is gone. */
#pragma once

#include "base/address.h"
#include "kernel/netlink.h"

struct connection {
	struct tuple tuple; /* as its first packet arrived */
	struct tuple reply; /* as its replies arrive, so after any NAT */
	uint32_t mark;
	uint64_t bytes_out, bytes_in, packets_out, packets_in;
	bool counted; /* events other than the last carry no counters */
	bool closed, gone;
	bool half_closed;      /* one side has sent its FIN, and the other may go on */
	uint32_t seconds_left; /* until conntrack forgets it, unless a packet comes */
	bool offloaded;        /* a flowtable forwards it, past every rule */
};

struct conntrack {
	struct mnl_socket *requests, *listing, *events;
	uint64_t overflows;
};

struct conntrack_usage {
	uint64_t count, max, drops;
};

typedef void connection_reader(const struct connection *connection, void *context);

/* `also_own` is 0, or the port of another socket whose requests need no event. */
int conntrack_open(struct conntrack *conntrack, uint32_t also_own);
void conntrack_close(struct conntrack *conntrack);
int conntrack_get(struct conntrack *conntrack, const struct tuple *tuple, struct connection *out);
/* The same for up to NETLINK_BATCH. Where it has no answer, for whatever reason, the connection is all zero.
 */
void conntrack_get_many(struct conntrack *conntrack, const struct tuple *tuples, size_t count,
                        struct connection *out);
/* Has it take the connection's segments as valid whatever their sequence numbers. */
int conntrack_loosen(struct conntrack *conntrack, const struct tuple *tuple);
/* The next packet puts the usual timeout back. */
int conntrack_keep(struct conntrack *conntrack, const struct tuple *tuple, uint32_t seconds);
int conntrack_delete(struct conntrack *conntrack, const struct tuple *tuple);
int conntrack_request(struct conntrack *conntrack, const struct nlmsghdr *request);
/* Requests for that, or for any netfilter socket. */
const struct nlmsghdr *conntrack_marking(struct request *request, const struct tuple *tuple, uint32_t value,
                                         uint32_t mask);
const struct nlmsghdr *conntrack_deletion(struct request *request, const struct tuple *tuple);
/* Starts a list of the TCP and the offloaded connections. The last must have been read to its end. */
int conntrack_list(struct conntrack *conntrack);
/* Reads on for at most `pages` of about a hundred, and returns whether any are left. They may be stale. */
bool conntrack_read_list(struct conntrack *conntrack, size_t pages, connection_reader *read, void *context);
/* Both of those, to the end. */
void conntrack_dump(struct conntrack *conntrack, connection_reader *read, void *context);
/* TCP connections that have closed, half-closed or gone, other than by conntrack_delete(). */
/* Reads some. Returns whether more are waiting. */
bool conntrack_read_events(struct conntrack *conntrack, connection_reader *read, void *context);
struct conntrack_usage conntrack_usage(struct conntrack *conntrack);
