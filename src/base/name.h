/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Host names as clients write them. No locale has a say. */
#pragma once

#include "base/address.h"
#include "base/cursor.h"

#include <string.h>

#define LABEL_MAX 63

static inline uint8_t ascii_lower(uint8_t byte) {
	return byte >= 'A' && byte <= 'Z' ? (uint8_t)(byte - 'A' + 'a') : byte;
}

static inline bool ascii_is_digit(uint8_t byte) {
	return byte >= '0' && byte <= '9';
}

static inline bool ascii_is_alphanumeric(uint8_t byte) {
	return ascii_is_digit(byte) || (ascii_lower(byte) >= 'a' && ascii_lower(byte) <= 'z');
}

static inline bool is_label_byte(uint8_t byte) {
	return ascii_is_alphanumeric(byte) || byte == '-' || byte == '_';
}

/* Whether it is `start`, alone or completed by a search domain. */
static inline bool name_completes(const char *name, const char *start) {
	size_t length = strlen(start);
	return strncmp(name, start, length) == 0 && (!name[length] || name[length] == '.');
}

/* Both give a host as HOST_SIZE describes it, and leave `host` alone on failure. */

/* A name or a bare address. */
bool name_read(struct cursor text, char host[static HOST_SIZE]);
/* The same with an optional port, and so with brackets around an IPv6 address. */
bool name_read_authority(struct cursor text, char host[static HOST_SIZE]);

/* The names by which a policy allows ports on the loopback of whoever runs `egwd exec`. */
#define OPENSHELLS_HOST "host.openshell.internal"
static inline bool name_is_loopback(const char *name) {
	return strcmp(name, "localhost") == 0 || strcmp(name, OPENSHELLS_HOST) == 0;
}
