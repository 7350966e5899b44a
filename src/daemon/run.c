/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Start, loop, stop. A kill at any point of the start leaves the rules closed and the accounts right. */
#include "base/privilege.h"
#include "control/notifier.h"
#include "core/closing.h"
#include "core/grants.h"
#include "core/offline.h"
#include "core/sources.h"
#include "daemon/attachments.h"
#include "daemon/confinement.h"
#include "daemon/daemon.h"
#include "daemon/exposition.h"
#include "daemon/inheritance.h"
#include "daemon/reload.h"
#include "enforce/apply.h"
#include "enforce/lease_queue.h"
#include "enforce/links.h"
#include "enforce/lockout.h"
#include "enforce/packets.h"
#include "enforce/quotas.h"
#include "enforce/resync.h"
#include "enforce/rules.h"
#include "enforce/tracking.h"
#include "judge/backlog.h"
#include "judge/fleet.h"
#include "judge/membership.h"
#include "judge/resync.h"
#include "judge/sharing.h"

#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <systemd/sd-daemon.h>

static const int signals[] = { SIGHUP, SIGINT, SIGTERM };

/* Each thing that the loop does begins with this. */
static void wake(struct daemon *daemon) {
	daemon->parser.waited_ms = 0;
	enforcer_read_clock(&daemon->core.enforcer);
}

static void each_second(struct daemon *daemon) {
	fleet_begin_review(&daemon->core.state);
	sharing_tick(&daemon->core.state);
	quotas_begin_round(&daemon->core.enforcer);
	recorder_tick(&daemon->recorder);
	control_tick(&daemon->control);
	notifier_tick(daemon->core.log.notifier);
}

static void each_minute(struct daemon *daemon) {
	walk_begin(&daemon->core.state, WALK_EXPIRY);
	malloc_trim(0); /* a large status or reload leaves holes behind */
}

static void on_commit(struct daemon *daemon) {
	struct core *core = &daemon->core;
	core_committed(core);
	if (store_is_busy(core->saver.store))
		return;
	packets_saved(&core->enforcer, !core->saver.fault);
	if (core->saver.fault)
		return;
	leases_saved(&core->state);
	backlog_hurry(&core->state);
}

static void on_devices(struct daemon *daemon) {
	apply_devices(&daemon->core.enforcer);
	daemon->edits.sweep_due = true;
}

/* One of the two functions runs when `fd` is readable, or else at that interval. */
struct task {
	struct daemon *daemon;
	void (*enforce)(struct enforcer *enforcer);
	void (*perform)(struct daemon *daemon);
	int fd;
	uint64_t every_ms;
};

static int on_readable(sd_event_source *source, int fd, uint32_t events, void *context) {
	const struct task *task = context;
	(void)source, (void)fd, (void)events;
	wake(task->daemon);
	if (task->enforce)
		task->enforce(&task->daemon->core.enforcer);
	else
		task->perform(task->daemon);
	return 0;
}

static int on_timer(sd_event_source *source, uint64_t usec, void *context) {
	const struct task *task = context;
	(void)usec;
	on_readable(source, -1, 0, context);
	sd_event_source_set_time_relative(source, task->every_ms * 1000);
	return sd_event_source_set_enabled(source, SD_EVENT_ONESHOT);
}

/* A few flows at a time, so that packets get their turn in between. */
static int on_tick(sd_event_source *source, uint64_t usec, void *context) {
	struct daemon *daemon = context;
	(void)usec;
	wake(daemon);
	sd_event_source_set_time_relative(source,
	                                  packets_tick(&daemon->core.enforcer) ? 0 : WHEEL_TICK_MS * 1000);
	return sd_event_source_set_enabled(source, SD_EVENT_ONESHOT);
}

static int on_signal(sd_event_source *source, const struct signalfd_siginfo *info, void *context) {
	struct daemon *daemon = context;
	(void)source;
	if (info->ssi_signo != SIGHUP)
		return sd_event_exit(daemon->control.loop, 0);
	reload_request(daemon->reload, NULL);
	return 0;
}

