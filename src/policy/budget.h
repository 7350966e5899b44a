/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A budget as it is written. judge/ledger.h keeps the accounts. */
#pragma once

#include "base/util.h"

enum limit {
	LIMIT_BYTES_PER_MINUTE,
	LIMIT_BYTES_PER_HOUR,
	LIMIT_BYTES_PER_DAY,
	LIMIT_BYTES_TOTAL,
	LIMIT_CONNECTIONS_PER_MINUTE,
	LIMIT_REQUESTS_PER_MINUTE,
	LIMIT_WRITES_PER_MINUTE,
	LIMIT_COUNT
};

/* No limit is larger, so that sums of them cannot wrap. */
#define LIMIT_MAX (UINT64_C(1) << 53)

/* However small a budget is, its overhead account has room for some handshakes. */
#define OVERHEAD_LIMIT_MIN (16 * KIB)

enum scope {
	SCOPE_HOST,
	SCOPE_SANDBOX,
	SCOPE_NODE,  /* a node's `budget`: everything behind its link */
	SCOPE_POOL,  /* all the members of a pool */
	SCOPE_FLEET, /* `fleet`: each sandbox's share of a host that many write to */
};

/* From the most severe to the least. */
enum on_exceed { ON_EXCEED_DENY, ON_EXCEED_REFUSE, ON_EXCEED_THROTTLE, ON_EXCEED_FINDING };

struct budget {
	char *name;                   /* the middleware entry's key, "budgets[0]", or "nodes.box1.budget" */
	uint64_t limits[LIMIT_COUNT]; /* 0 where there is none */
	enum scope scope;
	enum on_exceed on_exceed;
	bool is_default;           /* for the hosts that no other byte budget covers */
	char **include, **exclude; /* selector patterns; with no `include`, every host */
	size_t include_count, exclude_count;
};

/* Give it the real host: a budget may cover only some of the hosts that share a wildcard's meter. */
bool budget_covers(const struct budget *budget, const char *host);
bool budget_limits_bytes(const struct budget *budget);

/* Whether many sandboxes draw on it together. It then counts packets, never requests. */
static inline bool budget_is_of_group(const struct budget *budget) {
	return budget->scope == SCOPE_NODE || budget->scope == SCOPE_POOL;
}

static inline bool limit_counts_bytes(enum limit limit) {
	return limit <= LIMIT_BYTES_TOTAL;
}

/* Whether it takes the place of the default budget, for the hosts that it covers. */
bool budget_displaces_default(const struct budget *budget);
/* A limit as it applies to the overhead account, in which a total counts as a day's. 0 if there is none. */
uint64_t overhead_of_limits(const uint64_t limits[LIMIT_COUNT], enum limit limit);

struct words limit_amount_text(enum limit limit, uint64_t amount); /* "1 MiB", or a count */
uint64_t limit_period_ms(enum limit limit);                        /* UINT64_MAX for a total */
const char *limit_key(enum limit limit);                           /* "bytes_per_minute" */
const char *on_exceed_key(enum on_exceed on_exceed);               /* "deny" */
