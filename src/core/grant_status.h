/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Grants as JSON, for a status and for the list of them. */
#pragma once

#include "base/json.h"
#include "judge/grants.h"

uint64_t grant_seconds_left(const struct state *state, const struct grant *grant);
void grants_append(json_t *list, const struct state *state, const struct sandbox *sandbox);
