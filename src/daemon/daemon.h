/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The daemon is one loop on one thread, which joins kernel/ to judge/. Whatever can block has a thread of its
 * own that shares no state with it: the store, output, and reading a new configuration.
 */
#pragma once

#include "base/json.h"
#include "daemon/parser.h"
#include "daemon/store.h"
#include "judge/judge.h"
#include "judge/leases.h"
#include "kernel/conntrack.h"
#include "kernel/inject.h"
#include "kernel/machine.h"
#include "kernel/queue.h"
#include "kernel/ruleset.h"

#include <systemd/sd-event.h>

/* Beside the rows, what the store knows about the run that wrote it. */
struct ledger_facts {
	uint64_t clock_offset_ms; /* from CLOCK_BOOTTIME to the ledger's clock */
	bool rebooted;
	struct words witness; /* a counter in the kernel, which shows that the others there are the rows' */
	bool leases_known;    /* the rows tell every open lease */
};

struct daemon {
	struct config *config;
	struct world world;
	bool serving; /* false in a command that stands in for the daemon */

	struct nft nft;
	struct conntrack conntrack;
	struct queue judge_queue, lease_queue;
	struct injector injector;
	struct machine machine;
	struct parser_process parser;

	struct {
		struct elements layout, containment; /* as the kernel has them */
		size_t count;
		bool broken;
		uint64_t retry_ms, restored;
		unsigned severed; /* a digest of the devices that are cut */
	} rules;

	struct {
		struct store *store;
		int lock_fd;
		struct ledger_facts facts;
		json_t *attachments; /* the attach requests in force, by name */
		int64_t last_row;
		uint64_t begun, committing; /* commits are numbered */
		uint64_t begun_ms, errors;
		bool urgent, settle, unsaved;
		uint64_t *meters; /* the ids in the running commit */
		size_t meter_count;
		char *fault; /* while commits fail */
	} state;

	struct {
		struct flow_row *rows; /* that wait to be matched with conntrack */
		bool listing, again;
		bool at_start; /* so a mark with no flow may be the last daemon's doing */
	} adoption;

	struct {
		json_t *facts;  /* see cluster.h */
		json_t *faults; /* as `egwd cluster` last told them */
		uint64_t heard_ms, quiet_until_ms;
		struct waiting_packet {
			uint32_t id; /* the queue's */
			struct tuple tuple;
			uint64_t until_ms;
		} waiting[256]; /* see new_pods.h */
		size_t waiting_count;
		uint64_t next_look_ms;
	} cluster;

	uint64_t metered_bytes,
		metered_before; /* the last two readings of the counter that all meters share */
	uint32_t last_tag;
	struct tuple *marks_due;
	size_t marks_due_count;
	uint64_t marks_due_since_ms;

	sd_event *loop;
	struct output *output;
	struct control *control;
	struct reload *reload;
	struct notifier *notifier;
	TAILQ_HEAD(, call) calls; /* that wait for the store */
};

/* daemon.c. Those that return an int give an exit status, and have said what went wrong. */
void daemon_init(struct daemon *daemon, struct config *config);
/* Takes the lock, and reads the store into the world. */
int daemon_load(struct daemon *daemon);
/* The same, but returns a fault for the caller to free, or NULL. */
char *daemon_try_load(struct daemon *daemon);
int daemon_need_privilege(void);
int daemon_open_nft(struct daemon *daemon, int inherited);
void daemon_read_clock(struct daemon *daemon);
void daemon_free(struct daemon *daemon);

/* run.c. Takes the configuration. */
int daemon_run(struct config *config);
