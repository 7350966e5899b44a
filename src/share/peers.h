/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What this control node knows of the others in one pool. It does no I/O.
 *
 * Each control node has one record in etcd, with what it has used and the credit that it holds. One
 * transaction writes that record and reads all the others. So whoever takes credit has seen every earlier
 * claim, and every later one sees its own. It takes no more than those leave.
 *
 * Clocks are never compared. A record's age is the time since this control node first saw it. What it had
 * used counts for one window from then. Its credit could be spent until that lapses, so it counts that much
 * longer.
 *
 * etcd can go back to a snapshot. So a record is kept until one with a higher sequence number comes, and is
 * written back if etcd has lost it. What was lost may also be a claim that nobody had read. So whoever sees a
 * loss begins a new epoch, and nobody takes credit until each peer has written in that epoch.
 */
#pragma once

#include "policy/pool_part.h"

#define HEARTBEAT_MS (10 * SECOND_MS)
#define SILENT_AFTER_MS (15 * SECOND_MS)

struct peer {
	struct words id, name;
	struct words writer; /* the process that wrote it */
	uint64_t sequence, epoch;
	bool gone; /* all of it has lapsed, but for what counts against a total */
	struct pool_part part;

	uint64_t seen_ms;
	int64_t revision; /* in etcd; 0 if it is not there */
	bool in_etcd;     /* as it is here */
	bool moving;      /* it has been seen to change, so its age is real */
};

struct peers {
	struct peer *items;
	size_t count;
};

struct peer *peers_find(const struct peers *peers, const char *id);
/* Takes in a record that etcd has at that revision. */
void peers_take(struct peers *peers, const struct peer *record, int64_t revision, uint64_t now_ms);
bool peer_is_silent(const struct peer *peer, uint64_t now_ms);
/* Its part, less what has lapsed by now. A silent one's credit counts as used. */
struct pool_part peer_part(const struct peer *peer, uint64_t now_ms);
/* Makes it gone if all of it has lapsed. That is then to be written to etcd. */
void peer_retire(struct peer *peer, uint64_t now_ms);

/* Call after each reading of etcd, with the epoch so far. Returns the present one. */
uint64_t peers_epoch(struct peers *peers, uint64_t epoch, uint64_t now_ms);
/* One that may have taken credit of which nobody knows, or NULL. */
const struct peer *peers_awaited(const struct peers *peers, const char *own_id, uint64_t epoch,
                                 uint64_t now_ms);

/* The sum of all but `own`, with the lowest limits and the newest order of all. */
struct pool_part peers_sum(const struct peers *peers, const char *own_id, const struct pool_part *own,
                           uint64_t now_ms);
/* How much of a measure is left for `own`, its present credit included. UINT64_MAX if nothing limits it. */
uint64_t part_room(const struct pool_part *own, const struct pool_part *others, enum measure measure);
