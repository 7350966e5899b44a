/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * One end of a TCP connection whose bytes egwd passes on by itself, so that it can add some and leave some
 * out. It has no timer and no congestion control. Instead the caller acknowledges a peer's bytes only once
 * the other peer has taken them, so after a loss the first peer sends again, and then so does the relay.
 */
#pragma once

#include "base/buffer.h"
#include "wire/packet.h"

#define RELAY_SEGMENT_SIZE 1200 /* with its headers, fits any IPv6 link */

struct relay_end {
	uint32_t received, acknowledged; /* the peer's sequence numbers */
	bool finished;                   /* its FIN has been received */
	bool ack_due;

	struct buffer out; /* for the peer, and not yet acknowledged */
	uint32_t first;    /* the sequence number of the first of those bytes */
	uint32_t sent;     /* how many have been sent; a FIN counts as one more */
	enum { RELAY_OPEN, RELAY_CLOSING, RELAY_CLOSED } state;
};

/*
 * Takes in a segment from the peer, and gives up to `room` of the bytes that come next in its stream.
 * `repeated` is set if it had nothing new, which means that something was lost.
 */
struct cursor relay_receive(struct relay_end *end, const struct packet *segment, size_t room, bool *repeated);
void relay_acknowledge(struct relay_end *end);
/* Has a FIN follow the bytes in `out`. */
void relay_close(struct relay_end *end);

/* Whether the peer has acknowledged everything. */
bool relay_is_drained(const struct relay_end *end);
bool relay_has_news(const struct relay_end *end);
/* Fills in the numbers, flags and payload of the next segment, which may be a bare ACK. */
void relay_next(const struct relay_end *end, struct packet *segment);
void relay_sent(struct relay_end *end, const struct packet *segment);
/* Turns a bare ACK into one that the peer must answer at once: it repeats a byte that the peer has. */
void relay_keepalive(struct relay_end *end, struct packet *segment);
