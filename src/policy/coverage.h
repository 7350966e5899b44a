/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Which budgets apply to which of a sandbox's hosts. A set of budgets has a bit for each, numbered as
 * budget_at() does. A "name" is what policy_meter_name() gives: a host, a wildcard, or "*". `sandbox` may be
 * NULL for one that is not configured.
 */
#pragma once

#include "policy/config.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): `index` is being declared */
#define EACH_BIT(index, set)                                                                                 \
	for (uint64_t rest = (set), index; rest && ((index) = (uint64_t)__builtin_ctzll(rest), true);        \
	     rest &= rest - 1)

/* The policy's, the operator's, the two defaults, the fleet's, the pool's, the node's. NULL past the last. */
const struct budget *budget_at(const struct config *config, const struct sandbox_config *sandbox,
                               size_t index);
uint64_t budgets_covering(const struct config *config, const struct sandbox_config *sandbox,
                          const char *host);
/* Whether a budget other than the defaults and a pool's covers the host. */
bool has_own_budget(const struct config *config, const struct sandbox_config *sandbox, const char *host);
/* Whether it is one of the operator's: under `budgets`, a node's, a pool's or the fleet's. No grant lifts
 * those. */
bool is_ceiling(const struct config *config, const struct budget *budget);

struct coverage {
	uint64_t all, some; /* the budgets that surely cover all of a name's hosts, and that may cover any */
	bool gap;           /* some of its hosts may have no byte budget, not even a default one */
};

/* Of the hosts that the policy meters under this name. */
struct coverage coverage_of_name(const struct config *config, const struct sandbox_config *sandbox,
                                 const char *name);
/* Of every host that the name matches, as another policy may have metered them. */
struct coverage coverage_of_pattern(const struct config *config, const struct sandbox_config *sandbox,
                                    const char *name);
bool names_overlap(const char *a, const char *b);
/* Changes whenever other hosts may come under the name, or its hosts are divided among budgets anew. */
uint64_t name_digest(const struct config *config, const struct sandbox_config *sandbox, const char *name);

/* Whether packets are only the second line behind a supervisor, whose requests this budget judges. */
bool is_backstop(const struct sandbox_config *sandbox, const struct budget *budget);
/* The limit as it applies to packets; 0 if there is none. */
uint64_t packet_limit(const struct config *config, const struct sandbox_config *sandbox,
                      const struct budget *budget, enum limit limit);
/* The same for the bytes of a grant. */
uint64_t granted_packet_limit(const struct config *config, const struct sandbox_config *sandbox,
                              uint64_t bytes);
/* The same for the overhead account, in which a total counts as a day's. */
uint64_t overhead_limit(const struct config *config, const struct sandbox_config *sandbox,
                        const struct budget *budget, enum limit limit);
