/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What must work while the daemon is down. Each returns an exit status, and frees a `config`. */
#pragma once

#include "core/core.h"

/*
 * Serves a quarantine, cut, release or restore; the first two even if the store cannot be used. `lock_fd` is
 * what store_lock() returned. `reply` stays NULL if this has given the answer itself.
 */
int offline_call(struct config *config, int lock_fd, json_t *request, json_t **reply);
/* Loads the rules if the kernel has none. With no daemon, they let nothing out. */
int offline_close(struct config *config);
/* The same from the store alone, for when the configuration is faulty. */
int offline_close_blind(const char *state_dir);
int offline_teardown(void);

/* The same for a core that is set up already. If the store is `in_doubt`, any node may have been cut. */
int offline_shut(struct core *core, bool in_doubt);
