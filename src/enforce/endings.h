/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What follows a quarantine or a cut once the rules have it: the connections are ended, the leases taken
 * back, and the listener told. No packet can leave meanwhile, so this is done a few connections at a time.
 */
#pragma once

#include "enforce/enforcer.h"

/* Does nothing unless it has been contained since the last call. */
void endings_begin(struct enforcer *enforcer, struct sandbox *sandbox);
/* It may free any flow. */
void endings_proceed(struct enforcer *enforcer);
