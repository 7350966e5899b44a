/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The least ruleset that keeps everything shut, kept in the store for a boot with no readable configuration.
 * Each sandbox's part is a fact of its own, so that a change to one costs the same however many there are.
 */
#pragma once

#include "enforce/plan.h"
#include "store/saver.h"

void closing_save(struct saver *saver, const char *script);
void closing_save_part(struct saver *saver, const char *name, const struct elements *elements);
/* Drops the parts of sandboxes that have no record. */
void closing_drop_strays(struct saver *saver);
/* The whole script, which the caller frees; or NULL. */
char *closing_read(const char *state_dir);
