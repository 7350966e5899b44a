/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The parts of a stream that have been judged, and that the receiver has yet to acknowledge. */
#pragma once

#include "wire/packet.h"

struct unacked {
	struct span *first, *last;
	size_t count, memory;
};

/* In the stream's order. With `bytes.at` NULL, it stands for bytes that were judged before a restart. */
void unacked_add(struct unacked *list, uint32_t seq, struct cursor bytes);
void unacked_acknowledge(struct unacked *list, uint32_t ack);
void unacked_clear(struct unacked *list);
/* The sequence number after the last part, or `otherwise` if there is none. */
uint32_t unacked_end(const struct unacked *list, uint32_t otherwise);

enum repeat {
	REPEAT_SAME, /* or it overlaps no part */
	REPEAT_DIFFERS,
	REPEAT_UNCOPIED,  /* it overlaps one beyond what was copied of the packet */
	REPEAT_FORGOTTEN, /* it overlaps one from before a restart */
};

enum repeat unacked_compare(const struct unacked *list, const struct packet *packet);
