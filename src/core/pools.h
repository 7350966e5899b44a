/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Pools as the operator and `egwd share` see them. */
#pragma once

#include "core/core.h"
#include "judge/pools.h"

/* An array, with each pool's figures and each control node's part. */
json_t *pools_status(struct core *core);
void serve_pools(struct core *core, struct call *call);
/* `quarantine --pool` and `release --pool`. */
void serve_pool_order(struct core *core, struct call *call);
/* One turn of `egwd share`: takes its answers to the last report, and makes the next. */
void serve_share(struct core *core, struct call *call);

/* The fact in which the daemon keeps what `egwd share` knows of a pool's control nodes, as JSON text. */
#define POOL_MEMORY_FACT "share.pool.%s"
#define SHARE_ID_FACT "share.id"
