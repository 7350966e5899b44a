/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Puts a capture before the judge, in audit mode, with every client as one sandbox. */
#pragma once

#include "base/json.h"
#include "policy/policy.h"

typedef void event_listener(const json_t *event, void *context);

/* Closes `input`. Returns false once it has reported a fault in the file. */
bool replay(FILE *input, const char *path, const struct policy *policy, event_listener *read, void *context);
