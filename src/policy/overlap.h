/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Budgets that undo each other. All those that cover a host apply, so the harshest can come first. */
#pragma once

#include "policy/config.h"

/*
 * Warns of each `deny` that a sandbox meets before a `throttle` of the same host holds it back. `config` and
 * `node` may be NULL.
 */
void overlap_review(const struct policy *policy, const struct config *config, const struct node_config *node,
                    struct report *report);
