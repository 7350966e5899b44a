/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The state's records as rows of the store, and back. */
#pragma once

#include "store/saver.h"

void row_save(struct saver *saver, struct record *record);
/* A row_reader for each kind of record, whose context is the saver. Flows are only put aside. */
extern row_reader *const row_loaders[RECORD_KINDS];
