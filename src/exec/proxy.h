/* SPDX-License-Identifier: GPL-2.0-or-later */
#pragma once

#include "base/json.h"

/* Adds to the setup the proxies that the caller's environment names. The command inherits those variables. */
void exec_follow_proxies(json_t *setup);
