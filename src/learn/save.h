/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Puts what was learned into a file, in one step. Neither the file nor what was learned is ever lost. */
#pragma once

#include "learn/observed.h"

bool save_holds_something(const char *path);
/* Both return false once they have said why. */
bool save_is_possible(const char *path);
/* Merges, if the file holds something. If that fails the policy goes beside it, or else to stderr. */
bool save_policy(const struct observed *observed, const char *path);
