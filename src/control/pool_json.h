/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A part in a pool as JSON, which is the same between the daemon and `egwd share` as it is in etcd. */
#pragma once

#include "base/json.h"
#include "policy/pool_part.h"

json_t *pool_part_json(const struct pool_part *part);
/* No figure comes out so large that a sum of them could wrap. */
struct pool_part pool_part_from(const json_t *in);

json_t *pool_order_json(const struct pool_order *order);
struct pool_order pool_order_from(const json_t *in);

/* Objects with a key for each limit or measure that is not 0. */
json_t *limits_json(const uint64_t values[LIMIT_COUNT]);
json_t *measures_json(const uint64_t values[MEASURE_COUNT]);
void measures_from(const json_t *in, uint64_t values[MEASURE_COUNT]);
