/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The cursor's counterpart: the one checked way to write a packet. */
#pragma once

#include "base/cursor.h"

struct pen {
	uint8_t *start;
	size_t size, used;
	bool overflowed; /* something did not fit, and was left out */
};

static inline void pen_bytes(struct pen *pen, struct cursor bytes) {
	if (bytes.left > pen->size - pen->used) {
		pen->overflowed = true;
	} else if (bytes.left) {
		memcpy(pen->start + pen->used, bytes.at, bytes.left);
		pen->used += bytes.left;
	}
}

static inline void pen_u8(struct pen *pen, uint8_t value) {
	pen_bytes(pen, (struct cursor){ &value, 1 });
}

static inline void pen_u16(struct pen *pen, uint16_t value) {
	pen_u8(pen, (uint8_t)(value >> 8));
	pen_u8(pen, (uint8_t)value);
}

static inline void pen_u32(struct pen *pen, uint32_t value) {
	pen_u16(pen, (uint16_t)(value >> 16));
	pen_u16(pen, (uint16_t)value);
}

static inline struct cursor pen_written(const struct pen *pen) {
	return (struct cursor){ pen->start, pen->used };
}
