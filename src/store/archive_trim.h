/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Keeps the history within its age and its size. Call these inside a transaction. */
#pragma once

#include "store/archive_file.h"

/* Removes what is too old, and the oldest of what there is too much of. */
void archive_expire(struct archive_file *file, int64_t now);
/* The part of that which is about events. */
void archive_expire_events(struct archive_file *file, int64_t now);
/* Removes the oldest usage until the rows take at most `bytes`, or for a limited time. */
void archive_make_room(struct archive_file *file, int64_t now, uint64_t bytes);
