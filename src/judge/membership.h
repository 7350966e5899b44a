/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Sandboxes come, go, and are forgotten. */
#pragma once

#include "judge/state.h"

/* Makes present just the sandboxes of `config`, which must outlive the next call. Their flows need review. */
void state_configure(struct state *state, const struct config *config);
/* The same for no sandbox: each stays under the last configuration until it is attached or detached. */
void state_switch(struct state *state, const struct config *config);
struct sandbox *state_attach(struct state *state, const struct sandbox_config *config);
void state_detach(struct state *state, struct sandbox *sandbox);
/* It must be absent, and have no flow and nothing in the kernel. */
void sandbox_forget(struct state *state, struct sandbox *sandbox);
/*
 * Forgets old bindings and queries, and sandboxes that have been absent for a day. It does a little of
 * WALK_EXPIRY, which should begin every minute, and returns whether more is left.
 */
bool state_expire(struct state *state);
void state_free(struct state *state);
/* Puts it at the end of the list `in_review`, or takes it out. */
void sandbox_set_in_review(struct state *state, struct sandbox *sandbox, bool is_in_review);
