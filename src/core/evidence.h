/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What is saved about a quarantine or a cut. A node's includes its sandboxes', since it can speak as any. */
#pragma once

#include "core/core.h"

#define EVIDENCE_POLICY_SIZE (128 * KIB)
#define EVIDENCE_TRANSFERS 256
#define EVIDENCE_RECENT 64

/* Adds a sandbox's transfers and events. A gathering starts as NULL. */
void evidence_gather(const struct state *state, struct sandbox *sandbox, struct gathering **gathering);
/* Adds the subject's own, and frees the gathering. `cause` is the quarantine or cut event, and is taken. */
json_t *evidence_of(const struct core *core, struct sandbox *sandbox, struct gathering **gathering,
                    json_t *cause);
