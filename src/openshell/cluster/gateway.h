/* SPDX-License-Identifier: GPL-2.0-or-later */
/* OpenShell's gateway, through its command. Each returns a fault for the caller to free, or NULL. */
#pragma once

#include "base/json.h"
#include "policy/cluster.h"
#include "policy/spelling.h"

struct gateway_call {
	const char *const *arguments;  /* ends with NULL */
	const char *workspace, *input; /* may be NULL */
	uint64_t limit_ms;             /* 0 for the default */
};

/* `output` may be NULL. The caller frees it. */
char *gateway_run(const struct cluster_config *config, struct gateway_call call, char **output);
char *gateway_read(const struct cluster_config *config, struct gateway_call call, json_t **output);
/* A gateway that does not answer is no fault here, since every other call reports that. */
char *gateway_check_version(const struct cluster_config *config);
/* Every sandbox, by id: {name, workspace, phase, version}. */
char *gateway_list(const struct cluster_config *config, json_t **listing);
