/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Sandboxes that come and go while the daemon runs. */
#pragma once

#include "core/core.h"

void serve_attach(struct core *core, struct call *call);
void serve_detach(struct core *core, struct call *call);