static void on_call(void *daemon, struct call *call) {
	wake(daemon);
	packets_tick(&((struct daemon *)daemon)->core.enforcer); /* so that what has ended shows as such */
	daemon_serve(daemon, call);
}

static json_t *on_scrape(void *context, char from[static PAGE_PLACE_SIZE]) {
	struct daemon *daemon = context;
	wake(daemon);
	return exposition_part(&daemon->core, from);
}

static int add_task(struct task *task) {
	sd_event *loop = task->daemon->control.loop;
	if (task->every_ms)
		return sd_event_add_time_relative(loop, NULL, CLOCK_MONOTONIC, task->every_ms * 1000, 1000,
		                                  on_timer, task);
	return sd_event_add_io(loop, NULL, task->fd, EPOLLIN, on_readable, task);
}

/* Returns whether more is left. */
static bool keep_accounts(struct core *core) {
	/* In this order, or a writer would keep its lease for a second after the finding. */
	bool more = fleet_review(&core->state) || leases_tick(&core->state);
	more |= leases_top_up_saved(&core->state);
	more |= state_expire(&core->state);
	apply_repairs(&core->enforcer);
	grants_tick(core);
	return more;
}

static int turn(struct daemon *daemon) {
	struct enforcer *enforcer = &daemon->core.enforcer;
	bool busy = resync_is_under_way(enforcer);
	wake(daemon);
	if (busy)
		resync_proceed(enforcer);
	bool packets_wait = packets_serve(enforcer);
	busy |= keep_accounts(&daemon->core);
	uint64_t sleep_ms = lease_queue_tick(enforcer);
	busy |= core_proceed(&daemon->core);
	busy |= edits_proceed(daemon);
	uint64_t recorder_ms = recorder_step(&daemon->recorder);
	sleep_ms = MIN(sleep_ms, recorder_ms);
	busy |= saver_tick(&daemon->core.saver, !TAILQ_EMPTY(&daemon->core.calls));
	busy |= resync_is_under_way(enforcer);
	/* The loop serves one source in a turn, so these would otherwise wait for several long ones. */
	if (busy) {
		wake(daemon);
		packets_read(enforcer);
		packets_serve(enforcer);
	}
	if (busy || packets_wait || !daemon->core.state.grants_due_ms)
		sleep_ms = 0;
	return sd_event_run(daemon->control.loop, sleep_ms == UINT64_MAX ? UINT64_MAX : sleep_ms * 1000);
}

static void announce_ready(struct core *core) {
	HASH_EACH(sandbox, core->state.sandboxes)
		if (sandbox_is_closed(sandbox->config) && !sandbox->config->container)
			log_warning(&core->log, "%s is closed until its policy is mended: %s", sandbox->name,
			            sandbox->config->policy->fault);
	malloc_trim(0);
	notifier_tick(core->log.notifier);
	struct event_line event = event_begin("ready", NULL, unix_time());
	line_text(&event.line, "version", EGWD_VERSION);
	line_number(&event.line, "nodes", core->config->node_count);
	line_number(&event.line, "sandboxes", core->config->sandbox_count);
	log_event(&core->log, &event, WEIGHT_NOTICE);
	sd_notify(0, "READY=1");
}

