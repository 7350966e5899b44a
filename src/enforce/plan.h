/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The elements that the ruleset's sets should hold. The caller frees them. */
#pragma once

#include "judge/state.h"
#include "kernel/elements.h"

struct elements plan_layout(const struct config *config);
struct elements plan_containment(const struct state *state);
