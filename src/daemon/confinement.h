/* SPDX-License-Identifier: GPL-2.0-or-later */
#pragma once

#include "policy/config.h"

/*
 * Drops to the daemon's two capabilities, and limits where it can write. Root also becomes the user egwd, if
 * the state is that user's. Call it before any thread starts. Returns false once it has said what failed.
 */
bool confine_daemon(const struct config *config);
