/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Numbers as people write them, read exactly. Surrounding blanks are ignored. */
#pragma once

#include "base/util.h"

/* "443", "1024.0", "1e6", "1_000", "0xff00". */
bool number_parse(const char *text, uint64_t *out);
/* Also "1MiB", "500 kB", "1.5 GiB". With a unit, a fraction of a byte is dropped. */
bool size_parse(const char *text, uint64_t *out);
/* "90s", "30m", "1.5h", "7d". It needs its unit. */
bool duration_parse(const char *text, uint64_t *ms);
