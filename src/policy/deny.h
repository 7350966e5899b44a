/* SPDX-License-Identifier: GPL-2.0-or-later */
/* `deny`: the hosts that no policy and no grant can allow. */
#pragma once

#include "policy/config.h"

#define DENY_ITEMS 10000

struct place;
struct value;

/*
 * The entry that denies it, as written, or NULL. `sandbox`, `host` and `address` may each be NULL. Port 0
 * stands for a lookup or for every port, which only an entry with no port denies.
 */
const char *denied_by(const struct config *config, const struct sandbox_config *sandbox, const char *host,
                      const struct address *address, uint16_t port);
/* Whether every host that is metered under this name is denied, on every port. Errs towards no. */
bool deny_covers(const struct config *config, const struct sandbox_config *sandbox, const char *name);

/* A list starts as NULL. These two report a faulty entry, and leave it out. */
void deny_add(struct deny_list **list, const struct place *at, const char *text);
void deny_read(struct deny_list **list, const struct value *items);
/* The entries as written, and then NULL. */
const char *deny_item(const struct deny_list *list, size_t index);
void deny_free(struct deny_list *list);
