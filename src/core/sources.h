/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Keeps in the store which addresses are governed, and which have left. */
#pragma once

#include "store/saver.h"

/* At the start, before the first commit. What the last daemon's file had, and this one's lacks, has left. */
void sources_load(struct saver *saver);
/* Any thread may call this. */
json_t *sources_of(const struct config *config);
/* Call with that whenever a file has been taken into use. */
void sources_save_configured(struct saver *saver, json_t *sources);
/* What was last given to that. It never changes. */
json_t *sources_saved(const struct saver *saver);
void sources_add_departure(struct saver *saver, const char *interface, struct range range);
