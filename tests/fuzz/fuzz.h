/* SPDX-License-Identifier: GPL-2.0-or-later */
#pragma once

#include "base/cursor.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void require_that(bool holds, const char *what) {
	if (holds)
		return;
	fprintf(stderr, "does not hold: %s\n", what);
	abort();
}
#define REQUIRE(condition) require_that(condition, #condition)

static inline bool is_made_of(const char *text, const char *bytes) {
	return text[strspn(text, bytes)] == '\0';
}
#define NAME_BYTES "abcdefghijklmnopqrstuvwxyz0123456789-_."
