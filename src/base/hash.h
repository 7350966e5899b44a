/* SPDX-License-Identifier: GPL-2.0-or-later */
/* uthash with a keyed hash, so that a sandbox cannot choose keys that collide. Include this, not uthash.h. */
#pragma once

#include "base/util.h"

unsigned hash_bytes(const void *key, size_t size);
/* The same in every run, so it may be saved. Not for a table's buckets. */
uint64_t hash_text_unkeyed(const char *text);

#define HASH_FUNCTION(key, size, hash) ((hash) = hash_bytes(key, size))
#define uthash_fatal(message) must(NULL)
#include <uthash.h>

/* Each sandbox has several tables, and most hold a few entries. */
#undef HASH_INITIAL_NUM_BUCKETS
#undef HASH_INITIAL_NUM_BUCKETS_LOG2
#define HASH_INITIAL_NUM_BUCKETS 4U
#define HASH_INITIAL_NUM_BUCKETS_LOG2 2U
