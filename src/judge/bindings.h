/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The addresses that a sandbox was given for the names it looked up. */
#pragma once

#include "judge/state.h"

/* Beyond these, the least recently used goes: the sandbox must look that name up again. */
#define BINDINGS_PER_SANDBOX 8192
#define BINDINGS_PER_ADDRESS 128

#define BINDING_GRACE_MS HOUR_MS /* clients cache past the TTL */
#define BINDING_TTL_MAX_MS (24 * HOUR_MS)

struct bound_address {
	UT_hash_handle hh;
	struct address address;
	struct sandbox *sandbox;
	TAILQ_HEAD(binding_names, binding) names; /* most recently used first */
	size_t count;
};

struct binding {
	struct record record;
	TAILQ_ENTRY(binding) of_sandbox, of_address;
	struct bound_address *place;
	uint64_t expires_ms;
	char name[];
};

struct binding *binding_add(struct state *state, struct sandbox *sandbox, const char *name,
                            const struct address *address, uint64_t expires_ms);
/* Whether a lookup or the configuration ties them. Counts as a use. */
bool binding_use(struct state *state, struct sandbox *sandbox, const char *name,
                 const struct address *address);

typedef void name_visitor(const char *name, void *context);
void bindings_visit(const struct state *state, const struct sandbox *sandbox, const struct address *address,
                    name_visitor *visit, void *context);

void bindings_expire(struct state *state, struct sandbox *sandbox);
void bindings_clear(struct state *state, struct sandbox *sandbox);
