/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The cursor's counterpart: the one checked way to write a packet. */
#pragma once

#include "base/cursor.h"

struct writer {
	uint8_t *start;
	size_t size, used;
	bool overflowed; /* something did not fit, and was left out */
};

static inline void writer_bytes(struct writer *writer, struct cursor bytes) {
	if (bytes.left > writer->size - writer->used) {
		writer->overflowed = true;
	} else if (bytes.left) {
		memcpy(writer->start + writer->used, bytes.at, bytes.left);
		writer->used += bytes.left;
	}
}

static inline void writer_u8(struct writer *writer, uint8_t value) {
	writer_bytes(writer, (struct cursor){ &value, 1 });
}

static inline void writer_u16(struct writer *writer, uint16_t value) {
	writer_u8(writer, (uint8_t)(value >> 8));
	writer_u8(writer, (uint8_t)value);
}

static inline void writer_u32(struct writer *writer, uint32_t value) {
	writer_u16(writer, (uint16_t)(value >> 16));
	writer_u16(writer, (uint16_t)value);
}

static inline struct cursor writer_written(const struct writer *writer) {
	return (struct cursor){ writer->start, writer->used };
}
