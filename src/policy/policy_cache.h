/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A configuration's policies. Each is read once, however many sandboxes use it. */
#pragma once

#include "policy/config.h"
#include "policy/document.h"

/*
 * The policy that a `policy` key names, which may be absent. With `udp`, the result is the caller's alone.
 * It stays until policy_cache_clear(). If it is faulty, NULL, or under POLICIES_CLOSE_FAULTY a closed one.
 */
const struct policy *policy_cache_load(struct config *config, const char *folder, const struct value *paths,
                                       const struct value *udp);

/* The policy with the attachment's text. It stays until each taker has returned it. NULL if refused. */
const struct policy *policy_cache_take(struct config *config, const struct attachment *attachment,
                                       struct report *report);
void policy_cache_return(struct config *config, const struct policy *policy);

void policy_cache_clear(struct config *config);
