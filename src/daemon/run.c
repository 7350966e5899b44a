/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Start, loop, stop. Being killed at any point of the start leaves the rules closed and the books right. */
#include "daemon/adoption.h"
#include "daemon/confinement.h"
#include "daemon/control.h"
#include "daemon/enact.h"
#include "daemon/lease_queue.h"
#include "daemon/links.h"
#include "daemon/lockout.h"
#include "daemon/notifier.h"
#include "daemon/output.h"
#include "daemon/packets.h"
#include "daemon/quotas.h"
#include "daemon/reload.h"
#include "daemon/rules.h"
#include "daemon/sources.h"
#include "daemon/standin.h"
#include "daemon/state.h"
#include "daemon/tracking.h"
#include "judge/backlog.h"
#include "judge/bindings.h"
#include "judge/exchanges.h"
#include "judge/fleet.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <systemd/sd-daemon.h>

#define HEADERS_SIZE 128 /* all that a lease needs of a packet */
#define KEEP_ABSENT_MS (24 * HOUR_MS)

static void each_second(struct daemon *daemon) {
	quotas_read(daemon);
	fleet_review(&daemon->world);
	leases_tend(&daemon->world);
	control_tend(daemon);
	notifier_tend(daemon);
}

static void each_minute(struct daemon *daemon) {
	struct world *world = &daemon->world;
	HASH_EACH(sandbox, world->sandboxes) {
		bindings_expire(world, sandbox);
		exchanges_expire(world, sandbox);
		meters_expire(world, sandbox);
		/* Nobody announces the end of one that only the request layer knows, so its total stays. */
		if (!sandbox->config && !sandbox->containment.active &&
		    !(sandbox->requests && sandbox->meter_count) &&
		    world->now_ms > sandbox->absent_since_ms + KEEP_ABSENT_MS)
			sandbox_forget(world, sandbox);
	}
	malloc_trim(0); /* a large status or reload leaves holes behind */
}

static void on_commit(struct daemon *daemon) {
	state_committed(daemon);
	if (daemon->state.fault || store_is_busy(daemon->state.store))
		return;
	leases_saved(&daemon->world);
	backlog_hurry(&daemon->world);
}

static void on_devices(struct daemon *daemon) {
	machine_refresh(&daemon->machine);
	rules_follow_devices(daemon);
}

static void on_conntrack(struct daemon *daemon) {
	tracking_read_events(daemon);
	packets_tend(daemon);
}

struct duty {
	struct daemon *daemon;
	void (*perform)(struct daemon *daemon);
	int fd;
	uint64_t every_ms;
};

static int on_readable(sd_event_source *source, int fd, uint32_t events, void *context) {
	const struct duty *duty = context;
	(void)source, (void)fd, (void)events;
	daemon_read_clock(duty->daemon);
	duty->perform(duty->daemon);
	return 0;
}

static int on_timer(sd_event_source *source, uint64_t usec, void *context) {
	const struct duty *duty = context;
	(void)usec;
	on_readable(source, -1, 0, context);
	sd_event_source_set_time_relative(source, duty->every_ms * 1000);
	return sd_event_source_set_enabled(source, SD_EVENT_ONESHOT);
}

/* A share at a time, so that packets get their turn in between. */
static int on_tick(sd_event_source *source, uint64_t usec, void *daemon) {
	(void)usec;
	daemon_read_clock(daemon);
	sd_event_source_set_time_relative(source, packets_tend(daemon) ? 0 : WHEEL_TICK_MS * 1000);
	return sd_event_source_set_enabled(source, SD_EVENT_ONESHOT);
}

static int on_signal(sd_event_source *source, const struct signalfd_siginfo *info, void *context) {
	struct daemon *daemon = context;
	(void)source;
	if (info->ssi_signo != SIGHUP)
		return sd_event_exit(daemon->loop, 0);
	reload_request(daemon, NULL);
	return 0;
}

static int add_duty(struct duty *duty) {
	sd_event *loop = duty->daemon->loop;
	if (duty->every_ms)
		return sd_event_add_time_relative(loop, NULL, CLOCK_MONOTONIC, duty->every_ms * 1000, 1000,
		                                  on_timer, duty);
	return sd_event_add_io(loop, NULL, duty->fd, EPOLLIN, on_readable, duty);
}

static const int signals[] = { SIGHUP, SIGINT, SIGTERM };

