/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Shares the daemon's time among sandboxes, by deficit round robin. The kernel has one queue for all of them,
 * so packets are taken from it at once, and wait here in a line for each sender. It does no I/O.
 */
#pragma once

#include "base/hash.h"
#include "kernel/queue.h"

#include <sys/queue.h>

#define TURN_NS 250000
/* For one sender. All together may have four times as much, and each may always have its floor. */
#define TURN_PACKETS 8192
#define TURN_BYTES (4 * MIB)
#define TURN_FLOOR_PACKETS 64
#define TURN_FLOOR_BYTES (64 * KIB)

struct kept_packet {
	STAILQ_ENTRY(kept_packet) link;
	struct queued queued;
	bool looked_at; /* these two: see read_ahead.h */
	struct first_payload_facts *facts;
	uint8_t bytes[];
};

struct turns {
	struct sender *senders; /* the first has its turn */
	size_t count, bytes;
};

/* Copies the packet. False if there is no room for it. `owner` only tells senders apart. */
bool turns_add(struct turns *turns, const void *owner, const struct queued *queued);
/* Gives the next sender its turn, and returns how long it may take. 0 if nothing waits. */
uint64_t turns_begin(struct turns *turns);
const void *turns_owner(const struct turns *turns);
/* That sender's oldest packet, which the caller frees, or NULL. */
struct kept_packet *turns_take(struct turns *turns);
void kept_packet_free(struct kept_packet *packet);
/* What it took beyond its time is taken from its next turns. */
void turns_end(struct turns *turns, uint64_t took_ns);
void turns_clear(struct turns *turns);
