/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/reload.h"

#include "base/thread.h"
#include "daemon/adoption.h"
#include "daemon/attachments.h"
#include "daemon/cluster.h"
#include "daemon/links.h"
#include "daemon/lockout.h"
#include "daemon/notifier.h"
#include "daemon/output.h"
#include "daemon/quotas.h"
#include "daemon/rules.h"
#include "daemon/sources.h"
#include "daemon/tracking.h"
#include "judge/backlog.h"

#include <errno.h>
#include <sys/eventfd.h>

#define REVIEWS_AT_ONCE 2048 /* flows */
#define FLOWS_FOR_A_METER 16 /* what taking a lease back costs */

TAILQ_HEAD(call_list, call);

struct reload {
	int done_fd;
	sd_event_source *source;
	bool running, reviewing, again;
	struct call_list served, waiting; /* by the running read, and by the next */
	pthread_t thread;

	/* The thread's, while it runs. */
	char *path;
	struct config *config;
	struct report report;
	char *faults;
	size_t faults_size;
};

static void *read_configuration(void *argument) {
	struct reload *reload = argument;
	reload->config = config_load(reload->path, &reload->report);
	eventfd_write(reload->done_fd, 1);
	return NULL;
}

static void begin(struct reload *reload) {
	TAILQ_CONCAT(&reload->served, &reload->waiting, link);
	reload->running = true;
	reload->again = false;
	reload->report = (struct report){ .to = must(open_memstream(&reload->faults, &reload->faults_size)) };
	reload->thread = thread_start(read_configuration, reload);
}

static void check_fixed(const struct config *old, const struct config *new, struct report *report) {
	const char *key = NULL;
	if (strcmp(old->state_dir, new->state_dir) != 0)
		key = "state_dir";
	else if (strcmp(old->socket, new->socket) != 0)
		key = "socket";
	else if (old->queue != new->queue)
		key = "queue";
	else if (old->conntrack_mask != new->conntrack_mask || old->packet_bit != new->packet_bit)
		key = "marks";
	else
		return;
	fprintf(report->to, "%s: error: %s cannot change while egwd runs\n  fix: restart it instead\n",
	        new->path, key);
	report->errors++;
}

static bool is_same_place(const struct sandbox_config *old, const struct sandbox_config *new) {
	return old->address_count == new->address_count &&
	       (!old->address_count ||
	        memcmp(old->addresses, new->addresses, old->address_count * sizeof *old->addresses) == 0) &&
	       strcmp(old->interface.name, new->interface.name) == 0 &&
	       strcmp(old->node ? old->node->self.name : "", new->node ? new->node->self.name : "") == 0;
}

static void note_if_staying(const struct world *world, const struct sandbox_config *new) {
	struct sandbox *sandbox = sandbox_named(world, new->name);
	if (sandbox && sandbox->config)
		sandbox->review_due = is_same_place(sandbox->config, new);
}

static void withdraw_from_leavers(struct daemon *daemon) {
	AUTO_FREE struct sandbox **leavers = NULL;
	size_t count = 0;
	HASH_EACH(sandbox, daemon->world.sandboxes)
		if (!sandbox->review_due)
			*APPEND(leavers, count) = sandbox;
	leases_withdraw(&daemon->world, leavers, count);
}

/* A sandbox that stays in place keeps the leases that still fit, so the kernel sees only what changed. */
static void apply(struct daemon *daemon, struct config *config) {
	struct world *world = &daemon->world;
	bool new_sources = false;
	EACH(node, config->nodes, config->node_count)
		note_if_staying(world, &(*node)->self);
	EACH(sandbox, config->sandboxes, config->sandbox_count) {
		note_if_staying(world, *sandbox);
		EACH(address, (*sandbox)->addresses, (*sandbox)->address_count)
			new_sources |= !sandbox_at(world, address);
	}
	withdraw_from_leavers(daemon);
	daemon->config = config;
	world_configure(world, config);
	rules_update(daemon);
	sources_save_configured(daemon);
	HASH_EACH(sandbox, world->sandboxes) {
		if (!sandbox->review_due)
			tracking_review(daemon, sandbox);
		if (!sandbox->config)
			quotas_forget(daemon, sandbox);
	}
	if (new_sources)
		adoption_sweep(daemon);
	notifier_tend(daemon);
}

