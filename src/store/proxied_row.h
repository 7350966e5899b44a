/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The column `proxied` of a flow's row. */
#pragma once

#include "base/json.h"
#include "judge/resync.h"

/* null for a flow that leads to no proxy, or has sent it nothing. */
json_t *proxied_json(const struct flow *flow);
/* False if it is damaged. */
bool proxied_load(json_t *column, struct saved_flow *saved);
