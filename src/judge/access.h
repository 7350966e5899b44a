/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Policy and bindings together: on whose name may a sandbox reach an address? */
#pragma once

#include "judge/state.h"

struct route {
	struct sandbox *sandbox;
	const struct tuple *tuple;
	bool to_control_node;
	bool lifeline; /* judged by the sandbox's lifelines, not its policy */
};

struct access {
	enum reason refusal;
	char host[HOST_SIZE]; /* "" if none is known */
};

/* For a SYN: some name would do. Prefers one with no budget of its own, since the flow may turn out to be
 * that one's. */
struct access access_by_any_name(struct state *state, const struct route *route);
/* For a stream that gives no name, and for UDP. Prefers a name with a budget. */
struct access access_by_binding(struct state *state, const struct route *route);
struct access access_by_name(struct state *state, const struct route *route, const char *name);
/* Whether a flow that was admitted for `host` still would be. Its binding may have lapsed since. */
enum reason access_review(const struct state *state, const struct route *route, const char *host, bool named);
/* Whether the address has just one possible name, or none with a budget of its own. */
bool access_is_plain(struct state *state, const struct route *route);

/* REASON_NONE if the sandbox may look the host name up, or else why not. Lifelines are not asked. */
enum reason access_lookup(const struct state *state, const struct sandbox *sandbox, const char *name);
/* The same for one TCP port of the host, wherever that is. */
enum reason access_port(const struct state *state, const struct sandbox *sandbox, const char *name,
                        uint16_t port);
