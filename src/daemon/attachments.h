/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Sandboxes that come and go while the daemon runs. */
#pragma once

#include "core/core.h"
#include "enforce/apply.h"

void serve_attach(struct core *core, struct call *call);
void serve_detach(struct core *core, struct call *call);
/* Detaches one, as a part of that change. */
void attachment_end(struct core *core, struct change *change, const char *name, const char *by);
/* Returns the request that attached a sandbox, with the policy that is in force. */
void serve_attachment(struct core *core, struct call *call);
/* At the start, before any rule is loaded. As for the file's sandboxes, a faulty policy closes. */
void attachments_read_again(struct core *core);
