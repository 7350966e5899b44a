/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/reload.h"

#include "base/thread.h"
#include "control/notifier.h"
#include "core/additions.h"
#include "core/sources.h"
#include "enforce/apply.h"
#include "enforce/links.h"
#include "enforce/lockout.h"
#include "enforce/resync.h"

#include <errno.h>
#include <sys/eventfd.h>

TAILQ_HEAD(call_list, call);

struct reload {
	struct core *core;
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

/* Returns whether it has been applied. `reload->config` is then the old one. */
static bool take_configuration(struct reload *reload) {
	struct core *core = reload->core;
	pthread_join(reload->thread, NULL);
	if (reload->config) {
		check_fixed(core->config, reload->config, &reload->report);
		additions_extend(&core->saver, reload->config, &reload->report);
		links_check(&core->enforcer, reload->config, &reload->report);
		lockout_check(&core->enforcer, reload->config, &reload->report);
	}
	fclose(reload->report.to);
	if (!reload->config || reload->report.errors)
		return false;
	struct config *old = core->config;
	struct change change = { 0 };
	change_all(&core->enforcer, &change, reload->config);
	core->config = reload->config;
	apply_change(&core->enforcer, &change);
	sources_save_configured(&core->saver);
	notifier_tick(core->log.notifier);
	reload->config = old;
	return true;
}

static void finish(struct reload *reload, bool good) {
	struct core *core = reload->core;
	AUTO_FREE char *faults = reload->faults;
	const char *outcome = good ? "reloaded" : "the reload failed, and the old rules stay";
	struct event_line event = event_begin("reload", NULL, unix_time());
	line_text(&event.line, "decision", good ? "allow" : "deny");
	line_text(&event.line, "reason", good ? NULL : faults);
	log_event(&core->log, &event, WEIGHT_NOTICE);
	if (!good)
		log_warning(&core->log, "%s:\n%s", outcome, faults);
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
	struct reload *reload = context;
	struct enforcer *enforcer = &reload->core->enforcer;
	(void)source, (void)fd, (void)events;
	enforcer_read_clock(enforcer);
	if (!reload->reviewing) {
		reload->reviewing = take_configuration(reload);
		if (!reload->reviewing)
			finish(reload, false);
		return 0;
	}
	if (!apply_reviews(enforcer) && !resync_is_under_way(enforcer))
		finish(reload, true);
	return 0;
}

void reload_request(struct reload *reload, struct call *call) {
	if (call)
		TAILQ_INSERT_TAIL(&reload->waiting, call, link);
	/* A read that has begun may have missed the edit. */
	reload->again = true;
	if (!reload->running)
		begin(reload);
}

int reload_open(struct core *core, sd_event *loop, struct reload **out) {
	struct reload *reload = *out = must_alloc(sizeof *reload);
	reload->core = core;
	TAILQ_INIT(&reload->served);
	TAILQ_INIT(&reload->waiting);
	reload->path = must_copy(core->config->path);
	reload->done_fd = eventfd(0, EFD_CLOEXEC);
	if (reload->done_fd < 0)
		return -errno;
	return sd_event_add_io(loop, &reload->source, reload->done_fd, EPOLLIN, on_read, reload);
}

void reload_close(struct reload *reload) {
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
}
