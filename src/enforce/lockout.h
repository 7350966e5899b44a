/* SPDX-License-Identifier: GPL-2.0-or-later */
#pragma once

#include "enforce/enforcer.h"

/*
 * Reports each whole interface that `config` would newly govern although the default route or an SSH session
 * uses it. Returns whether there was none.
 */
bool lockout_check(struct enforcer *enforcer, const struct config *config, struct report *report);
/* Whether the default route or an SSH session uses this interface. */
bool lockout_threatens(struct enforcer *enforcer, const char *interface);
bool lockout_is_logged_in(const struct address *address);
