/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Bytes for each host and address, as conntrack counted them. For people; budgets rest on the ledger. */
#pragma once

#include "judge/state.h"

/* Beyond this many, a host is counted under the name that meters it, with no address. */
#define HOST_STATS_PER_SANDBOX 1024

struct host_stats {
	struct record record;
	UT_hash_handle hh;
	struct sandbox *sandbox;
	uint64_t connections, bytes_out, bytes_in; /* bytes of open flows are not in here yet */
	uint64_t open_out, open_in;                /* but in these, which are not saved */
	struct address address;                    /* with `host`, the key */
	char host[];
};

struct host_stats *host_stats_get(struct sandbox *sandbox, const char *host, const struct address *address);
void host_stats_clear(struct state *state, struct sandbox *sandbox);
