/* SPDX-License-Identifier: GPL-2.0-or-later */
/* An IP packet as facts. */
#pragma once

#include "base/address.h"
#include "base/cursor.h"

#include <netinet/tcp.h>

#define DNS_PORT 53

/* The first well-formed one of each. */
struct tcp_options {
	bool has_mss, has_window_scale, sack_permitted, has_timestamp;
	uint8_t window_scale;
	uint16_t mss;
	uint32_t timestamp, timestamp_echo;
};

struct packet {
	struct tuple tuple;
	struct cursor bytes;     /* from the IP header on, as far as it was copied */
	struct cursor payload;   /* after the TCP or UDP header, as far as it was copied */
	uint32_t length;         /* on the wire, headers included */
	uint32_t payload_length; /* on the wire */
	uint32_t seq, ack;
	uint8_t flags; /* TH_SYN and the like */
	/*
	 * A SYN has an option other than one well-formed MSS, window scale, SACK-permitted and timestamp, or
	 * a flag beyond those eight. Accurate ECN is asked for by such a flag, and then sends options.
	 */
	bool odd_options;
	struct tcp_options options;
	uint16_t window;
	uint8_t hop_limit, traffic_class; /* or TTL and TOS */
	uint32_t flow_label;
};

/*
 * `length` is the size of the whole packet, of which `bytes` may be only the start. The packet points into
 * `bytes`. An IP length of 0 stands for `length`, as offload writes it in aggregates above 64 KiB.
 *
 * Fails on a fragment, IPv4 options, an IPv6 extension header, a header that is cut short, and lengths that
 * disagree. The tuple's addresses are set whenever the IP header held them, and are zero otherwise.
 * A protocol other than TCP and UDP is all payload. Checksums are not read: conntrack has verified them.
 */
bool packet_parse(struct cursor bytes, size_t length, struct packet *out);
/* The TCP connection that a segment is of, or that an ICMP error is about, as seen from the packet's side. */
bool packet_connection(const struct packet *packet, struct tuple *out);

static inline bool seq_before(uint32_t a, uint32_t b) {
	return (int32_t)(a - b) < 0;
}

static inline bool packet_is_clean_syn(const struct packet *packet) {
	return (packet->flags & (TH_SYN | TH_ACK | TH_RST | TH_FIN)) == TH_SYN;
}
