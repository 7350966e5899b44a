/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Grants, as the operator gives them, takes them back and sees them. */
#pragma once

#include "core/core.h"

void serve_grant(struct core *core, struct call *call);
void serve_revoke(struct core *core, struct call *call);
/* Both give a page at a time, as a status does. */
void serve_grants(struct core *core, struct call *call);
void serve_pending(struct core *core, struct call *call);

/* Ends the grants whose time or bytes are up. Cheap when there are none. It may free any flow. */
void grants_tick(struct core *core);
