/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Sandboxes come, go, and are forgotten. */
#pragma once

#include "judge/world.h"

/* Makes present just the sandboxes of `config`, which must outlive the next call. Their flows need review. */
void world_configure(struct world *world, const struct config *config);
struct sandbox *world_attach(struct world *world, const struct sandbox_config *config);
void world_detach(struct world *world, struct sandbox *sandbox);
/* It must be absent, and have no flow and nothing in the kernel. */
void sandbox_forget(struct world *world, struct sandbox *sandbox);
/* Call every minute. Forgets old bindings and queries, and sandboxes that have been absent for a day. */
void world_expire(struct world *world);
void world_free(struct world *world);
