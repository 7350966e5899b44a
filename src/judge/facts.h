/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Asks the parser, and checks what it says: it reads hostile bytes, so it may have been taken over. */
#pragma once

#include "judge/state.h"
#include "parse/facts.h"

/*
 * False if the parser failed, or gave facts that cannot be. The sender, which is NULL if it is unknown, then
 * gets no more of the parser's time for a while.
 */
bool facts_read(struct state *state, struct sandbox *sender, enum parse_kind kind, struct cursor bytes,
                union facts *out);