static int turn(struct daemon *daemon) {
	bool adopting = adoption_is_under_way(daemon);
	daemon_read_clock(daemon);
	if (adopting)
		adoption_proceed(daemon);
	rules_tend(daemon);
	uint64_t sleep_ms = lease_queue_tend(daemon);
	enact_pending(daemon);
	state_tend(daemon);
	if (adopting || adoption_is_under_way(daemon))
		sleep_ms = 0;
	return sd_event_run(daemon->loop, sleep_ms == UINT64_MAX ? UINT64_MAX : sleep_ms * 1000);
}

static void warn_of_closed(struct daemon *daemon) {
	HASH_EACH(sandbox, daemon->world.sandboxes)
		if (sandbox_is_closed(sandbox->config))
			output_warn(daemon, "%s is closed until its policy is mended: %s", sandbox->name,
			            sandbox->config->policy->fault);
}

static void announce_ready(struct daemon *daemon) {
	warn_of_closed(daemon);
	malloc_trim(0);
	notifier_tend(daemon);
	json_t *event = event_new("ready");
	put_text(event, "version", EGWD_VERSION);
	put_number(event, "nodes", daemon->config->node_count);
	put_number(event, "sandboxes", daemon->config->sandbox_count);
	output_event(daemon, event);
	sd_notify(0, "READY=1");
}

static int serve(struct daemon *daemon) {
	struct duty duties[] = {
		{ daemon, packets_serve, .fd = mnl_socket_get_fd(daemon->judge_queue.socket) },
		{ daemon, lease_queue_serve, .fd = mnl_socket_get_fd(daemon->lease_queue.socket) },
		{ daemon, on_conntrack, .fd = mnl_socket_get_fd(daemon->conntrack.events) },
		{ daemon, rules_inspect, .fd = mnl_socket_get_fd(daemon->nft.changes) },
		{ daemon, on_devices, .fd = mnl_socket_get_fd(daemon->machine.changes) },
		{ daemon, on_commit, .fd = store_fd(daemon->state.store) },
		{ daemon, each_second, .every_ms = SECOND_MS },
	};
	struct duty tidying = { daemon, each_minute, .every_ms = MINUTE_MS };
	int error = sd_event_add_time_relative(daemon->loop, NULL, CLOCK_MONOTONIC, 0, 1, on_tick, daemon);
	EACH(duty, duties, COUNT(duties))
		error = error < 0 ? error : add_duty(duty);

	/* Verdicts need not wait until every connection is taken over. What changes the sandboxes must. */
	control_take_commands(daemon, false);
	while (error >= 0 && adoption_is_under_way(daemon))
		error = turn(daemon);
	control_take_commands(daemon, true);
	error = error < 0 ? error : add_duty(&tidying);
	EACH(number, signals, COUNT(signals))
		error = error < 0 ? error
		                  : sd_event_add_signal(daemon->loop, NULL, *number, on_signal, daemon);
	error = error < 0 ? error : sd_event_set_watchdog(daemon->loop, true);
	if (error >= 0)
		announce_ready(daemon);
	while (error >= 0 && sd_event_get_state(daemon->loop) != SD_EVENT_FINISHED)
		error = turn(daemon);
	return error < 0 ? fail("the event loop failed: %s", strerror(-error)) : EXIT_SUCCESS;
}

/* systemd keeps the socket between daemons, and with it the guard table: in egwd-guard.socket, or else in
 * the file descriptor store of a unit that has one. */
static int open_nft(struct daemon *daemon) {
	int inherited = sd_listen_fds(true) > 0 && sd_is_socket(SD_LISTEN_FDS_START, AF_NETLINK, 0, -1) > 0
	                        ? SD_LISTEN_FDS_START
	                        : -1;
	if (daemon_open_nft(daemon, inherited))
		return EXIT_FAILURE;
	int fd = mnl_socket_get_fd(daemon->nft.socket);
	if (inherited < 0)
		sd_pid_notify_with_fds(0, 0, "FDSTORE=1\nFDNAME=nftables\nFDPOLL=0", &fd, 1);
	return 0;
}

static int open_kernel(struct daemon *daemon) {
	const struct config *config = daemon->config;
	int error = queue_open(&daemon->judge_queue, config->queue, QUEUE_WHOLE_PACKETS);
	if (!error)
		error = queue_open(&daemon->lease_queue, config->queue + 1, HEADERS_SIZE);
	if (error == -EPERM || error == -EBUSY)
		return fail("queue %u or %u is taken: is another egwd already running?\n  fix: stop that "
		            "one, or if it is another program, set `queue` in %s",
		            config->queue, config->queue + 1, config->path);
	if (error)
		return fail("the kernel has no NFQUEUE: %s\n  fix: load nfnetlink_queue "
		            "(CONFIG_NETFILTER_NETLINK_QUEUE)",
		            strerror(-error));
	error = conntrack_open(&daemon->conntrack);
	if (error)
		return fail(
			"cannot reach conntrack: %s\n  fix: load nf_conntrack_netlink (CONFIG_NF_CT_NETLINK)",
			strerror(-error));
	error = injector_open(&daemon->injector, config->packet_bit);
	if (error)
		return fail("cannot open a raw socket: %s\n  fix: allow AF_INET, AF_INET6 and CAP_NET_RAW",
		            strerror(-error));
	return 0;
}