/* Returns whether it has been applied. `reload->config` is then the old one. */
static bool take_configuration(struct daemon *daemon) {
	struct reload *reload = daemon->reload;
	pthread_join(reload->thread, NULL);
	if (reload->config) {
		check_fixed(daemon->config, reload->config, &reload->report);
		cluster_extend(daemon, reload->config, &reload->report);
		attachments_extend(daemon, reload->config, &reload->report);
		links_check(daemon, reload->config, &reload->report);
		lockout_check(daemon, reload->config, &reload->report);
	}
	fclose(reload->report.to);
	if (!reload->config || reload->report.errors)
		return false;
	struct config *old = daemon->config;
	apply(daemon, reload->config);
	reload->config = old;
	return true;
}

/* A share at a time, so that packets get their turn in between. Returns whether any may be left. */
static bool review_some(struct daemon *daemon) {
	AUTO_FREE struct sandbox **share = NULL;
	size_t count = 0, effort = 0;
	for (struct sandbox *sandbox = daemon->world.sandboxes; sandbox && effort < REVIEWS_AT_ONCE;
	     sandbox = sandbox->hh.next)
		if (sandbox->review_due) {
			*APPEND(share, count) = sandbox;
			effort += sandbox->flow_count + FLOWS_FOR_A_METER * sandbox->meter_count;
		}
	leases_review(&daemon->world, share, count);
	EACH(sandbox, share, count) {
		(*sandbox)->review_due = false;
		tracking_review(daemon, *sandbox);
	}
	return effort >= REVIEWS_AT_ONCE;
}

static void finish(struct daemon *daemon, bool good) {
	struct reload *reload = daemon->reload;
	AUTO_FREE char *faults = reload->faults;
	const char *outcome = good ? "reloaded" : "the reload failed, and the old rules stay";
	json_t *event = event_new("reload");
	put_text(event, "decision", good ? "allow" : "deny");
	put_text(event, "reason", good ? NULL : faults);
	output_event(daemon, event);
	if (!good)
		output_warn(daemon, "%s:\n%s", outcome, faults);
	TAILQ_EACH_SAFE(call, &reload->served, link) {
		TAILQ_REMOVE(&reload->served, call, link);
		call->answer(call, json_pack("{sissso}", "status", good ? EXIT_SUCCESS : EXIT_USAGE,
		                             "message", outcome, "report", json_text(faults)));
	}
	config_free(reload->config);
	eventfd_read(reload->done_fd, &(eventfd_t){ 0 });
	reload->running = reload->reviewing = false;
	if (reload->again)
		begin(reload);
}

/* The thread's signal is left unread until the end, so the loop keeps coming back here. */
static int on_read(sd_event_source *source, int fd, uint32_t events, void *context) {
	struct daemon *daemon = context;
	struct reload *reload = daemon->reload;
	(void)source, (void)fd, (void)events;
	daemon_read_clock(daemon);
	if (!reload->reviewing) {
		reload->reviewing = take_configuration(daemon);
		if (!reload->reviewing)
			finish(daemon, false);
		return 0;
	}
	bool more = review_some(daemon);
	backlog_hurry(&daemon->world);
	if (!more && !adoption_is_under_way(daemon))
		finish(daemon, true);
	return 0;
}

void reload_request(struct daemon *daemon, struct call *call) {
	struct reload *reload = daemon->reload;
	if (call)
		TAILQ_INSERT_TAIL(&reload->waiting, call, link);
	/* A read that has begun may have missed the edit. */
	reload->again = true;
	if (!reload->running)
		begin(reload);
}

int reload_open(struct daemon *daemon) {
	struct reload *reload = daemon->reload = must_alloc(sizeof *reload);
	TAILQ_INIT(&reload->served);
	TAILQ_INIT(&reload->waiting);
	reload->path = must_copy(daemon->config->path);
	reload->done_fd = eventfd(0, EFD_CLOEXEC);
	if (reload->done_fd < 0)
		return -errno;
	return sd_event_add_io(daemon->loop, &reload->source, reload->done_fd, EPOLLIN, on_read, daemon);
}

void reload_close(struct daemon *daemon) {
	struct reload *reload = daemon->reload;
	if (!reload || (reload->running && !reload->reviewing))
		return; /* the thread may be stuck on a file, and the process is about to end */
	if (reload->reviewing) {
		free(reload->faults);
		config_free(reload->config);
	}
	sd_event_source_unref(reload->source);
	release_fd(&reload->done_fd);
	free(reload->path);
	free(reload);
	daemon->reload = NULL;
}
