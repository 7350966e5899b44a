/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Keeps the kernel's tables in step with the configuration, the quarantines and the cuts. */
#pragma once

#include "daemon/daemon.h"

/* Sets `rules.layout` and `rules.containment` from the world, and changes nothing in the kernel. */
void rules_plan(struct daemon *daemon);
/* Replaces the tables with what is planned. Returns a fault for the caller to free, or NULL. */
char *rules_load(struct daemon *daemon);
char *rules_run(const char *script);

/* Changes only what differs. If that fails, the rules are marked as broken. */
void rules_update(struct daemon *daemon);
void rules_update_containment(struct daemon *daemon);
/* Commits the open transaction; likewise. */
bool rules_commit(struct daemon *daemon);

/* What the kernel's sets contain now. */
void rules_read_containment(struct daemon *daemon, struct elements *out);
/* Renews the chains that hang on devices, cut or not. */
void rules_sever(struct daemon *daemon);
/* Call when the interfaces have changed. */
void rules_follow_devices(struct daemon *daemon);
/* Call when another program has changed some table. */
void rules_inspect(struct daemon *daemon);
/* Puts broken rules back. */
void rules_tend(struct daemon *daemon);
