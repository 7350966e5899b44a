/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The quotas and counters that stand for the judge's leases in nftables. See judge/leases.h. */
#pragma once

#include "enforce/enforcer.h"

/* Its context is the enforcer. */
extern const struct kernel quotas_kernel;

/* Call every second; see leases_begin_round(). */
void quotas_begin_round(struct enforcer *enforcer);
/* Removes an absent sandbox's counters. */
void quotas_forget(struct enforcer *enforcer, struct sandbox *sandbox);

/*
 * Settles the accounts before the table is replaced: from its counters if they are still the ledger's,
 * otherwise by writing credit off. `leases_known` says whether the meters tell what was open.
 */
void quotas_recover(struct enforcer *enforcer, bool leases_known);
/* After that, and once the disk has the accounts: takes the meters out of a table that is to be renewed. */
void quotas_remove_all(struct enforcer *enforcer);
