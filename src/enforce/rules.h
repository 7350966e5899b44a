/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Keeps the kernel's tables in step with the configuration, the quarantines and the cuts. */
#pragma once

#include "enforce/enforcer.h"

/* Sets `rules.layout`, `rules.cuts` and each `enacted` from the state, and changes nothing in the kernel. */
void rules_plan(struct enforcer *enforcer);
/* Makes or renews the guard's table. Returns 0 or -errno. */
int rules_install_guard(struct enforcer *enforcer);
/* Replaces the tables with what is planned and all sandboxes. Returns a fault to free, or NULL. */
char *rules_load(struct enforcer *enforcer);
char *rules_run(const char *script);

/* Plans, and adds to the open transaction what turns those elements into all that is contained. */
void rules_replace_containment(struct enforcer *enforcer, const struct elements *in_kernel);
/*
 * These commit the open transaction, and return 0 or -errno. After a failure the rules need repair.
 * `before` has what plan_sandbox() gave for those sandboxes, and is added to.
 */
int rules_change_layout(struct enforcer *enforcer, struct sandbox *const *sandboxes, size_t count,
                        struct elements *before);
int rules_change_containment(struct enforcer *enforcer, struct sandbox *const *sandboxes, size_t count);
int rules_commit(struct enforcer *enforcer);

/* What the kernel's sets contain now. */
void rules_read_containment(struct enforcer *enforcer, struct elements *out);
/* The kernel's governed addresses and subnets, each with its interface and owner. */
void rules_read_sources(struct enforcer *enforcer, struct elements *out);
/* Renews the chains that hang on devices, cut or not. */
void rules_cut_devices(struct enforcer *enforcer);
/* Call when another program has changed some table. */
void rules_inspect(struct enforcer *enforcer);
