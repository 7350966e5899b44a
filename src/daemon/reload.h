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
