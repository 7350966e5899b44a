/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What the daemon keeps for `egwd cluster`, as facts in the store:
 *
 *   cluster.nodes      {NAME: {interface, shared, unlabelled, addresses}}
 *   cluster.links      {INTERFACE: whether governing all of it locked nobody out}
 *   cluster.exempt     [ADDRESS]
 *   cluster.lifelines  ["HOST:PORT"], the names and addresses of those that are Services
 *   cluster.audit      the time up to which the audit log has been read
 *   cluster/NAME       {host, job} for a sandbox or a node; openshell/cluster/plan.h describes a job
 */
#pragma once

#include "daemon/calls.h"

/* cluster_layout.c */
json_t *cluster_fact(const struct daemon *daemon, const char *key);
/* Takes its own from among all the facts in the store, and extends the configuration. */
void cluster_load(struct daemon *daemon, json_t *facts);
/* Takes the reference. NULL deletes the fact. */
void cluster_set_fact(struct daemon *daemon, const char *key, json_t *value);
/* Adds the nodes that have joined and the pods that are exempt to a configuration that was just read. */
void cluster_extend(const struct daemon *daemon, struct config *config, struct report *report);
/* Governs the links that `links` names in full, before any node has registered on them. */
void cluster_close_links(struct daemon *daemon);
bool cluster_lacks_label(const struct daemon *daemon, const char *node);
void serve_cluster_join(struct call *call);
void serve_cluster_exempt(struct call *call);
/* Serves a detach if it names a node that joined, and says whether it did. */
bool cluster_serve_leave(struct call *call);

/* cluster_calls.c */
void cluster_confirm(struct call *call, const char *fault);
void cluster_set_record(struct daemon *daemon, const char *name, json_t *record);
/* Keeps a record for as long as the sandbox is remembered, so that `egwd cluster` can have it forgotten. */
void cluster_detached(struct daemon *daemon, const char *name);
void serve_cluster_state(struct call *call);
void serve_cluster_note(struct call *call);
void serve_cluster_trip(struct call *call);
void cluster_put_status(const struct daemon *daemon, json_t *status);
void cluster_put_steps(const struct daemon *daemon, const char *name, json_t *entry);
/* A line, newline first, for each thing that lifting a containment cannot undo. The caller frees it. */
char *cluster_lasting_text(const struct daemon *daemon, const char *name);