static int serve(struct daemon *daemon) {
	struct enforcer *enforcer = &daemon->core.enforcer;
	sd_event *loop = daemon->control.loop;
	struct task tasks[] = {
		{ daemon, packets_read, .fd = mnl_socket_get_fd(enforcer->judge_queue.socket) },
		{ daemon, lease_queue_serve, .fd = mnl_socket_get_fd(enforcer->lease_queue.socket) },
		{ daemon, rules_inspect, .fd = mnl_socket_get_fd(enforcer->nft.changes) },
		{ daemon, .perform = on_devices, .fd = mnl_socket_get_fd(enforcer->machine.changes) },
		{ daemon, .perform = on_commit, .fd = store_fd(daemon->core.saver.store) },
		{ daemon, .perform = edits_take_policy, .fd = daemon->edits.done_fd },
		{ daemon, .perform = each_second, .every_ms = SECOND_MS },
	};
	struct task tidying = { daemon, .perform = each_minute, .every_ms = MINUTE_MS };
	int error = sd_event_add_time_relative(loop, NULL, CLOCK_MONOTONIC, 0, 1, on_tick, daemon);
	EACH(task, tasks, COUNT(tasks))
		error = error < 0 ? error : add_task(task);

	/* Verdicts need not wait until every connection is taken over. What changes the sandboxes must. */
	control_take_commands(&daemon->control, false);
	while (error >= 0 && resync_is_under_way(enforcer))
		error = turn(daemon);
	control_take_commands(&daemon->control, true);
	daemon->edits.sweep_due = true;
	edits_proceed(daemon);
	error = error < 0 ? error : add_task(&tidying);
	EACH(number, signals, COUNT(signals))
		error = error < 0 ? error : sd_event_add_signal(loop, NULL, *number, on_signal, daemon);
	error = error < 0 ? error : sd_event_set_watchdog(loop, true);
	if (error >= 0)
		announce_ready(&daemon->core);
	while (error >= 0 && sd_event_get_state(loop) != SD_EVENT_FINISHED)
		error = turn(daemon);
	return error < 0 ? fail("the event loop failed: %s", strerror(-error)) : EXIT_SUCCESS;
}

/* Where the kernel will not take the tables in the way that keeps the queue's packets, they are dropped. */
static bool give_up_renewal(struct nft *nft, bool failed) {
	bool again = nft->keeping_hooks && (failed || nft->refused_renewal);
	if (again)
		nft->keeping_hooks = nft->refused_renewal = false;
	return again;
}

static int install_guard(struct enforcer *enforcer) {
	int error;
	do
		error = rules_install_guard(enforcer);
	while (give_up_renewal(&enforcer->nft, error));
	return error;
}

static char *load_rules(struct enforcer *enforcer) {
	char *fault = NULL;
	if (enforcer->nft.keeping_hooks)
		quotas_remove_all(enforcer);
	do {
		free(fault);
		fault = rules_load(enforcer);
	} while (give_up_renewal(&enforcer->nft, fault));
	enforcer->nft.keeping_hooks = false;
	return fault;
}

