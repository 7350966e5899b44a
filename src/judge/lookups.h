/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Which questions a sandbox may ask, and what their answers bind. Beside an allowed name itself, a client may
 * need its services, the targets that its answers named, and the keys of the zones above any of those. No
 * label in them is the sandbox's own: each comes from the policy, from a fixed list, or from an answer.
 */
#pragma once

#include "judge/access.h"

/* If the question may be asked, `host` is the allowed name that pays for it. Lifelines are not asked. */
struct access lookup_access(const struct state *state, const struct sandbox *sandbox,
                            const struct dns_question *question);
bool lookup_is_lifeline(const struct sandbox *sandbox, const char *name);
/* Whether it is an allowed name under one of a pod's search domains, which its resolver tries first. */
bool lookup_is_search_attempt(const struct state *state, const struct sandbox *sandbox,
                              const struct dns_question *question);

void lookup_bind(struct state *state, struct sandbox *sandbox, const struct dns_answer *answer);
