/* SPDX-License-Identifier: GPL-2.0-or-later */
/* egwd.yaml, with the policies that it names. */
#pragma once

#include "policy/policy.h"

#include <net/if.h>

#define CONFIG_PATH "/etc/egwd/egwd.yaml"
#define STATE_DIR "/var/lib/egwd"
#define NAME_SIZE 64        /* letters, digits, '.', '_' and '-', a letter or digit first */
#define CONFIG_ADDRESSES 16 /* for one node or sandbox */
#define CONFIG_BUDGETS 16
#define CONFIG_SANDBOXES 65536
#define FLEET_SANDBOXES 10 /* this many are a crowd, unless `fleet` says otherwise */

struct port {
	uint16_t number;
	uint8_t protocol; /* IPPROTO_TCP or IPPROTO_UDP */
};

/* Letters, digits, '.', '_' and '-' only, so that it is safe inside a ruleset. */
struct interface {
	char name[IFNAMSIZ];
};

struct container_config;
struct deny_list;
struct node_config;
struct pool_config;

/* A sandbox, or a node speaking for itself. Names and addresses are unique among them all. */
struct sandbox_config {
	char name[NAME_SIZE];
	const struct node_config *node; /* NULL on a local bridge */
	struct interface interface;     /* the node's, or the bridge */
	struct address *addresses;
	size_t address_count;
	struct range *subnets; /* beside those; a node has none */
	size_t subnet_count;
	char **policy_names; /* as the operator wrote them; a node has none */
	size_t policy_name_count;
	const struct policy *policy;    /* never NULL; shared by those that name the same files */
	struct deny_list *deny;         /* its own, beside the top level's; may be NULL */
	const struct pool_config *pool; /* may be NULL */
	bool cut_on_quarantine;         /* `on_quarantine: cut`, its own or its node's */
	bool attached;                  /* came from config_attach(), not from the file */
	bool audit;
	/* Behind an OpenShell supervisor, whose own control traffic goes to the lifelines. NULL otherwise. */
	struct policy *lifelines;
	char alias[NAME_SIZE];              /* what people call it, if its name is an id */
	struct container_config *container; /* NULL unless `egwd docker` attached it */
};

/* Closed for want of a sound policy. */
static inline bool sandbox_is_closed(const struct sandbox_config *sandbox) {
	return sandbox && sandbox->policy && sandbox->policy->fault;
}

struct node_config {
	struct sandbox_config self;
	bool shared;
	bool joined; /* came from config_join(), not from the file */
	bool cut_on_trip;
	struct port *control_ports;
	size_t control_port_count;
	struct interface *overlays;
	size_t overlay_count;
	struct budget *budget; /* may be NULL */
};

/* For these two, `sandbox` may be NULL. */
static inline bool is_a_nodes_own(const struct sandbox_config *sandbox) {
	return sandbox && sandbox->node && sandbox == &sandbox->node->self;
}

static inline bool is_on_shared_link(const struct sandbox_config *sandbox) {
	return sandbox && sandbox->node && sandbox->node->shared;
}

/* Under `bridges`, or named by a sandbox's `interface`. */
struct bridge_config {
	struct interface interface;
	struct address *exempt;
	size_t exempt_count;
};

struct static_host {
	char *name;
	struct address address;
	size_t place; /* in the file */
};

