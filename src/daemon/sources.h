/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Finds the judge's departures, and keeps them in the store. */
#pragma once

#include "daemon/daemon.h"

/* At the start, before the first commit. What the last daemon's file had, and this one's lacks, has left. */
void sources_load(struct daemon *daemon);
/* Call whenever a file has been taken into use. */
void sources_save_configured(struct daemon *daemon);
/* Call before `next` replaces `rules.layout`. */
void sources_note_departures(struct daemon *daemon, const struct elements *next);