static int take_over(struct daemon *daemon) {
	struct ledger_facts *facts = &daemon->state.facts;
	AUTO(elements_free) struct elements in_kernel = { 0 };
	sources_load(daemon);
	rules_read_containment(daemon, &in_kernel);
	enact_from_kernel(daemon, &in_kernel);
	rules_plan(daemon);
	int error = guard_install(&daemon->nft, daemon->config->packet_bit, &daemon->rules.layout);
	if (error == -EPERM)
		return fail("table " NFT_GUARD_TABLE
		            " is taken: another egwd is already running\n  fix: stop that one first");
	if (error)
		return fail("cannot make table " NFT_GUARD_TABLE
		            ": %s\n  fix: egwd(8) lists the kernel features that it needs",
		            strerror(-error));

	/* The old counters may go only once the disk has what they said. */
	quotas_recover(daemon, facts->leases_known);
	facts->leases_known = true;
	if (!state_save_now(daemon))
		return EXIT_FAILURE;
	AUTO_FREE char *fault = rules_load(daemon);
	if (fault)
		return fail("%s", fault);
	error = nft_watch(&daemon->nft);
	if (error)
		return fail("cannot watch nftables: %s", strerror(-error));
	daemon->rules.broken = !daemon->rules.count || nft_count_rules(&daemon->nft) != daemon->rules.count;
	adoption_take_over(daemon);
	facts->leases_known = false;
	return state_save_now(daemon) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static void complain(void *daemon, const char *fault) {
	output_warn(daemon, "%s", fault);
}

static int start_parser(struct daemon *daemon) {
	daemon->parser = (struct parser_process){ .complain = complain, .context = daemon };
	daemon->world.parser = parser_of(&daemon->parser);
	AUTO_FREE char *fault = parser_start(&daemon->parser);
	return fault ? fail("%s\n  fix: install egwd again", fault) : 0;
}

static int start(struct daemon *daemon) {
	if (daemon_need_privilege())
		return EXIT_FAILURE;
	notifier_start_early(daemon);
	if (!confine_daemon(daemon->config) || open_nft(daemon) || open_kernel(daemon))
		return EXIT_FAILURE;
	if (!lockout_check(daemon, daemon->config, &(struct report){ .to = stderr }))
		return EXIT_USAGE;
	int status = links_check(daemon, daemon->config, &(struct report){ .to = stderr });
	if (status)
		return status;
	output_open(daemon);
	if (daemon_load(daemon) || start_parser(daemon) || take_over(daemon)) {
		if (daemon->state.lock_fd != -EWOULDBLOCK)
			standin_shut(daemon, true);
		return EXIT_FAILURE;
	}
	int error = sd_event_new(&daemon->loop);
	error = error < 0 ? error : reload_open(daemon);
	error = error < 0 ? error : control_open(daemon);
	return error < 0 ? fail("%s: %s\n  fix: set `socket` to a place that this user may write",
	                        daemon->config->socket, strerror(-error))
	                 : 0;
}

/* Leases stay in the kernel, so that open connections go on. The disk learns how large they are. */
static int stop(struct daemon *daemon) {
	sd_notify(0, "STOPPING=1");
	daemon_read_clock(daemon);
	quotas_read(daemon);
	HASH_EACH(meter, daemon->world.meters)
		EACH(books, meter->accounts, ACCOUNT_COUNT)
			if (books->tag)
				record_change(&daemon->world, &meter->record);
	adoption_hand_over(daemon);
	daemon->state.facts.leases_known = true;
	bool saved = state_save_now(daemon);
	while (saved && !TAILQ_EMPTY(&daemon->calls))
		saved = state_save_now(daemon);
	return saved ? EXIT_SUCCESS : EXIT_FAILURE;
}

int daemon_run(struct config *config) {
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

	daemon_init(daemon, config);
	daemon->serving = true;
	int status = start(daemon);
	if (!status) {
		status = serve(daemon);
		status |= stop(daemon);
	}
	notifier_close(daemon);
	control_close(daemon);
	reload_close(daemon);
	sd_event_unref(daemon->loop);
	daemon_free(daemon);
	return status;
}
