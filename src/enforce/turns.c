/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/turns.h"

#include <string.h>

#define SHARES 4
#define DEBT_MAX_NS (400 * TURN_NS) /* a pause of the whole daemon is nobody's fault */

struct sender {
	UT_hash_handle hh;
	const void *owner;
	STAILQ_HEAD(, kept_packet) packets;
	size_t count, bytes;
	int64_t credit_ns;
};

static bool has_room(const struct turns *turns, const struct sender *sender, size_t bytes) {
	if (sender->count < TURN_FLOOR_PACKETS && sender->bytes + bytes <= TURN_FLOOR_BYTES)
		return true;
	return sender->count < TURN_PACKETS && sender->bytes + bytes <= TURN_BYTES &&
	       turns->count < (size_t)SHARES * TURN_PACKETS && turns->bytes + bytes <= SHARES * TURN_BYTES;
}

bool turns_add(struct turns *turns, const void *owner, const struct queued *queued) {
	struct sender *sender;
	HASH_FIND_PTR(turns->senders, &owner, sender);
	if (sender && !has_room(turns, sender, queued->copied))
		return false;
	if (!sender) {
		sender = must_alloc(sizeof *sender);
		sender->owner = owner;
		STAILQ_INIT(&sender->packets);
		HASH_ADD_PTR(turns->senders, owner, sender);
	}
	struct kept_packet *packet = must(malloc(sizeof *packet + queued->copied));
	*packet = (struct kept_packet){ .queued = *queued };
	packet->queued.bytes = packet->bytes;
	if (queued->copied)
		memcpy(packet->bytes, queued->bytes, queued->copied);
	STAILQ_INSERT_TAIL(&sender->packets, packet, link);
	sender->count++;
	turns->count++;
	sender->bytes += queued->copied;
	turns->bytes += queued->copied;
	return true;
}

static void send_to_back(struct turns *turns, struct sender *sender) {
	if (!sender->hh.next)
		return;
	HASH_DEL(turns->senders, sender);
	HASH_ADD_PTR(turns->senders, owner, sender);
}

uint64_t turns_begin(struct turns *turns) {
	while (turns->senders && (turns->senders->credit_ns += TURN_NS) <= 0)
		send_to_back(turns, turns->senders);
	return turns->senders ? (uint64_t)turns->senders->credit_ns : 0;
}

const void *turns_owner(const struct turns *turns) {
	return turns->senders->owner;
}

void kept_packet_free(struct kept_packet *packet) {
	if (packet)
		free(packet->facts);
	free(packet);
}

struct kept_packet *turns_take(struct turns *turns) {
	struct sender *sender = turns->senders;
	struct kept_packet *packet = STAILQ_FIRST(&sender->packets);
	if (!packet)
		return NULL;
	STAILQ_REMOVE_HEAD(&sender->packets, link);
	sender->count--;
	turns->count--;
	sender->bytes -= packet->queued.copied;
	turns->bytes -= packet->queued.copied;
	return packet;
}

void turns_end(struct turns *turns, uint64_t took_ns) {
	struct sender *sender = turns->senders;
	sender->credit_ns = MIN(sender->credit_ns - (int64_t)MIN(took_ns, (uint64_t)DEBT_MAX_NS), 0);
	if (sender->count) {
		send_to_back(turns, sender);
		return;
	}
	HASH_DEL(turns->senders, sender);
	free(sender);
}

void turns_clear(struct turns *turns) {
	while (turns->senders) {
		kept_packet_free(turns_take(turns));
		turns_end(turns, 0);
	}
}
