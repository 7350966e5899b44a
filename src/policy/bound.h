/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The most that a sandbox can send in a span of time, from its policy and budgets alone. */
#pragma once

#include "policy/coverage.h"

#define UNLIMITED UINT64_MAX

struct bound {
	uint64_t payload, overhead; /* both UNLIMITED, or neither */
	const char *reason;         /* why it is unlimited, as a clause; otherwise NULL */
};

/* A sandbox's grants. */
struct granted {
	struct granted_host {
		const char *host;
		uint64_t bytes;
	} * items;
	size_t count;
};

/* For the hosts that are metered under one name. */
struct bound bound_of_name(const struct config *config, const struct sandbox_config *sandbox,
                           const char *name, uint64_t span_ms);
struct bound bound_of_sandbox(const struct config *config, const struct sandbox_config *sandbox,
                              uint64_t span_ms);
/* Either of those, for as long as the grants last. `name` is NULL for the whole sandbox. */
struct bound bound_with_grants(const struct config *config, const struct sandbox_config *sandbox,
                               struct granted granted, const char *name, uint64_t span_ms);
/* Root on a node can spend all its sandboxes' budgets. `members` is their sum, the node's own included. */
struct bound bound_of_node(const struct config *config, const struct node_config *node, struct bound members,
                           uint64_t span_ms);
/* For all its members together, on all control nodes, to the hosts that it covers. */
struct bound bound_of_pool(const struct config *config, const struct pool_config *pool, uint64_t span_ms);
/* Whether budgets limit the name's payload, leaving aside audit mode and a shared link. */
bool budgets_limit_name(const struct config *config, const struct sandbox_config *sandbox, const char *name);
/* Whether bound_of_name() and bound_of_sandbox() give the same for both. */
bool bounds_are_alike(const struct sandbox_config *a, const struct sandbox_config *b);

struct bound bound_sum(struct bound a, struct bound b);
/* Payload and overhead together, or UNLIMITED. */
uint64_t bound_bytes(struct bound bound);
/* Like size_text(), but rounded up, so that the words are a bound too. */
struct words bound_text(uint64_t bytes);
/* The names under which a policy's hosts are metered, each once and in order. The caller frees the array. */
const char **bound_names(const struct policy *policy, size_t *count);
/* The same, with the granted hosts that the policy does not list. */
const char **bound_names_with_grants(const struct policy *policy, struct granted granted, size_t *count);
