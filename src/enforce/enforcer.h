/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Makes the kernel agree with the judge. It knows nothing of the store, the sockets or the loop. */
#pragma once

#include "enforce/turns.h"
#include "judge/judge.h"
#include "judge/leases.h"
#include "kernel/conntrack.h"
#include "kernel/copies.h"
#include "kernel/inject.h"
#include "kernel/machine.h"
#include "kernel/queue.h"
#include "kernel/ruleset.h"

struct enforcer_listener {
	void (*warn)(void *context, const char *text);
	/* A quarantine or a cut is in force, and its connections have ended. */
	void (*contained)(void *context, struct sandbox *sandbox);
	/* The connections of this one, of the node that is to be told of next, have ended. */
	void (*member_ended)(void *context, struct sandbox *sandbox);
	/* The rules have let go of one that its pool's release has lifted. */
	void (*released)(void *context, struct sandbox *sandbox);
	/* The least ruleset that keeps everything shut, and what each sandbox adds to it. */
	void (*closing_changed)(void *context, const char *script);
	void (*closing_part_changed)(void *context, const char *name, const struct elements *elements);
	void (*departed)(void *context, const char *interface, struct range range);
	void (*repaired)(void *context, uint64_t took_ms);
};

struct waiting_packet {
	uint32_t id; /* the queue's */
	struct tuple tuple;
	uint64_t until_ms;
	struct interface bridge;
};

struct enforcer {
	struct state *state;
	const struct enforcer_listener *listener;
	void *context;
	bool listening;     /* on the queues; without that, the rules let no new connection out */
	bool queue_is_kept; /* the judge's, for the next daemon */

	struct nft nft;
	struct conntrack conntrack;
	struct queue judge_queue, lease_queue;
	struct turns turns; /* what has been read from the first */
	struct mnl_socket *copies;
	uint64_t events_read_ms; /* when none of conntrack's was last left unread */
	uint64_t next_tick_ms;
	struct injector injector;
	struct machine machine;

	struct {
		struct elements layout, cuts; /* as the kernel has them; see plan.h */
		size_t count;
		bool needs_repair; /* the tables may differ from those, so nothing is lent until they are
		                      replaced */
		uint64_t retry_ms, restored;
		unsigned cut_digest; /* a digest of the devices that are cut */
	} rules;

	struct {
		bool listing, again;
		bool at_start; /* so a mark with no flow may be the last daemon's doing */
		size_t strays; /* that this sweep has met */
	} resync;

	struct {
		uint64_t last, before; /* two readings of the counter that all meters share */
		uint32_t last_tag;
	} counters;

	struct {
		struct tuple *flows;
		size_t count;
		uint64_t since_ms;
	} marks_due;

	struct {
		struct waiting_packet packets[256];
		size_t count;
		uint64_t next_look_ms;
	} new_pods;

	struct {
		uint32_t ids[1024];
		size_t count;
	} awaiting_disk;
};

#define ENFORCER_INIT .injector = { .v4 = -1, .v6 = -1 }

/* These two return an exit status, and have said what went wrong. A socket is -1, or one to inherit. */
int enforcer_open(struct enforcer *enforcer, int nft_socket);
int enforcer_listen(struct enforcer *enforcer, const struct config *config, int judge_socket,
                    int lease_socket);
void enforcer_close(struct enforcer *enforcer);
void enforcer_read_clock(struct enforcer *enforcer);
void enforcer_warn(struct enforcer *enforcer, const char *format, ...) PRINTF(2, 3);
/* Says which of the two capabilities this process lacks, if any. Returns an exit status. */
int need_capabilities(void);
