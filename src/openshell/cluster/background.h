/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Stops and starts sandboxes without waiting. Both calls block until the pods have followed, which on a node
 * that is cut off is never, and both go on without their caller. So the list of sandboxes tells the outcome.
 */
#pragma once

#include "base/json.h"
#include "policy/cluster.h"

/*
 * Begins `openshell sandbox VERB` for an entry of gateway_list(), unless too many calls are running. Returns
 * the fault of the last such call for the caller to free, or NULL.
 */
char *background_call(const struct cluster_config *config, const char *verb, const char *id, json_t *sandbox);
/* An object whose keys are the ids for which a call is running. */
json_t *background_running(void);