static int take_over(struct core *core) {
	struct enforcer *enforcer = &core->enforcer;
	AUTO(elements_free) struct elements in_kernel = { 0 };
	sources_load(&core->saver);
	closing_drop_strays(&core->saver);
	rules_read_containment(enforcer, &in_kernel);
	apply_found_containment(enforcer, &in_kernel);
	rules_plan(enforcer);
	int error = install_guard(enforcer);
	if (error == -EPERM)
		return fail("table " NFT_GUARD_TABLE
		            " is taken: another egwd is already running\n  fix: stop that one first");
	if (error)
		return fail("cannot make table " NFT_GUARD_TABLE
		            ": %s\n  fix: egwd(8) lists the kernel features that it needs",
		            strerror(-error));

	/* The old counters may go only once the disk has what they said. */
	quotas_recover(enforcer, core->state.run.leases_known);
	core->state.run.leases_known = true;
	if (!core_commit_now(core))
		return EXIT_FAILURE;
	AUTO_FREE char *fault = load_rules(enforcer);
	if (fault)
		return fail("%s", fault);
	error = nft_watch(&enforcer->nft);
	if (error)
		return fail("cannot watch nftables: %s", strerror(-error));
	enforcer->rules.needs_repair =
		!enforcer->rules.count || nft_count_rules(&enforcer->nft) != enforcer->rules.count;
	resync_start(enforcer);
	core->state.run.leases_known = false;
	return core_commit_now(core) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int load(struct daemon *daemon) {
	AUTO_FREE char *fault = core_load(&daemon->core);
	if (fault)
		return fail("%s", fault);
	recorder_open(&daemon->recorder, &daemon->core);
	if (daemon->exec_request)
		saver_set_attachment(&daemon->core.saver, get_text(daemon->exec_request, "name"),
		                     json_incref(daemon->exec_request));
	else
		attachments_read_again(&daemon->core);
	daemon->parser.log = &daemon->core.log;
	daemon->core.state.parser = parser_of(&daemon->parser);
	fault = parser_start(&daemon->parser);
	return fault ? fail("%s\n  fix: install egwd again", fault) : 0;
}

static int open_sockets(struct daemon *daemon) {
	struct core *core = &daemon->core;
	daemon->control = (struct control_server){ .log = &core->log, .serve = on_call, .context = daemon };
	int error = sd_event_new(&daemon->control.loop);
	notifier_serve(core->log.notifier, daemon->control.loop, on_scrape, daemon);
	error = error < 0 ? error : reload_open(core, daemon->control.loop, &daemon->reload);
	error = error < 0 ? error : edits_open(&daemon->edits);
	error = error < 0 ? error : control_open(&daemon->control, core->config->socket);
	return error < 0 ? fail("%s: %s\n  fix: set `socket` to a place that this user may write",
	                        core->config->socket, strerror(-error))
	                 : 0;
}

static int start(struct daemon *daemon) {
	struct core *core = &daemon->core;
	struct enforcer *enforcer = &core->enforcer;
	if (need_capabilities())
		return EXIT_FAILURE;
	/* Root may run it by hand after `systemctl stop egwd`. Only root can have systemd drop the guard. */
	if (privilege_held() & CAPABILITY(CAP_SETUID))
		guard_release();
	notifier_start_early(core->log.notifier);
	if (!confine_daemon(core->config) || inheritance_open(enforcer, core->config))
		return EXIT_FAILURE;
	if (!lockout_check(enforcer, core->config, &(struct report){ .to = stderr }))
		return EXIT_USAGE;
	int status = links_check(enforcer, core->config, &(struct report){ .to = stderr });
	if (status)
		return status;
	event_log_spool(&core->log);
	if (!load(daemon) && !take_over(core))
		return open_sockets(daemon);
	if (core->saver.lock_fd != -EWOULDBLOCK)
		offline_shut(core, true);
	return EXIT_FAILURE;
}

/* Leases stay in the kernel, so that open connections go on. The disk learns how large they are. */
static int stop(struct core *core) {
	sd_notify(0, "STOPPING=1");
	enforcer_read_clock(&core->enforcer);
	packets_hand_over(&core->enforcer);
	leases_read(&core->state, NULL);
	/* The next run could not read these counters, and would count every open lease as spent. */
	if (core->config->of_exec)
		HASH_EACH(sandbox, core->state.sandboxes)
			leases_withdraw(&core->state, &sandbox, 1);
	HASH_EACH(meter, core->state.meters)
		EACH(lease, meter->leases->of, ACCOUNT_COUNT)
			if (lease->tag)
				record_change(&core->state, &meter->record);
	resync_save_pending(&core->state);
	core->state.run.leases_known = true;
	bool saved = core_save_now(core);
	while (saved && !TAILQ_EMPTY(&core->calls))
		saved = core_save_now(core);
	return saved ? EXIT_SUCCESS : EXIT_FAILURE;
}

int daemon_run(struct config *config, json_t *exec_request) {
	AUTO_FREE struct daemon *daemon = must_alloc(sizeof *daemon);
	sigset_t handled;
	sigemptyset(&handled);
	EACH(number, signals, COUNT(signals))
		sigaddset(&handled, *number);
	sigprocmask(SIG_BLOCK, &handled, NULL);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	mallopt(M_ARENA_MAX, 1); /* so that flows can use the room that reading a configuration leaves */
	mallopt(M_MXFAST, 0);    /* or some later free() merges all that a reload left, while packets wait */

	daemon->exec_request = exec_request;
	daemon->edits.done_fd = -1;
	core_init(&daemon->core, config);
	int status = start(daemon);
	if (!status) {
		status = serve(daemon);
		reload_complete(daemon->reload);
		status |= stop(&daemon->core);
	} else {
		inheritance_give_up(daemon->core.config);
	}
	recorder_close(&daemon->recorder);
	edits_close(&daemon->edits);
	control_close(&daemon->control);
	reload_close(daemon->reload);
	parser_stop(&daemon->parser);
	json_decref(daemon->cluster.faults);
	json_decref(daemon->engines);
	core_free(&daemon->core);
	sd_event_unref(daemon->control.loop);
	return status;
}
