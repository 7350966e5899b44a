/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The real judge, leases, backlog and rows, between a model of the kernel and one of the disk. The model logs
 * every packet that leaves, and tests read only that log.
 */
#pragma once

#include "../policy/support.h"
#include "judge/judge.h"
#include "judge/leases.h"
#include "store/saver.h"

#define SANDBOXES 2
#define HOSTS 4 /* a.example, b.example, and two under *.w.example */
#define CHANNELS ((size_t)SANDBOXES * HOSTS)
#define STREAMS 3 /* connections in each channel */
#define AUTO_MODEL AUTO(model_free)

/* In the log, the account of payload that a grant paid for. */
#define ACCOUNT_GRANTED ACCOUNT_COUNT

/* A channel is what one sandbox sends to one host. */
struct sent {
	size_t channel, stream;
	enum account account;
	uint64_t bytes, at_ms;
};

struct model {
	uint64_t now_ms;
	struct sent *log;
	size_t log_count, quarantines;
	bool disk_is_quick; /* every commit ends at once */
	struct config *config;
	struct state state;
	struct saver saver;
	struct machinery *machinery;
};

/* Each is YAML for the inside of a mapping. `budget` is the policy's, for every host. NULL leaves one out. */
struct settings {
	const char *budget, *operators, *nodes;
	const char *more_endpoints; /* each with a comma after it */
	const char *pool;           /* of both sandboxes */
};

struct config *model_config(const struct settings *settings);
struct model *model_new(const struct settings *settings);
void model_free(struct model **model);

/* These return how many bytes left at once. */
uint64_t model_send(struct model *model, size_t channel, size_t stream, enum account account, uint32_t bytes);
uint64_t model_look_up(struct model *model, size_t channel);
void model_close(struct model *model, size_t channel, size_t stream);
bool model_is_waiting(struct model *model, size_t channel, size_t stream);

void model_wait(struct model *model, uint64_t ms);
/* Begins a commit, or ends the one that is running. */
void model_turn_disk(struct model *model);
void model_reload(struct model *model, const struct settings *settings);
/* Fails the test if more ever leaves under a channel's grants than they gave, or once they have ended. */
void model_grant(struct model *model, size_t channel, uint64_t bytes, uint64_t for_ms);
void model_revoke(struct model *model, size_t channel);
void model_flush(struct model *model);
/* As when another program removes a table. The daemon is not told. */
void model_empty_queue(struct model *model);
void model_reset_counter(struct model *model, size_t which);
/* Open connections go on sending while the daemon is down. */
void model_crash(struct model *model, bool kernel_survives);

/* The most bytes that left in any span of that length, of the channels and accounts that have a bit. */
uint64_t model_busiest(const struct model *model, unsigned channels, unsigned accounts, uint64_t span_ms);
