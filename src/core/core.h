/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The judge's records, joined to the kernel, the store and the log. The daemon has one, and so has a command
 * that acts without it. */
#pragma once

#include "control/call.h"
#include "control/event_log.h"
#include "enforce/enforcer.h"
#include "judge/pools.h"
#include "store/saver.h"

struct core {
	struct config *config;
	bool config_is_held; /* by a reload, so nothing may be added to it or taken away */
	struct state state;
	struct enforcer enforcer;
	struct saver saver;
	struct event_log log;
	struct {
		uint64_t ticket, reported_ms;
	} share;                     /* the last report to `egwd share` */
	struct gathering *gathering; /* for the evidence of the node whose connections are ending */
	TAILQ_HEAD(, call) calls;    /* that wait for the store */
};

/* Takes the configuration. */
void core_init(struct core *core, struct config *config);
void core_free(struct core *core);
/* Opens the store if need be, and puts all its sandboxes in place. Returns a fault to free, or NULL. */
char *core_load(struct core *core);

/* Call when store_fd() is readable. */
void core_committed(struct core *core);
/* Commits and waits. Returns whether it worked; if not, it has said why. */
bool core_commit_now(struct core *core);
/* The same, once core_proceed() has nothing left to do. */
bool core_save_now(struct core *core);

typedef void core_resume(struct core *core, struct call *call, const char *fault);
/* Calls `resume` once the records as they are now are on the disk, or that has failed. */
void core_after_saving(struct core *core, struct call *call, core_resume *resume);
/* The same, but first waits until every change has reached the rules and the flows. */
void core_after_changes(struct core *core, struct call *call, core_resume *resume);
/* The same, but first waits until the connections of all that are contained have ended. */
void core_after_endings(struct core *core, struct call *call, core_resume *resume);
/* Does a step of what those two wait for. Returns whether more is left. */
bool core_proceed(struct core *core);

/* Logs an event with the pool's order. `sandbox` may be NULL. */
void core_tell_of_order(struct core *core, const char *what, const struct sandbox *sandbox,
                        const struct pool *pool);
