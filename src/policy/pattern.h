/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Host patterns, matched label by label. `*` is any run of characters within a label, and a label `**` is one
 * or more labels. A selector, which picks hosts for a budget, may also use `?` and `[...]`.
 */
#pragma once

#include "base/address.h"

enum pattern_kind {
	PATTERN_NAME,     /* a name or an address, with no wildcard */
	PATTERN_ENDPOINT, /* what an endpoint's `host` may be */
	PATTERN_SELECTOR,
};

/* Writes the form that HOST_SIZE describes. Returns NULL, or for a faulty pattern the remedy. */
const char *pattern_parse(const char *text, enum pattern_kind kind, char out[HOST_SIZE]);
/* Splits "HOST:PORT" or "[ADDRESS]:PORT". Returns likewise. */
const char *pattern_parse_with_port(const char *text, enum pattern_kind kind, char out[HOST_SIZE],
                                    uint16_t *port);

bool pattern_matches(const char *pattern, const char *host);
/* Whether `outer` matches every host that `inner` does. Errs towards no. */
bool pattern_contains(const char *outer, const char *inner);
/* Whether some host matches both. Errs towards yes. */
bool patterns_overlap(const char *a, const char *b);
/* Whether unknown sources are known to be able to get a name that this wildcard matches. */
bool pattern_is_open_to_all(const char *pattern);
