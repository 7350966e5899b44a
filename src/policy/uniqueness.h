/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Who holds each name, address and interface of a configuration, so that a clash is found in one step. */
#pragma once

#include "policy/config.h"
#include "policy/report.h"

enum role { ROLE_LINK, ROLE_SHARED_LINK, ROLE_BRIDGE, ROLE_OVERLAY };

/* Reports a name that is too long for `size`, or has more than letters, digits, '.', '_' and '-'. */
bool check_spelling(const struct place *at, const char *name, size_t size, const char *what);

/* Each reports a clash, or a value that nobody may hold, and then returns false and changes nothing. */
bool claim_name(struct config *config, const struct place *at, const char *name, struct node_config *node);
bool claim_address(struct config *config, const struct place *at, const struct address *address,
                   const char *holder);
bool claim_subnet(struct config *config, const struct place *at, const struct range *subnet,
                  const char *holder);
bool claim_interface(struct config *config, const struct place *at, const char *name, enum role role,
                     const char *holder);

const struct node_config *claimed_node(const struct config *config, const char *name);
bool interface_is_claimed(const struct config *config, const char *name);
bool interface_has_other_role(const struct config *config, const char *name, enum role role);
/* Whether any claim overlaps it, other than this very range in that holder's name. */
bool range_has_other_claim(const struct config *config, struct range range, const char *holder);

void unclaim_name(struct config *config, const char *name);
void unclaim_address(struct config *config, const struct address *address);
void unclaim_range(struct config *config, const struct range *range);
void unclaim_interface(struct config *config, const char *name);
void unclaim_all(struct config *config);
