/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The readers of a policy's parts. Each adds what is sound to the policy, and reports what is not. */
#pragma once

#include "policy/field.h"
#include "policy/pattern.h"

#define LIST_ITEMS 10000
#define SELECTORS 256

/* budget.c */

enum budget_place {
	BUDGET_IN_POLICY,
	BUDGET_IN_CONFIG,  /* may hold `include` and `exclude` itself */
	BUDGET_ON_NODE,    /* bytes only, and no `scope` */
	BUDGET_BY_DEFAULT, /* bytes only */
	BUDGET_OF_FLEET,
	BUDGET_OF_POOL,
};

/* Reads one mapping of limits, leaving the name to the caller. Release `budget` whatever the outcome. */
bool budget_read(const struct value *map, enum budget_place place, struct budget *budget);
void budget_read_selectors(const struct value *map, struct budget *budget);
void budget_release(struct budget *budget);
extern const char *const limit_keys[];

/* middleware.c */

void middlewares_read(struct policy *policy, const struct value *middlewares);
/* Warns of selectors that pick no allowed host. For when all the endpoints are known. */
void middlewares_review(const struct policy *policy, const struct value *middlewares);

/* endpoint.c */

void rules_read(struct policy *policy, const struct policy_file *file, const struct value *rules);
void udp_read(struct policy *policy, const struct value *list);
/* Adds a "HOST:PORT" that no file has. The caller indexes the policy. */
void endpoint_add(struct policy *policy, const struct place *at, const char *text, bool udp);
/* Leaves only what OpenShell would allow. */
void endpoints_require_binaries(struct policy *policy);
bool read_host(const struct value *value, enum pattern_kind kind, char out[HOST_SIZE]);
void endpoint_release(struct endpoint *endpoint);

/* stray.c */

/* For read_keys(). Each gives a warning, or an error if the key could hold a budget. */
void stray_key(const struct entry *entry, const char *const *known);
void stray_key_at_top(const struct entry *entry, const char *const *known); /* a denial is an error too */
void stray_key_in_rule(const struct entry *entry, const char *const *known);
void stray_key_in_endpoint(const struct entry *entry, const char *const *known);
bool has_stray_key(const struct value *map, const char *const *known);
/* The first key with this name, at any depth; or NULL. */
const struct value *find_key(const struct value *value, const char *name);
/* For a value that is otherwise not read. */
void refuse_buried_budget(const struct value *value);
/* The first key, at any depth, that only a budget would have; or NULL. */
const struct value *find_budget_key(const struct value *value);

/* allow.c */

bool endpoint_is_wild(const struct endpoint *endpoint); /* a pattern, or no host at all */
bool endpoint_is_open(const struct endpoint *endpoint); /* "*", or no host at all */
/* Must follow any change to the endpoints. */
void policy_index(struct policy *policy);
/* Whether some endpoint may allow a host that the selector picks. Errs towards yes. */
bool policy_may_allow(const struct policy *policy, const char *selector);
