/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The two calls that `egwd share` makes to etcd, in gRPC over TLS. */
#pragma once

#include "base/cursor.h"
#include "policy/pool.h"

struct etcd;

struct etcd_txn {
	/* The value is put only if the key was last changed at this revision, or with 0 is absent. */
	const char *key, *value;
	int64_t revision;
	const char *touch;  /* a key to change as well, for those who watch it; may be NULL */
	const char *prefix; /* every key under it goes to `take`, whether the value was put or not */
	void (*take)(void *context, struct cursor name, struct cursor value, int64_t revision);
	void *context;

	bool put;
};

struct etcd *etcd_new(const struct etcd_config *config);
/* Returns a fault to free, or NULL. After a fault the value may or may not be put, then or later. */
char *etcd_transact(struct etcd *etcd, struct etcd_txn *txn);
/* When the present connection was made, by boot_clock_ms(). */
uint64_t etcd_connected_ms(const struct etcd *etcd);
/* Starts a thread that adds to an eventfd whenever the key changes, or may have. */
void etcd_watch(const struct etcd_config *config, const char *key, int wake_fd);
