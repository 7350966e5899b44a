/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Bytes in, facts out. The daemon has egwd-parser call this; `replay` and the tests call it themselves. */
#pragma once

#include "parse/facts.h"

void parse_facts(enum parse_kind kind, struct cursor bytes, union facts *out);

extern const struct parser parser_in_process;
