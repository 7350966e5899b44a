/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The subcommands. main.c parses the options, and checks them against what each command takes. */
#pragma once

#include "base/json.h"
#include "policy/config.h"

struct arguments {
	const char *command;
	const char *config; /* NULL unless given */
	bool config_given;  /* and not found by a sandbox's name */
	char *exec_config;  /* if set, `config` is this file of an `egwd exec`; see route.h */
	const char *name, *into;
	bool quiet;
	const char *reason, *node, *interface, *pool;
	const char *listen, *tls_cert, *tls_key, *jwt_public_key, *gateway_id;
	const char *sandbox, *decision, *since, *host;
	const char *duration, *bytes;          /* of a grant */
	const char **policy_names, **policies; /* each --policy as it was given, and its file */
	const char **addresses, **deny;
	size_t policy_count, address_count, deny_count;
	bool strict, replace;
	bool json, follow, keep_spent;
	const char *learn; /* where the policy goes: "-" for stdout, NULL unless given */
	char **operands;
	size_t operand_count;
};

/* Each returns the exit status. */
int command_check(const struct arguments *arguments);
int command_bound(const struct arguments *arguments);
int command_explain(const struct arguments *arguments);
int command_run(const struct arguments *arguments);
int command_status(const struct arguments *arguments);
int command_top(const struct arguments *arguments);
int command_log(const struct arguments *arguments);
int command_usage(const struct arguments *arguments);
int command_contain(const struct arguments *arguments); /* quarantine, release, cut and restore */
int command_pending(const struct arguments *arguments);
int command_grant(const struct arguments *arguments);
int command_revoke(const struct arguments *arguments);
int command_attach(const struct arguments *arguments);
int command_detach(const struct arguments *arguments);
int command_reload(const struct arguments *arguments);
int command_report(const struct arguments *arguments);
int command_exec(const struct arguments *arguments);
int command_learn(const struct arguments *arguments);
int command_replay(const struct arguments *arguments);
int command_doctor(const struct arguments *arguments);
int command_close(const struct arguments *arguments);
int command_teardown(const struct arguments *arguments);
int command_share(const struct arguments *arguments);
int command_docker(const struct arguments *arguments);
int command_docker_setup(char **argv); /* from "setup" on; a script reads the options */
int command_cluster(const struct arguments *arguments);
int command_middleware(const struct arguments *arguments);

/* Each gives NULL once it has reported the faults. */
struct config *load_config(const struct arguments *arguments, bool with_warnings);
/* For the services, which must run whatever is wrong with one sandbox's policy. */
struct config *load_config_closing(const struct arguments *arguments, bool with_warnings);
struct config *load_paths(const struct arguments *arguments); /* as config_load_paths() */
/* Adds to the configuration a sandbox that the daemon has attached. NULL, silently, if there is none. */
const struct sandbox_config *load_attached(struct config *config, const char *name);
/* The file that a policy's name or path stands for. The caller frees it. */
char *locate_policy(const struct arguments *arguments, const char *text);
/* Of --policy. Warnings are `egwd check`'s business, and are shown only along with errors. */
struct policy *load_policy(const struct arguments *arguments, struct report *report);
