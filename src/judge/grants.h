/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What the operator allows one sandbox for a time, beyond its policy: a host, more bytes to a host, or both.
 *
 * While a host has granted bytes left, its traffic goes on a meter of its own, which is `granted`. Only the
 * operator's ceilings count that meter's payload, and the grant takes the place of the other budgets:
 *
 *     used + open leases <= granted bytes
 *
 * A host's grants are spent one after the other. Every function here that changes a grant takes the sandbox's
 * leases back first, and its caller must then review the sandbox's flows.
 */
#pragma once

#include "judge/meters.h"
#include "policy/bound.h"

#define GRANTS_PER_SANDBOX 64
#define GRANT_DEFAULT_MS HOUR_MS
#define GRANT_MAX_MS (30 * DAY_MS)

struct grant {
	TAILQ_ENTRY(grant) of_sandbox, of_state;
	struct sandbox *sandbox;
	char host[HOST_SIZE];
	uint16_t port; /* 0 for every port */
	bool allows;   /* false if it only adds bytes */
	uint64_t until_ms;
	uint64_t until; /* Unix time, since the ledger's clock stands still while the machine is off */
	char *by, *reason;

	uint64_t bytes;
	uint64_t used, used_by_requests; /* the first includes lost credit */
	bool short_of_bytes;             /* a packet did not fit, so grant_spend() is due */
	bool spent;
};

/* These three change nothing else, and are for what was saved. The first copies the terms. */
struct grant *grant_new(struct state *state, struct sandbox *sandbox, const struct grant *terms);
void grant_free(struct state *state, struct grant *grant);
void grants_clear(struct state *state, struct sandbox *sandbox);

/*
 * Decides what it `allows`. One with no bytes replaces its like. Gives NULL if the sandbox has too many
 * grants.
 */
struct grant *grant_add(struct state *state, struct sandbox *sandbox, struct grant terms);
void grant_end(struct state *state, struct grant *grant);
/* Gives up the bytes that are left, so that the host goes back to its budgets or on to its next grant. */
void grant_spend(struct state *state, struct grant *grant);
/* One that has expired or is short of bytes, or NULL. */
struct grant *grant_next_due(struct state *state);

/* Whether a grant of this port reaches the destination, if it is for that host. */
bool grant_reaches(uint16_t port, const struct destination *to);
/* The caller has asked `deny`. Gives a refusal unless a grant allows it. */
struct policy_answer grants_ask(const struct sandbox *sandbox, const struct destination *to);
/* Whether a grant allows the host on some port. */
bool grants_list(const struct sandbox *sandbox, const char *host);

/* The grant that pays for the host's packets now, or NULL. */
struct grant *grant_paying(const struct sandbox *sandbox, const char *host);
/* The first grant that has room for a request's body, or NULL. */
struct grant *grant_for_request(const struct sandbox *sandbox, const char *host, uint64_t bytes);
/* Its bytes, as they apply to packets. */
uint64_t grant_limit(const struct state *state, const struct grant *grant);
/* Whether a grant takes the place of this limit, for what goes on this meter. */
bool grant_lifts(const struct state *state, const struct meter *meter, const struct budget *budget,
                 enum limit limit, enum account account);
/* Counts bytes that were spent or lost on any meter. */
void grants_charge(struct state *state, const struct meter *meter, enum account account, uint64_t bytes);
/* Notes that a packet on this meter did not fit its grant. */
void grant_falls_short(struct state *state, const struct meter *meter);

/* The sandbox's grants, as the bound takes them. The caller frees `items`. */
struct granted grants_for_bound(const struct sandbox *sandbox);
