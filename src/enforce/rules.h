/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Keeps the kernel's tables in step with the configuration, the quarantines and the cuts. */
#pragma once

#include "enforce/enforcer.h"

/* Sets `rules.layout` and `rules.containment` from the state, and changes nothing in the kernel. */
void rules_plan(struct enforcer *enforcer);
/* Makes or renews the guard's table. Returns 0 or -errno. */
int rules_install_guard(struct enforcer *enforcer);
/* Replaces the tables with what is planned and all sandboxes. Returns a fault to free, or NULL. */
char *rules_load(struct enforcer *enforcer);
char *rules_run(const char *script);

/*
 * Adds to the open transaction what has changed. The two lists have what plan_sandbox() gave before and gives
 * now, for the sandboxes that changed, and are added to.
 */
void rules_change_layout(struct enforcer *enforcer, struct elements *from, struct elements *to);
/* These commit the open transaction, and return 0 or -errno. After a failure the rules need repair. */
int rules_update_containment(struct enforcer *enforcer);
int rules_commit(struct enforcer *enforcer);

/* What the kernel's sets contain now. */
void rules_read_containment(struct enforcer *enforcer, struct elements *out);
/* The kernel's governed addresses and subnets, each with its interface and owner. */
void rules_read_sources(struct enforcer *enforcer, struct elements *out);
/* Renews the chains that hang on devices, cut or not. */
void rules_cut_devices(struct enforcer *enforcer);
/* Call when another program has changed some table. */
void rules_inspect(struct enforcer *enforcer);
