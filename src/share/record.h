/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A control node's record as JSON, in etcd and in the daemon's store. */
#pragma once

#include "base/json.h"
#include "share/peers.h"

json_t *record_json(const struct peer *peer);
/* False if it is not one, or is in a later format. */
bool record_from(const json_t *in, struct peer *out);

/* All records with their ages, for the daemon to keep and show. Its clock is `offset_ms` ahead. */
char *memory_text(const struct peers *peers, uint64_t now_ms, uint64_t offset_ms);
void memory_load(struct peers *peers, const char *text, uint64_t offset_ms);
