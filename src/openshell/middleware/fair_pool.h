/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A limited resource that several owners share. When too much is taken, whoever holds the most gives up
 * their oldest holder, so that a flood from one owner displaces only itself.
 */
#pragma once

#include "base/util.h"

#include <sys/queue.h>

/* Starts zeroed, but for `owner`. */
struct holder {
	void *item;
	struct pool *pool; /* NULL while not in one */
	struct owner *owner;
	size_t weight;
	TAILQ_ENTRY(holder) order;
};

struct pool {
	size_t weight, limit;
	TAILQ_HEAD(, holder) holders; /* oldest first */
	struct owner *owners;
};

void pool_init(struct pool *pool, size_t limit);
/* Leaves any other pool first. */
void pool_join(struct pool *pool, struct holder *holder, const char *owner, size_t weight);
void pool_reweigh(struct holder *holder, size_t weight);
void pool_leave(struct holder *holder);
/* What the holder's owner holds in all. */
size_t pool_share(const struct holder *holder);
/* The owner of the holder that has to go, or NULL if all fit. */
void *pool_excess(const struct pool *pool);
