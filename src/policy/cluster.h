/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The configuration's `cluster`, and the nodes and exemptions that come from it while the daemon runs. */
#pragma once

#include "policy/config.h"
#include "policy/document.h"

#define CLUSTER_NODES 256
#define CLUSTER_EXEMPTIONS 10000
#define CLUSTER_CHANNEL_PORT 5500 /* where a supervisor calls its workload */

struct cluster_config {
	char *api, *ca_file, *token_file, *audit_log, *openshell;
	char *control_node, *node_label;
	const struct pool_config *pool; /* of its sandboxes; may be NULL */
	uint64_t poll_ms;
	char **lifelines, **benign_secrets, **links; /* each ends with NULL */
	char **supervisor_endpoints;                 /* likewise; the proxy is among them */
	char **search_domains;             /* those that a pod's resolv.conf ends in; ends with NULL */
	struct interface *dedicated_links; /* those of `links` that are governed even with no node on them */
	size_t dedicated_link_count;
	char **services; /* the lifelines that are Services, as HOST:PORT and ADDRESS:PORT */
	size_t service_count;
	struct policy *empty_policy;
	struct range *networks;
	size_t network_count;
	struct range service_network;
	struct node_config node; /* what every node that joins starts from */
	struct bridge_config *bridge;
	size_t listed_exemptions; /* the bridge's first so many are the file's */
};

/* After the topology. */
void cluster_config_read(struct config *config, const char *folder, const struct value *map);
void cluster_config_free(struct cluster_config *cluster);
void cluster_clear_services(struct cluster_config *cluster);
/* Whether a name, with or without a port, is SERVICE.NAMESPACE.svc or lies under that. */
bool is_service_name(const char *name);
bool matches_any(char *const *patterns, const char *text);

/* Whether this is one of the dedicated links, and has no node yet. */
bool link_awaits_node(const struct config *config, const char *interface);
/* Whether a machine on such a link needs this port of the control node to register. */
bool is_registration_port(const struct config *config, const char *interface, uint16_t tcp_port);

struct joining {
	const char *name, *interface;
	bool shared, unlabelled;
	struct address addresses[2];
	size_t address_count;
};

/* On an error, returns NULL and changes nothing. */
const struct node_config *config_join(struct config *config, const struct joining *joining,
                                      struct report *report);
/* Gives a node that joined without the label what the others have. */
void config_label(struct config *config, const struct node_config *node);
/* Removes and frees a node that joined. It must have no sandboxes. */
void config_leave(struct config *config, const struct node_config *node);

/* Takes back every exemption that is not the file's. */
void config_clear_exemptions(struct config *config);
/* False if the address is someone else's. */
bool config_exempt(struct config *config, const struct address *address);
