/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Sandboxes that come and go while the daemon runs. The store keeps the request that attached each. */
#pragma once

#include "daemon/calls.h"

void serve_attach(struct call *call);
void serve_detach(struct call *call);
/* Adds the sandbox of an attach request to a configuration alone. False once a fault has been reported. */
bool attachments_add(struct config *config, const json_t *request, struct report *report);
/* Adds the attached sandboxes to a configuration that was just read. */
void attachments_extend(const struct daemon *daemon, struct config *config, struct report *report);
