/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The `config` of a policy's middleware entry, which OpenShell sends as a google.protobuf.Struct. */
#pragma once

#include "base/cursor.h"
#include "base/json.h"

/*
 * Gives the budget in the form that the daemon takes, or JSON's null if there is none. If the config is
 * invalid, gives NULL and sets `*fault` to a line of ASCII, which the caller frees.
 */
json_t *settings_read(struct cursor config, char **fault);
