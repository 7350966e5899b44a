/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * After a sandbox's policy, grants or addresses have changed, its flows are judged again, a few at a time. It
 * is lent nothing meanwhile, so only it waits.
 */
#pragma once

#include "enforce/enforcer.h"

/* A sandbox with few flows is done with at once. These may free any flow. */
void reviews_begin(struct enforcer *enforcer, struct sandbox *const *sandboxes, size_t count);
/* Returns whether there was anything to do. */
bool reviews_proceed(struct enforcer *enforcer);
