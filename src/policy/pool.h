/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The keys `pools` and `etcd` of egwd.yaml. A pool is one budget for many sandboxes. */
#pragma once

#include "policy/config.h"

#define CONFIG_POOLS 64

struct pool_config {
	char name[NAME_SIZE - 1];
	struct budget budget;
};

struct etcd_config {
	char **endpoints;
	size_t endpoint_count;
	char *ca_file, *cert_file, *key_file;
	char *prefix; /* of egwd's keys, with a final slash */
	char *name;   /* of this control node, for people */
};

struct place;
struct value;

void pools_read(struct config *config, const char *folder, const struct value *root);
void pools_release(struct config *config);

const struct pool_config *config_pool(const struct config *config, const char *name);
/* The same, with an error if there is none. */
const struct pool_config *pool_to_join(const struct config *config, const struct place *at, const char *name);
/* For the key `pool` in a map. */
const struct pool_config *pool_read_member(const struct config *config, const struct value *map);