struct config {
	char *path, *state_dir, *socket, *policy_dir; /* absolute */
	bool policy_dir_given;
	uint16_t queue;          /* this number and the next */
	uint32_t conntrack_mask; /* eight bits in a row */
	uint32_t packet_bit;
	uint32_t flows_per_sandbox;
	uint32_t wire_factor;
	bool of_exec;          /* its rules and counters end with the daemon */
	struct address caller; /* under `egwd exec`, where the caller's loopback appears */
	bool audit;
	struct budget default_budget, read_only_budget; /* with no limits under `default_budget: none` */
	struct budget *fleet;                           /* may be NULL */
	uint32_t fleet_sandboxes;                       /* this many writers to one host are a crowd */
	struct address metrics_address;
	uint16_t metrics_port; /* 0 if there are no metrics */
	char **hook;           /* an argv, or NULL */
	uint64_t hook_timeout_ms, hook_retries;
	bool hook_warnings, hook_throttles; /* under `also` */
	struct address *resolvers;
	size_t resolver_count;
	struct proxy_config *proxies;
	size_t proxy_count;
	struct static_host *hosts; /* an entry for each address, sorted by that */
	size_t host_count;
	struct budget *budgets;
	size_t budget_count;
	struct deny_list *deny; /* may be NULL */
	struct pool_config *pools;
	size_t pool_count;
	struct etcd_config *etcd; /* may be NULL */
	/* Arrays of pointers, so that what they point to stays put while sandboxes come and go. */
	struct node_config **nodes;
	size_t node_count;
	struct bridge_config **bridges;
	size_t bridge_count;
	struct sandbox_config **sandboxes;
	size_t sandbox_count;
	struct cluster_config *cluster; /* may be NULL */
	struct docker_network *docker_networks;
	size_t docker_network_count;
	size_t faulty_policies; /* that config_load_closing() passed over */

	/* Private. */
	enum policy_reading { POLICIES_STRICT, POLICIES_CLOSE_FAULTY, POLICIES_UNREAD } policy_reading;
	struct claim *claims;
	void *claimed_ranges; /* for tsearch(3) */
	struct shelved *policy_cache;
};

/* The settings that a file starts from, which say what a policy alone amounts to. */
struct config *config_new(const char *path);
/* NULL once an error has been reported. */
struct config *config_load(const char *path, struct report *report);
/* The same, but a faulty policy closes those who have it: they get an empty one with `fault` set. */
struct config *config_load_closing(const char *path, struct report *report);
/* The same with every policy empty, so that a faulty one never keeps the operator from cutting a node. */
struct config *config_load_without_policies(const char *path, struct report *report);
/* Loads with one of those. Warnings reach stderr only if they are wanted, or along with errors. */
struct config *config_load_quietly(struct config *(*loader)(const char *, struct report *), const char *path,
                                   bool with_warnings);
void config_free(struct config *config);

/*
 * Reads only `state_dir`, `socket` and `policy_dir`, so that a faulty policy or sandbox never keeps the
 * operator from reaching the daemon. If `path` is NULL and CONFIG_PATH is absent, gives the defaults.
 */
struct config *config_load_paths(const char *path, struct report *report);

struct attachment {
	const char *name;
	const char *node, *interface; /* one of the two */
	const struct address *addresses;
	size_t address_count;
	const char *const *subnets; /* as written */
	size_t subnet_count;
	const struct policy_file *files;
	const char *const *policy_names; /* one for each file, or NULL */
	size_t file_count;
	struct policy **parsed; /* may be NULL. Those files as a policy, which is taken if it is needed */
	bool supervised;
	bool stored; /* it was accepted once, so a faulty policy closes it instead of refusing it */
	const char *alias;
	const char *pool;             /* may be NULL */
	const char *const *lifelines; /* each "HOST:PORT" */
	size_t lifeline_count;
	const char *const *deny;
	size_t deny_count;
	const char *fault;                  /* if set, it has no policy, and is closed for this reason */
	struct container_config *container; /* may be NULL; config_attach() takes it */
};

/* Adds a sandbox under the same rules as the file's. On an error, returns NULL and changes nothing. */
const struct sandbox_config *config_attach(struct config *config, const struct attachment *attachment,
                                           struct report *report);
/* Removes and frees an attached sandbox. Its bridge stays governed. */
void config_detach(struct config *config, const struct sandbox_config *sandbox);

const struct bridge_config *config_bridge(const struct config *config, const char *interface);
/* The entries of `hosts` that have this address. */
const struct static_host *config_hosts_at(const struct config *config, const struct address *address,
                                          size_t *count);
