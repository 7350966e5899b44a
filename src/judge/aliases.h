/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What people call a sandbox whose name is an id. Several may have the same alias. */
#pragma once

#include "judge/state.h"

/* "" if it has none. */
const char *sandbox_alias(const struct sandbox *sandbox);
/* By its name, or else by an alias that no other has. */
struct sandbox *sandbox_called(const struct state *state, const char *name);
/* Call when its configuration or its requests have changed. */
void alias_review(struct state *state, struct sandbox *sandbox);
