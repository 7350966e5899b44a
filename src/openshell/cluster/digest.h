/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The little that egwd takes from Kubernetes' objects. Each gives NULL for one that is of no concern. */
#pragma once

#include "base/json.h"
#include "policy/cluster.h"

/* {name, labelled?, trusted?, cordoned?, addresses} */
json_t *digest_node(const struct cluster_config *config, json_t *node);
/* {addresses, born, ending?}, and for a supervisor {id, alias, channel} */
json_t *digest_local_pod(const struct cluster_config *config, json_t *pod);
/* A workload's {id, host} */
json_t *digest_remote_pod(const struct cluster_config *config, json_t *pod);
/* {addresses} */
json_t *digest_service(const struct cluster_config *config, json_t *service);

/* The names of the secrets that a pod uses. */
json_t *pod_secrets(json_t *pod);
/* Whether it can be one of egwd's names, and cannot be taken for an option. */
bool is_plain_name(const char *text, size_t size);
