/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The refusals that a grant would cure, with one entry for each sandbox and host. They are not saved. */
#pragma once

#include "judge/state.h"

#define PENDING_PER_SANDBOX 64 /* beyond that, the one that was refused longest ago goes */
#define PENDING_KEEP_MS DAY_MS

struct pending {
	TAILQ_ENTRY(pending) link;
	uint64_t lookups, connections;
	uint64_t first_ms, last_ms;
	/* Of the latest connection, or else of the latest lookup. */
	enum reason reason;
	struct address address;
	uint16_t port;
	uint64_t bytes; /* if a budget refused it, that budget's limit */
	char host[];
};

/* Whether a grant can be for it: one name or address, which no program takes for an option. */
bool host_is_grantable(const char *host);

/* Takes any event. */
void pending_note(const struct state *state, const struct event *event);
/* For a connection that a budget has refused, or for which it has quarantined the sandbox. */
void pending_note_overrun(const struct state *state, struct sandbox *sandbox, const char *host,
                          const struct overrun *overrun);
/* False once it is old, denied, or allowed by a policy or a grant. */
bool pending_holds(const struct state *state, const struct sandbox *sandbox, const struct pending *entry);
/* Forgets the host's entry, or with NULL those that no longer hold. */
void pending_forget(const struct state *state, struct sandbox *sandbox, const char *host);
void pending_clear(struct sandbox *sandbox);
