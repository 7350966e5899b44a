/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Bytes that wait their turn. An empty buffer holds no memory. Its user keeps it under a cap. */
#pragma once

#include "base/cursor.h"

#include <stdlib.h>

struct buffer {
	uint8_t *bytes;
	size_t size;
};

static inline struct cursor buffer_bytes(const struct buffer *buffer) {
	return (struct cursor){ buffer->bytes, buffer->size };
}

static inline void buffer_add(struct buffer *buffer, struct cursor more) {
	if (!more.left)
		return;
	buffer->bytes = must(realloc(buffer->bytes, buffer->size + more.left));
	memcpy(buffer->bytes + buffer->size, more.at, more.left);
	buffer->size += more.left;
}

static inline void buffer_clear(struct buffer *buffer) {
	free(buffer->bytes);
	*buffer = (struct buffer){ 0 };
}

/* Removes the first `count` bytes. */
static inline void buffer_drop(struct buffer *buffer, size_t count) {
	if (count >= buffer->size) {
		buffer_clear(buffer);
		return;
	}
	buffer->size -= count;
	memmove(buffer->bytes, buffer->bytes + count, buffer->size);
}
