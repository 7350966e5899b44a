/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Pools, as several commands show them. */
#pragma once

#include "cli/cli.h"

/* The daemon's array of them, or NULL if it cannot be asked. The caller releases it. */
json_t *pools_fetch(const char *socket_path);
const json_t *pools_find(json_t *pools, const char *name);
/* "12 MiB of 20 GiB (bytes_per_day), ...", for a control node of the pool. The caller frees it. */
char *pool_part_text(const json_t *pool, const json_t *control_node);
void show_pool(const json_t *pool);
/* A line for each control node; nothing for a pool that is not shared. */
void show_control_nodes(const json_t *pool);
/* Waits until every control node has obeyed the last order, or says which have not. Returns a status. */
int pool_await_order(const char *socket_path, const char *name);
