/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the parts of the model share. Tests use only model.h. */
#pragma once

#include "model.h"

#define FIRST_PACKET 1000

/* One account of one meter, as nftables has it. Its tag is its place in the list, plus one. */
struct object {
	uint64_t meter;
	enum account account;
	char sandbox[NAME_SIZE];
	struct reading counter;
	uint64_t quota, consumed;
	bool granted;
};

struct machinery {
	struct settings settings;
	struct object *objects;
	size_t object_count;
	bool broken;
	uint64_t table; /* changes whenever the counters are replaced */

	struct stream_state {
		uint64_t meter; /* that its conntrack mark selects; 0 while it is not connected */
		uint32_t seq;
		uint16_t port;
	} streams[CHANNELS][STREAMS];
	uint16_t last_port;
	uint64_t granted[CHANNELS]; /* and not yet sent */
	struct sent *queued;        /* by id */
	size_t queued_count, first_alive;

	json_t *disk, *batch; /* rows by table and key; `batch` is NULL unless a commit is running */
	uint64_t disk_table, batch_table, *saving;
	size_t saving_count;
	uint64_t next_second_ms, next_run_ms;
};

extern const struct kernel model_kernel;

/* Logs a packet that leaves. `counted_by` may be NULL. */
void leave(struct model *model, struct sent packet, struct object *counted_by);
bool pass_on_lease(struct model *model, struct sent packet);
struct stream_state *state_of(struct model *model, const struct flow *flow);
void end_flow(void *context, struct flow *flow);
