/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What counts against one limit of one budget, summed over the meters that share it. */
#pragma once

#include "judge/meters.h"

struct usage {
	uint64_t spent;        /* payload that surely counts; only this can exceed a limit */
	uint64_t flow_control; /* the rest of what is known to have left */
	uint64_t other;        /* lost credit, and spending that may have been another host's */
	uint64_t open, unsaved;
	size_t sharers;
	uint64_t reserve; /* how much may be open or unsaved */
	/* These are for a pool. */
	uint64_t elsewhere;  /* the part of all that which other control nodes used */
	uint64_t for_others; /* what this member must leave unused */
	uint64_t credit;     /* the most that may leave here; UINT64_MAX if that is the limit's whole room */
};

static inline uint64_t usage_in_all(const struct usage *is) {
	return is->spent + is->flow_control + is->other;
}

/* For payload, flow control is part of it. If `by_age` is given, what is used is also spread over that. */
struct usage usage_of(const struct state *state, const struct meter *meter, const struct overrun *terms,
                      uint64_t *by_age);
struct pool;
/* Without what the other control nodes used. */
struct usage usage_in_pool_here(const struct state *state, const struct pool *pool, enum account account,
                                enum limit limit);
/* The sandbox, node or pool whose row says whether the budget was in use. */
struct sandbox *usage_owner(const struct meter *meter, const struct budget *budget);

struct usage usage_of_grant(const struct state *state, const struct grant *grant);
/* The most of a grant's bytes that the disk may not have seen. */
uint64_t usage_reserve_of_grant(const struct state *state, const struct grant *grant, bool busy);
