/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A group is the sandboxes under one node's budget, or in one pool. It keeps running sums of its meters, so a
 * decision costs the same however many there are. What a group has spent stays when a member is released or
 * leaves.
 */
#pragma once

#include "judge/meters.h"

struct group {
	struct history spent[ACCOUNT_COUNT], lost[ACCOUNT_COUNT];
	struct credit credit[ACCOUNT_COUNT];
	size_t sharers;           /* meters with open connections */
	TAILQ_HEAD(, meter) lent; /* meters with a lease that is not used up */
	struct pool *pool;        /* NULL for a node's */
};

/* That of a node, or of a pool's record. It is made if need be. */
struct group *group_of(struct sandbox *owner);
/* Forgets what it has spent. */
void group_reset(struct group *group);

/* Gives the first of `lent`, or NULL, and puts it last. */
struct meter *group_next_lent(struct group *group);

/* Puts a meter in the groups that its budgets now call for. */
void groups_review(const struct state *state, struct meter *meter);
void groups_leave(struct meter *meter);
/* Call after a change to what a meter has lent or saved, or to its open connections. */
void groups_update(struct meter *meter);
