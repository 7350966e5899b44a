/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The calls of `egwd cluster`. core/additions.h lists what the store keeps for it. */
#pragma once

#include "core/core.h"

/* What lasts only while the daemon runs. */
struct cluster_contact {
	json_t *faults; /* as `egwd cluster` last told them */
	uint64_t heard_ms, quiet_until_ms;
};

/* cluster_layout.c */
/* Governs the links that `links` names in full, before any node has registered on them. */
void cluster_close_links(struct core *core);
void serve_cluster_join(struct core *core, struct call *call);
void serve_cluster_exempt(struct core *core, struct call *call);
/* Serves a detach if it names a node that joined, and says whether it did. */
bool cluster_serve_leave(struct core *core, struct call *call);

/* cluster_calls.c */
void cluster_confirm(struct core *core, struct call *call, const char *fault);
void cluster_set_record(struct core *core, const char *name, json_t *record);
/* Keeps a record for as long as the sandbox is remembered, so that `egwd cluster` can have it forgotten. */
void cluster_detached(struct core *core, const char *name);
void serve_cluster_note(struct core *core, struct call *call);
void serve_cluster_state(struct core *core, struct cluster_contact *contact, struct call *call);
void serve_cluster_trip(struct core *core, struct cluster_contact *contact, struct call *call);
void cluster_put_status(const struct core *core, const struct cluster_contact *contact, json_t *status);
