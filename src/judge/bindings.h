/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What a sandbox's lookups have told it. A binding ties a name to a place, which is one of:
 *
 *   an address
 *   a target   another name that it leads to. The target's addresses count as its own.
 *   a parent   a zone above it, whose keys a validating client will ask for
 *
 * A binding allows nothing by itself: whoever uses one must ask the policy about its name.
 *
 * At a cap, whatever has the most makes room. Bindings are sorted into shares, by their name's entry in the
 * policy and by how many that name had before them, and the largest share loses its least recently used. So
 * neither a wildcard with many names nor a name with many addresses takes what another needs.
 */
#pragma once

#include "judge/state.h"

#define BINDINGS_PER_SANDBOX 8192
#define NAMES_PER_PLACE                                                                                      \
	128 /* that are tried when the name is unknown; more still work when they are given                  \
	     */
#define NAMES_PER_VISIT 256

#define BINDING_GRACE_MS HOUR_MS /* clients cache past the TTL */
#define BINDING_TTL_MAX_MS (24 * HOUR_MS)

struct binding {
	struct record record;
	UT_hash_handle hh;
	struct sandbox *sandbox;
	struct binding_key {
		struct binding_group *name, *place;
	} key;
	struct binding_group *share;
	TAILQ_ENTRY(binding) of_place, of_share;
	bool listed; /* among its place's NAMES_PER_PLACE */
	uint8_t tier;
	uint64_t expires_ms;
};

/* As it is saved: "192.0.2.7", a target as "cdn.example.net.", or a parent as ".example.net". */
struct binding_place {
	char text[HOST_SIZE + 1];
};
struct binding_place place_of_address(const struct address *address);
struct binding_place place_of_target(const char *name);
struct binding_place place_of_parent(const char *name); /* "" is the root */

const char *binding_name(const struct binding *binding);
const char *binding_place(const struct binding *binding);

struct binding *binding_add(struct state *state, struct sandbox *sandbox, const char *name, const char *place,
                            uint64_t expires_ms);
/* Whether lookups or the configuration tie them. Counts as a use. */
bool binding_use(struct state *state, struct sandbox *sandbox, const char *name,
                 const struct address *address);

/*
 * Visits the names that lead to a place, directly or through targets: the most recently used first, but
 * those that are targets themselves last. A name lasts until the sandbox's bindings next change.
 */
typedef void name_visitor(const char *name, void *context);
void bindings_visit_place(const struct state *state, const struct sandbox *sandbox, const char *place,
                          name_visitor *visit, void *context);
/* Also visits the configuration's names for it. */
void bindings_visit(const struct state *state, const struct sandbox *sandbox, const struct address *address,
                    name_visitor *visit, void *context);

/* Sorts the bindings that were loaded before the sandbox had its policy. */
void bindings_attach(struct sandbox *sandbox);
void bindings_expire(struct state *state, struct sandbox *sandbox);
void bindings_clear(struct state *state, struct sandbox *sandbox);
