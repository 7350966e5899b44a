/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "openshell/middleware/fair_pool.h"

#include "base/hash.h"

struct owner {
	size_t weight, holders;
	UT_hash_handle hh;
	char name[];
};

void pool_init(struct pool *pool, size_t limit) {
	*pool = (struct pool){ .limit = limit };
	TAILQ_INIT(&pool->holders);
}

void pool_join(struct pool *pool, struct holder *holder, const char *owner, size_t weight) {
	pool_leave(holder);
	size_t length = strlen(owner);
	HASH_FIND(hh, pool->owners, owner, length, holder->owner);
	if (!holder->owner) {
		holder->owner = must_alloc(sizeof *holder->owner + length + 1);
		memcpy(holder->owner->name, owner, length + 1);
		HASH_ADD_KEYPTR(hh, pool->owners, holder->owner->name, length, holder->owner);
	}
	holder->pool = pool;
	holder->owner->holders++;
	TAILQ_INSERT_TAIL(&pool->holders, holder, order);
	pool_reweigh(holder, weight);
}

void pool_reweigh(struct holder *holder, size_t weight) {
	holder->pool->weight += weight - holder->weight;
	holder->owner->weight += weight - holder->weight;
	holder->weight = weight;
}

void pool_leave(struct holder *holder) {
	if (!holder->pool)
		return;
	pool_reweigh(holder, 0);
	TAILQ_REMOVE(&holder->pool->holders, holder, order);
	if (!--holder->owner->holders) {
		HASH_DEL(holder->pool->owners, holder->owner);
		free(holder->owner);
	}
	holder->pool = NULL;
	holder->owner = NULL;
}

size_t pool_share(const struct holder *holder) {
	return holder->owner->weight;
}

void *pool_excess(const struct pool *pool) {
	if (pool->weight <= pool->limit)
		return NULL;
	const struct holder *holder, *chosen = TAILQ_FIRST(&pool->holders);
	TAILQ_FOREACH(holder, &pool->holders, order)
		if (pool_share(holder) > pool_share(chosen))
			chosen = holder;
	return chosen->item;
}
