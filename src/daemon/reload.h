/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A new configuration is read whole, on a thread, before it replaces anything. */
#pragma once

#include "core/core.h"

#include <systemd/sd-event.h>

struct reload;

/* Returns 0 or -errno, and sets `out` either way. */
int reload_open(struct core *core, sd_event *loop, struct reload **out);
void reload_close(struct reload *reload);
/* `call` is NULL for SIGHUP. */
void reload_request(struct reload *reload, struct call *call);
/* Whether attaching and detaching must wait. */
bool reload_holds_edits(const struct reload *reload);
/* Before a stop. Takes all the steps that are left, if the sandboxes have begun to change. */
void reload_complete(struct reload *reload);
