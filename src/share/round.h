/* SPDX-License-Identifier: GPL-2.0-or-later */
/* One pool's rounds: the daemon's report goes to etcd, and what the others leave comes back as credit. */
#pragma once

#include "base/json.h"
#include "share/demand.h"
#include "share/etcd.h"
#include "share/peers.h"

/* What all of this control node's pools have in common. */
struct share {
	const struct etcd_config *config;
	struct etcd *etcd;
	char *notice_key; /* changes to wake every control node, as for an order */
	struct words id, name, writer;
	uint64_t clock_offset_ms; /* of the daemon's clock */
	uint64_t notices;         /* how often that key has changed */
};

struct shared_pool {
	struct words name;
	struct peers peers; /* this control node among them */
	struct demand demand[MEASURE_COUNT];
	struct pool_part reported;
	uint64_t granted[MEASURE_COUNT]; /* since that report */
	bool waiting;                    /* a member waits for room */
	uint64_t reported_ms, tried_ms, ordered_ms;
	uint64_t notices;  /* as of the last round */
	uint64_t sequence; /* of the last record that this process put */
	uint64_t epoch;
	bool again;   /* the last round gave no credit for a reason that has passed */
	bool starved; /* most of what is left is other control nodes' credit, so they are woken to give some
	               * back
	               */
	bool has_twin;
	char *fault;
};

/* Takes the daemon's report, and runs a round if one is due. Fills in what the daemon is to be told. */
void pool_serve(struct share *share, struct shared_pool *pool, const json_t *report, json_t *answer);
/* While the daemon is down the kernel may still hold its credit, so the record must not lapse. */
void pool_keep_alive(struct share *share, struct shared_pool *pool);
