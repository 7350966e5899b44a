/* SPDX-License-Identifier: GPL-2.0-or-later */
#pragma once

#include "parse/facts.h"

/* Reads the part of that kind at the start of the bytes. */
void http_part_read(enum parse_kind kind, struct cursor bytes, struct http_part *out);
