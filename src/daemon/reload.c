/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/reload.h"

#include "base/thread.h"
#include "control/notifier.h"
#include "core/additions.h"
#include "core/policy_files.h"
#include "core/sources.h"
#include "enforce/apply.h"
#include "enforce/links.h"
#include "enforce/lockout.h"
#include "enforce/resync.h"
#include "enforce/transition.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#define STALE_SHOWN 20
#define ATTACHMENTS_AT_ONCE 512
#define SAVE_EFFORT 32

TAILQ_HEAD(call_list, call);

struct reload {
	struct core *core;
	int done_fd;
	sd_event_source *source;
	enum { IDLE, READING, CHANGING, SAVING, REVIEWING } phase;
	bool again;
	struct transition transition;
	void *unsaved; /* the next of the saver's attachments */
	char *stale;   /* a line for each of the first few that keep an old policy */
	size_t stale_count;
	struct call_list served, waiting; /* by the running read, and by the next */
	pthread_t thread;
	pthread_t freer; /* of the last configuration, which can be large */
	bool freeing;

	/* The thread's, while it runs. */
	atomic_bool copying; /* the saver's attachments, which must not change meanwhile */
	char *path;
	struct config *config;
	json_t *attachments, *changed; /* as they were at the beginning, and those whose files differ */
	json_t *facts, *old_sources, *sources; /* the last is NULL if they are the same */
	struct report report;
	char *faults;
	size_t faults_size;
};

static void extend(struct reload *reload) {
	struct config *config = reload->config;
	AUTO_JSON json_t *attachments = must(json_copy(reload->attachments));
	json_object_update(attachments, reload->changed);
	additions_extend(reload->facts, attachments, config, &reload->report);
	AUTO_JSON json_t *sources = sources_of(config);
	reload->sources = json_equal(sources, reload->old_sources) ? NULL : json_incref(sources);
	/* Files that are sound alone may still be too much together. */
	EACH(sandbox, config->sandboxes, config->sandbox_count)
		if (sandbox_is_closed(*sandbox) && json_object_get(reload->changed, (*sandbox)->name))
			report_error(&(struct place){ .report = &reload->report, .path = (*sandbox)->name },
			             NULL, "its policy is faulty: %s", (*sandbox)->policy->fault);
}

/* With sockets of its own. */
static void check_interfaces(const struct config *config, struct report *report) {
	AUTO(enforcer_close) struct enforcer enforcer = { ENFORCER_INIT };
	if (enforcer_open(&enforcer, -1)) {
		fputs("error: the interfaces cannot be checked\n  fix: see the daemon's log\n", report->to);
		report->errors++;
		return;
	}
	links_check(&enforcer, config, report);
	lockout_check(&enforcer, config, report);
}

static void *read_configuration(void *argument) {
	struct reload *reload = argument;
	/* A request that is stored never changes, so the threads may share them. */
	reload->attachments = must(json_copy(reload->core->saver.attachments));
	reload->copying = false;
	reload->config = config_load(reload->path, &reload->report);
	if (reload->config)
		reload->changed = policy_files_read(reload->attachments, reload->config, &reload->report);
	if (reload->config && !reload->report.errors)
		extend(reload);
	if (reload->config && !reload->report.errors)
		check_interfaces(reload->config, &reload->report);
	eventfd_write(reload->done_fd, 1);
	return NULL;
}

static void begin(struct reload *reload) {
	TAILQ_CONCAT(&reload->served, &reload->waiting, link);
	reload->phase = READING;
	reload->copying = true;
	reload->again = false;
	reload->report = (struct report){ .to = must(open_memstream(&reload->faults, &reload->faults_size)) };
	reload->core->saver.edited = must(json_object());
	reload->old_sources = json_incref(sources_saved(&reload->core->saver));
	reload->facts = additions_copy_facts(&reload->core->saver);
	reload->thread = thread_start(read_configuration, reload);
}

