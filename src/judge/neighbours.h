/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Docker answers a lookup of another container inside the asker's own namespace, where egwd never sees it. So
 * the address of a neighbouring container goes by the names that the engine has for it, and by no others.
 */
#pragma once

#include "judge/bindings.h"

/* Returns false, and visits nothing, unless both are containers on one bridge. */
bool neighbour_visit(const struct state *state, const struct sandbox *sandbox, const struct address *address,
                     name_visitor *visit, void *context);
/* The same, but says in `named` whether the neighbour goes by that name. */
bool neighbour_match(const struct state *state, const struct sandbox *sandbox, const struct address *address,
                     const char *name, bool *named);
