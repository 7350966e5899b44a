/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Everything that the judge knows. Nothing in judge/ does I/O or reads a clock: `now_ms` is set from outside,
 * and what must happen in the kernel or on disk is left here for the daemon to pick up.
 */
#pragma once

#include "base/hash.h"
#include "judge/history.h"
#include "parse/facts.h"
#include "policy/config.h"

#include <sys/queue.h>

/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is being declared. The body may delete it. */
#define TAILQ_EACH_SAFE(item, list, link)                                                                    \
	for (__typeof__(&*TAILQ_FIRST(list)) item = TAILQ_FIRST(list), next_##item;                          \
	     item && (next_##item = TAILQ_NEXT(item, link), true); item = next_##item)
/* In the order of insertion. */
#define HASH_EACH(item, table)                                                                               \
	for (__typeof__(&*(table)) item = (table), next_##item; item && (next_##item = item->hh.next, true); \
	     item = next_##item)
/* NOLINTEND(bugprone-macro-parentheses) */

#define WHEEL_TICK_MS UINT64_C(125)
#define WHEEL_SLOTS 256

/* The first member of whatever outlives the daemon. */
struct record {
	TAILQ_ENTRY(record) link;
	int64_t row; /* 0 until it is first saved */
	enum record_kind {
		RECORD_SANDBOX,
		RECORD_METER,
		RECORD_BINDING,
		RECORD_FLOW,
		RECORD_HOST_STATS,
		RECORD_KINDS
	} kind;
	bool changed;
};

/* A sandbox's quarantine, or a node's cut. */
struct containment {
	bool active;
	bool lifting;   /* the operator has lifted it, but it holds until the disk agrees */
	bool untold;    /* its event and its evidence wait until its connections have ended */
	uint64_t since; /* Unix time, for people only; 0 until the daemon has enacted it */
	enum reason code;
	char *by, *reason, *host; /* `host` may be NULL */
};

TAILQ_HEAD(flow_list, flow);

/* Every byte that leaves is in one of these. */
enum account {
	ACCOUNT_PAYLOAD,
	ACCOUNT_FLOW_CONTROL, /* payload too: small segments of a connection that mostly receives */
	ACCOUNT_OVERHEAD,     /* whatever has no payload */
	ACCOUNT_COUNT
};

static inline const char *account_key(enum account account) {
	static const char *const keys[] = { "payload", "flow_control", "overhead" };
	return keys[account];
}

/* Work on all of a node's sandboxes, a few at a time. */
enum member_walk { MEMBERS_UNENACTED, MEMBERS_ENDING, MEMBER_WALK_COUNT };

/* An identity, whose state stays with it whatever its addresses. A node has one for what it sends itself. */
struct sandbox {
	struct record record;
	UT_hash_handle hh;
	char name[NAME_SIZE];
	const struct sandbox_config *config; /* NULL while it is absent */
	const struct sandbox_config *next;   /* what a reload under way has yet to give it */
	bool edition;                        /* see config_of() */
	uint64_t absent_since_ms;
	uint64_t placement; /* the state's `placements`, when it got its addresses */
	struct alias *alias;
	LIST_ENTRY(sandbox) of_alias;
	uint32_t subnet_id;   /* stands for all its subnets in the kernel; 0 if it never had one */
	struct sandbox *node; /* NULL on a bridge; a node's is itself */
	TAILQ_HEAD(, sandbox) members;
	TAILQ_ENTRY(sandbox) membership;
	struct sandbox *member_walks[MEMBER_WALK_COUNT]; /* the next of each, or NULL */
	size_t subnet_members;                           /* how many of those have subnets */
	struct containment containment;
	struct {
		bool quarantine, cut;               /* a cut only where its node shares a link */
	} enacted;                                  /* which of the kernel's sets have its addresses */
	bool release_untold;                        /* its pool's release has lifted it */
	bool ends_with_node;                        /* its node's evidence waits for it */
	bool is_unenacted, is_ending, is_in_review; /* it is in that list of the state's */
	TAILQ_ENTRY(sandbox) of_unenacted, of_ending, of_review;
	TAILQ_HEAD(, grant) grants; /* oldest first */
	TAILQ_HEAD(, pending) pending;

	struct binding *bindings;
	struct {
		struct binding_group *names, *places, *shares;
	} bound;
	struct exchange *exchanges; /* oldest first */

	struct flow_list open, closed; /* oldest first */
	struct flow_list half_closed;  /* some of the open ones, in the order that they became so */
	struct flow *unreviewed;       /* see flow_next_unreviewed() */
	size_t saved_flows;            /* from before the start, and not yet matched with conntrack */
	size_t flow_count, open_count, dns_flow_count, held_packets, stream_bytes;
	size_t proxied_bytes;  /* kept of its requests to proxies */
	uint64_t http_turn_ms; /* these two pace the reading of those */
	uint32_t http_parts;

	TAILQ_HEAD(, flow_queue) queues; /* that hold packets */
	TAILQ_ENTRY(sandbox) in_backlog;
	size_t queued_packets;
	uint64_t retry_ms, next_split_ms, throttled_until_ms;
	uint64_t barred_until_ms; /* from the parser, which failed on its bytes */

	TAILQ_HEAD(, meter) meters;
	size_t meter_count;
	LIST_HEAD(, meter) special_meters, meters_with_slots;
	struct tally *tallies;
	struct history losses, idle_losses; /* times that the kernel's counters went unread; see ledger.h */
	uint64_t busy_since_ms, active_ms;  /* the first is 0 while it is idle */
	bool busy_on_disk, among_busy;
	TAILQ_ENTRY(sandbox) of_busy;
	struct group *group;   /* a node's or a pool's; see groups.h */
	struct member *member; /* NULL unless it is in a pool */
	struct host_stats *stats_by_host;
	struct requests *requests; /* NULL unless the request layer has spoken of it */

	uint64_t refusals[REASON_COUNT];
	uint64_t quiet_until_ms, trips_quiet_until_ms; /* pace its refusal and tripwire events */
	uint64_t info_quiet_until_ms, replies_quiet_until_ms;
	uint64_t events_quiet_until_ms[2], events_skipped; /* pace the traffic and refusals that are saved */
	struct recent *recent;                             /* for evidence */
};

enum event_kind {
	EVENT_DNS,
	EVENT_FLOW,
	EVENT_FLOW_END,
	EVENT_FLOW_PROGRESS,
	EVENT_FINDING,
	EVENT_THROTTLE,
	EVENT_WARNING,
	EVENT_FLEET,
	EVENT_UNUSUAL,
	EVENT_TRIPWIRE
};

struct overrun {
	const struct budget *budget;
	enum limit limit;
	uint64_t value, used;
	uint64_t withheld;        /* what may have been used as well */
	enum on_exceed on_exceed; /* as it applies here; so does `value` */
	bool backstop;            /* packets behind a supervisor */
	enum account account;
	bool lacks_credit; /* its pool has room, but this control node holds too little of it */
	const char *cause; /* of that, or NULL */
};

struct event {
	enum event_kind kind;
	struct sandbox *sandbox; /* NULL for an unknown source */
	const char *interface, *host;
	const struct tuple *tuple;
	const struct tuple *proxy; /* the real connection, if `tuple` is what a proxy was asked for */
	enum reason refusal;
	uint16_t dns_type;
	bool encrypted_hello;
	bool nameless;      /* the stream began, and gave no SNI or Host that it was judged by */
	bool audit;         /* the refusal was only reported */
	uint64_t sandboxes; /* in a crowd */
	uint64_t bytes_out, bytes_in;
	uint64_t payload_out, payload_ms; /* in all; and over how long its growth since the last event came */
	const struct overrun *overrun;
	enum unusual { UNUSUAL_HOST, UNUSUAL_RATE, UNUSUAL_FLEET_HOST } unusual;
	uint64_t usual_bytes;
};

/* What one run of the daemon leaves for the next, beside the records. */
struct run_facts {
	uint64_t clock_offset_ms; /* from CLOCK_BOOTTIME to `now_ms` */
	bool rebooted;
	struct words epoch_counter; /* a counter in the kernel, which shows that the others there are the
	                               records' */
	bool leases_known;          /* the records tell every open lease */
};

/* Work on every sandbox is done a few at a time, so that packets get their turn in between. */
enum walk { WALK_EXPIRY, WALK_FLEET, WALK_RELOAD, WALK_COUNT };

struct state {
	const struct config *config;
	const struct config *last_config; /* NULL unless some sandboxes may still be under it */
	bool edition;                     /* changes with `config` */
	uint64_t now_ms;
	void (*tell)(void *listener, const struct event *event);
	void *listener;
	/* Writes the body for egwd.internal, which the caller frees. NULL where nobody serves that. */
	char *(*describe)(const struct state *state, const struct sandbox *sandbox);
	const struct kernel *kernel; /* see leases.h; NULL where nothing is enforced */
	void *kernel_context;
	struct run_facts run;
	struct parser parser;
	uint64_t unknown_barred_until_ms;

	struct sandbox *sandboxes;
	struct alias *aliases;
	struct source *sources;
	uint64_t placements, reviewed_placements; /* so far, and when reviews were last not due */
	void *subnets;                            /* for tsearch(3) */
	uint32_t subnet_ids;
	struct departure *departures; /* the longest silent first */
	struct flow *flows;
	struct saved_flow *saved_flows; /* from the store, and not yet matched with conntrack */
	struct meter *meters;           /* by id */
	uint64_t last_meter_id;
	struct namesakes *namesakes; /* this and the next two: see meter_lists.h */
	TAILQ_HEAD(, meter) live_meters;
	size_t live_count;
	TAILQ_HEAD(, sandbox) busy; /* the longest inactive first */
	struct {
		bool running, reading;
		size_t left;
		uint64_t began_ms;
	} round;                           /* of leases_tick() */
	struct sandbox *walks[WALK_COUNT]; /* the next of each, or NULL */
	enum { FLEET_IDLE, FLEET_COUNTING, FLEET_MARKING } fleet_phase;
	struct fleet_host *fleet_hosts;
	TAILQ_HEAD(, pool) pools;
	bool pools_busy;           /* some pool may have work for sharing_proceed() or pools_enact() */
	struct activity *activity; /* NULL where no history is kept */
	TAILQ_HEAD(, grant) grants;
	uint64_t grants_due_ms; /* none needs a look before then */

	TAILQ_HEAD(, sandbox) backlog; /* those with packets that wait for room */
	struct {
		struct sandbox *next;   /* in the running round, or NULL */
		uint64_t due_ms;        /* none needs another before then */
		bool hurried, hurrying; /* the next round, and the running one, serve all */
	} backlog_round;
	size_t queued_packets;
	struct meter_ids {
		uint64_t *ids;
		size_t count;
	} draining, short_of_disk; /* meters to be lent more once the queue is empty, or after a commit */
	size_t saved_meters;       /* the first of those, whose commit has come */

	struct flow_list wheel[WHEEL_SLOTS]; /* flows by when they next need a look */
	uint64_t wheel_tick;

	uint64_t refusals[REASON_COUNT];
	uint64_t quiet_until_ms, trips_quiet_until_ms, events_suppressed;

	TAILQ_HEAD(, sandbox) unenacted; /* their containment has changed, the latest first */
	TAILQ_HEAD(, sandbox) ending;    /* the rules stop them, but they may still have flows and leases */
	TAILQ_HEAD(, sandbox) in_review; /* they have changed, and some of their flows await a look */
	bool containment_pending;        /* some containment is to be enacted at once */
	bool save_due;                   /* traffic may soon wait for the next commit */
	bool checkpoint_due; /* the next commit must not stay in a log that could be damaged unnoticed */
	TAILQ_HEAD(, record) changed;
	size_t changed_count;
	struct dropped_row {
		enum record_kind kind;
		int64_t row;
	} * dropped;
	size_t dropped_count;
};

void state_init(struct state *state, void (*tell)(void *, const struct event *), void *listener);
void state_add_source(struct state *state, struct sandbox *sandbox, const struct address *address);
void state_remove_source(struct state *state, const struct address *address);
void state_add_subnet(struct state *state, struct sandbox *sandbox, const struct range *range);
void state_remove_subnet(struct state *state, const struct range *range);

struct sandbox *sandbox_named(const struct state *state, const char *name);
/* Absent, if it is new. */
struct sandbox *sandbox_get(struct state *state, const char *name);
struct sandbox *sandbox_at(const struct state *state, const struct address *address);

/* One that is under way goes on. It meets the sandboxes that are made meanwhile, unless it has ended. */
void walk_begin(struct state *state, enum walk walk);
/* NULL at the end. */
struct sandbox *walk_next(struct state *state, enum walk walk);

/* The same for a node and its sandboxes, but it always begins afresh. */
void member_walk_begin(struct sandbox *node, enum member_walk walk);
struct sandbox *member_walk_next(struct sandbox *node, enum member_walk walk);

/* A reload takes the sandboxes one by one, and each is wholly under one configuration or the other. */
static inline const struct config *config_of(const struct state *state, const struct sandbox *sandbox) {
	return sandbox->edition == state->edition ? state->config : state->last_config;
}

/* Whether an operator has reason to see it. */
static inline bool sandbox_is_known(const struct sandbox *sandbox) {
	return sandbox->config || sandbox->next || sandbox->containment.active || sandbox->requests;
}

/* Its configuration, or else the one that a reload is about to give it, or NULL. */
static inline const struct sandbox_config *sandbox_place(const struct sandbox *sandbox) {
	return sandbox->config ?: sandbox->next;
}

static inline bool sandbox_is_node(const struct sandbox *sandbox) {
	return sandbox->node == sandbox;
}

static inline bool reviews_are_due(const struct state *state) {
	return !TAILQ_EMPTY(&state->in_review) || state->last_config;
}

/* Has its waiting packets tried again at once. */
static inline void sandbox_retry(struct state *state, struct sandbox *sandbox) {
	sandbox->retry_ms = state->backlog_round.due_ms = 0;
}

void record_change(struct state *state, struct record *record);
void record_saved(struct state *state, struct record *record);
void record_drop(struct state *state, struct record *record);