static void check_fixed(const struct config *old, const struct config *new, struct report *report) {
	const char *key = NULL;
	/* Its command may have written to the policy's files. */
	if (old->of_exec) {
		fputs("error: an exec reads no file again\n  fix: use `egwd attach NAME --replace`\n",
		      report->to);
		report->errors++;
		return;
	}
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

/* Returns whether it may be applied. */
static bool accept_configuration(struct reload *reload) {
	struct core *core = reload->core;
	if (reload->config && !reload->report.errors) {
		check_fixed(core->config, reload->config, &reload->report);
		additions_catch_up(&core->saver, reload->config, &reload->report);
	}
	fclose(reload->report.to);
	return reload->config && !reload->report.errors;
}

/* After the switch, `reload->config` is the old one. */
static void change_some(struct reload *reload) {
	struct core *core = reload->core;
	bool more = transition_proceed(&core->enforcer, &reload->transition);
	if (core->state.config == reload->config) {
		struct config *old = core->config;
		core->config = reload->config;
		reload->config = old;
		notifier_tick(core->log.notifier);
	}
	if (more)
		return;
	reload->phase = SAVING;
	reload->unsaved = json_object_iter(core->saver.attachments);
}

static void note_if_stale(struct reload *reload, const char *name, const json_t *request) {
	if (!*get_text(request, "stale") || reload->stale_count++ >= STALE_SHOWN)
		return;
	AUTO_FREE char *earlier = reload->stale;
	reload->stale = must_format("%s  %s: %s\n", earlier ?: "", name, get_text(request, "stale"));
}

static void save_some(struct reload *reload) {
	struct saver *saver = &reload->core->saver;
	for (size_t effort = 0; reload->unsaved && effort < ATTACHMENTS_AT_ONCE; effort++) {
		const char *name = json_object_iter_key(reload->unsaved);
		/* What was attached or replaced meanwhile is newer than what the thread has read. */
		json_t *fresh =
			json_object_get(saver->edited, name) ? NULL : json_object_get(reload->changed, name);
		if (fresh)
			saver_set_attachment(saver, name, json_incref(fresh));
		effort += fresh ? SAVE_EFFORT : 0;
		note_if_stale(reload, name, json_object_iter_value(reload->unsaved));
		reload->unsaved = json_object_iter_next(saver->attachments, reload->unsaved);
	}
	if (reload->unsaved)
		return;
	if (reload->sources)
		sources_save_configured(saver, reload->sources);
	reload->phase = REVIEWING;
	reload->core->config_is_held = false;
}

/* Says which attached sandboxes keep an old policy, or returns NULL if none does. */
static char *list_stale(const struct reload *reload) {
	AUTO_FREE char *more = reload->stale_count > STALE_SHOWN
	                               ? must_format("  and %zu more; see `egwd status`\n",
	                                             reload->stale_count - STALE_SHOWN)
	                               : NULL;
	return reload->stale
	               ? must_format(
				 "these attached sandboxes keep their old policy, and all else is in "
				 "force:\n%s%s"
				 "  fix: let the daemon read the file, or use `egwd attach NAME --replace`",
				 reload->stale, more ?: "")
	               : NULL;
}

struct leftovers {
	struct config *config;
	json_t *json[6];
};

static void *free_leftovers(void *argument) {
	AUTO_FREE struct leftovers *leftovers = argument;
	config_free(leftovers->config);
	EACH(json, leftovers->json, COUNT(leftovers->json))
		json_decref(*json);
	return NULL;
}

static void await_freeing(struct reload *reload) {
	if (reload->freeing)
		pthread_join(reload->freer, NULL);
	reload->freeing = false;
}

static void release_read(struct reload *reload) {
	await_freeing(reload);
	struct leftovers *leftovers = must_alloc(sizeof *leftovers);
	*leftovers =
		(struct leftovers){ reload->config,
		                    { reload->facts, reload->attachments, reload->changed,
		                      reload->old_sources, reload->sources, reload->core->saver.edited } };
	reload->freer = thread_start(free_leftovers, leftovers);
	reload->freeing = true;
	reload->changed = reload->sources = reload->core->saver.edited = NULL;
	free(reload->stale);
	reload->stale = NULL;
	reload->stale_count = 0;
}

static void end_read(struct reload *reload) {
	release_read(reload);
	eventfd_read(reload->done_fd, &(eventfd_t){ 0 });
	reload->phase = IDLE;
	if (reload->again)
		begin(reload);
}

/* For when the cluster's nodes have changed under the thread. */
static void start_over(struct reload *reload) {
	fclose(reload->report.to);
	free(reload->faults);
	reload->again = true;
	end_read(reload);
}

static void finish(struct reload *reload, bool good) {
	struct core *core = reload->core;
	AUTO_FREE char *faults = reload->faults;
	AUTO_FREE char *stale = good ? list_stale(reload) : NULL;
	const char *outcome = !good ? "the reload failed, and the old rules stay" : stale ?: "reloaded";
	int status = !good ? EXIT_USAGE : stale ? EXIT_FAILURE : EXIT_SUCCESS;
	struct event_line event = event_begin("reload", NULL, unix_time());
	line_text(&event.line, "decision", good ? "allow" : "deny");
	line_text(&event.line, "reason", good ? stale : faults);
	log_event(&core->log, &event, WEIGHT_NOTICE);
	if (!good)
		log_warning(&core->log, "%s:\n%s", outcome, faults);
	if (stale)
		log_warning(&core->log, "%s", stale);
	TAILQ_EACH_SAFE(call, &reload->served, link) {
		TAILQ_REMOVE(&reload->served, call, link);
		call->answer(call, json_pack("{sissso}", "status", status, "message", outcome, "report",
		                             json_text(faults)));
	}
	end_read(reload);
}

static void take_configuration(struct reload *reload) {
	struct core *core = reload->core;
	pthread_join(reload->thread, NULL);
	if (!additions_have_same_nodes(&core->saver, reload->facts)) {
		start_over(reload);
	} else if (accept_configuration(reload)) {
		reload->phase = CHANGING;
		reload->transition = (struct transition){ .from = core->config, .to = reload->config };
		core->config_is_held = true;
	} else {
		finish(reload, false);
	}
}

static void proceed(struct reload *reload) {
	struct enforcer *enforcer = &reload->core->enforcer;
	if (apply_is_ending(enforcer)) /* their evidence is to have the policy that they had */
		return;
	if (reload->phase == READING)
		take_configuration(reload);
	else if (reload->phase == CHANGING)
		change_some(reload);
	else if (reload->phase == SAVING)
		save_some(reload);
	else if (!apply_is_under_way(enforcer) && !resync_is_under_way(enforcer))
		finish(reload, true);
}

/* The thread's signal is left unread until the end, so the loop keeps coming back here. */
static int on_read(sd_event_source *source, int fd, uint32_t events, void *context) {
	struct reload *reload = context;
	(void)source, (void)fd, (void)events;
	enforcer_read_clock(&reload->core->enforcer);
	proceed(reload);
	return 0;
}

bool reload_holds_edits(const struct reload *reload) {
	return reload->copying || reload->core->config_is_held;
}

void reload_complete(struct reload *reload) {
	while (reload->core->config_is_held) {
		core_proceed(reload->core);
		proceed(reload);
	}
	while (reload->copying)
		sched_yield();
}

void reload_request(struct reload *reload, struct call *call) {
	if (call)
		TAILQ_INSERT_TAIL(&reload->waiting, call, link);
	/* A read that has begun may have missed the edit. */
	reload->again = true;
	if (reload->phase == IDLE)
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
	if (!reload || reload->phase == READING)
		return; /* the thread may be stuck on a file, and the process is about to end */
	if (reload->phase == REVIEWING) {
		free(reload->faults);
		release_read(reload);
	}
	await_freeing(reload);
	sd_event_source_unref(reload->source);
	release_fd(&reload->done_fd);
	free(reload->path);
	free(reload);
}
