/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What was added to the configuration while the daemon ran. The store keeps the request that attached each
 * sandbox, and these facts for `egwd cluster`:
 *
 *   cluster.nodes      {NAME: {interface, shared, unlabelled, addresses}}
 *   cluster.links      {INTERFACE: whether governing all of it locked nobody out}
 *   cluster.exempt     [ADDRESS]
 *   cluster.lifelines  ["HOST:PORT"], the names and addresses of those that are Services
 *   cluster.audit      the time up to which the audit log has been read
 *   cluster/NAME       {host, job} for a sandbox or a node; openshell/cluster/plan.h describes a job
 */
#pragma once

#include "policy/cluster.h"
#include "store/saver.h"

#define RECORD_PREFIX "cluster/"

/* Adds all of them to a configuration that was just read. Another thread may do that, on copies. */
void additions_extend(const json_t *facts, json_t *attachments, struct config *config, struct report *report);
json_t *additions_copy_facts(const struct saver *saver);
/* If so, the next one can bring such a configuration up to date. */
bool additions_have_same_nodes(const struct saver *saver, const json_t *facts);
/* For the attachments that the saver lists as edited since then. */
void additions_catch_up(const struct saver *saver, struct config *config, struct report *report);
/* Parses the policy in an attach request. Any thread may call this. NULL once a fault has been reported. */
struct policy *policy_of_request(const json_t *request, struct report *report);
/* Adds the sandbox that it describes, or gives NULL likewise. `parsed` is as in struct attachment. */
const struct sandbox_config *add_attachment(struct config *config, const json_t *request, bool stored,
                                            struct policy **parsed, struct report *report);

struct joining joining_from(const char *name, const json_t *node);
/* Returns those that it could exempt. */
json_t *exempt_only(struct config *config, json_t *addresses);
void list_dedicated_links(struct cluster_config *cluster, const json_t *decided);
void list_services(struct cluster_config *cluster, json_t *lifelines);

bool cluster_lacks_label(const struct saver *saver, const char *node);
json_t *cluster_record(const struct saver *saver, const char *name);
/* The steps of its job, or NULL. */
json_t *cluster_steps(const struct saver *saver, const char *name);
