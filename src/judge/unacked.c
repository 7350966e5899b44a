/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/unacked.h"

#include <stdlib.h>

struct span {
	struct span *next;
	uint32_t seq, size;
	uint32_t kept; /* all of its bytes, or none */
	uint8_t bytes[];
};

void unacked_add(struct unacked *list, uint32_t seq, struct cursor bytes) {
	uint32_t size = (uint32_t)bytes.left, kept = bytes.at ? size : 0;
	struct span *span = must_alloc(sizeof *span + kept);
	*span = (struct span){ .seq = seq, .size = size, .kept = kept };
	if (bytes.at)
		memcpy(span->bytes, bytes.at, kept);
	*(list->first ? &list->last->next : &list->first) = span;
	list->last = span;
	list->count++;
	list->memory += sizeof *span + kept;
}

static void drop_first(struct unacked *list) {
	struct span *span = list->first;
	list->first = span->next;
	list->count--;
	list->memory -= sizeof *span + span->kept;
	free(span);
}

void unacked_acknowledge(struct unacked *list, uint32_t ack) {
	while (list->first && !seq_before(ack, list->first->seq + list->first->size))
		drop_first(list);
}

void unacked_clear(struct unacked *list) {
	while (list->first)
		drop_first(list);
}

uint32_t unacked_end(const struct unacked *list, uint32_t otherwise) {
	return list->first ? list->last->seq + list->last->size : otherwise;
}

enum repeat unacked_compare(const struct unacked *list, const struct packet *packet) {
	uint32_t end = packet->seq + packet->payload_length;
	for (const struct span *span = list->first; span && seq_before(span->seq, end); span = span->next) {
		uint32_t from = seq_before(span->seq, packet->seq) ? packet->seq : span->seq;
		uint32_t to = seq_before(end, span->seq + span->size) ? end : span->seq + span->size;
		struct cursor rest = packet->payload, repeated;
		if (!seq_before(from, to))
			continue;
		if (!span->kept)
			return REPEAT_FORGOTTEN;
		if (!cursor_skip(&rest, from - packet->seq) || !cursor_take(&rest, to - from, &repeated))
			return REPEAT_UNCOPIED;
		if (memcmp(repeated.at, span->bytes + (from - span->seq), repeated.left) != 0)
			return REPEAT_DIFFERS;
	}
	return REPEAT_SAME;
}
