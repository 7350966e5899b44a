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

#include <errno.h>
#include <sys/eventfd.h>

#define STALE_SHOWN 20

TAILQ_HEAD(call_list, call);

struct reload {
	struct core *core;
	int done_fd;
	sd_event_source *source;
	bool running, reviewing, again;
	struct call_list served, waiting; /* by the running read, and by the next */
	pthread_t thread;
	pthread_t freer; /* of the last configuration, which can be large */
	bool freeing;

	/* The thread's, while it runs. */
	char *path;
	struct config *config;
	json_t *attachments, *changed; /* as they were at the beginning, and those whose files differ */
	json_t *facts, *sources;
	struct report report;
	char *faults;
	size_t faults_size;
};

static void extend(struct reload *reload) {
	struct config *config = reload->config;
	AUTO_JSON json_t *attachments = must(json_copy(reload->attachments));
	json_object_update(attachments, reload->changed);
	additions_extend(reload->facts, attachments, config, &reload->report);
	reload->sources = sources_of(config);
	/* Files that are sound alone may still be too much together. */
	EACH(sandbox, config->sandboxes, config->sandbox_count)
		if (sandbox_is_closed(*sandbox) && json_object_get(reload->changed, (*sandbox)->name))
			report_error(&(struct place){ .report = &reload->report, .path = (*sandbox)->name },
			             NULL, "its policy is faulty: %s", (*sandbox)->policy->fault);
}

static void *read_configuration(void *argument) {
	struct reload *reload = argument;
	reload->config = config_load(reload->path, &reload->report);
	if (reload->config)
		reload->changed = policy_files_read(reload->attachments, reload->config, &reload->report);
	if (reload->config && !reload->report.errors)
		extend(reload);
	eventfd_write(reload->done_fd, 1);
	return NULL;
}

static void begin(struct reload *reload) {
	TAILQ_CONCAT(&reload->served, &reload->waiting, link);
	reload->running = true;
	reload->again = false;
	reload->report = (struct report){ .to = must(open_memstream(&reload->faults, &reload->faults_size)) };
	/* A request that is stored never changes, so the thread may share them. */
	reload->attachments = must(json_copy(reload->core->saver.attachments));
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

/* What was attached, replaced or detached meanwhile is newer than what the thread has read. */
static void drop_outdated(struct reload *reload) {
	const char *name;
	json_t *request;
	void *next;
	json_object_foreach_safe(reload->changed, next, name,
	                         request) if (json_object_get(reload->core->saver.attachments, name) !=
	                                      json_object_get(reload->attachments, name))
		json_object_del(reload->changed, name);
}

static void save_changed(struct reload *reload) {
	const char *name;
	json_t *request;
	json_object_foreach(reload->changed, name, request)
		saver_set_attachment(&reload->core->saver, name, json_incref(request));
}

/* Says which attached sandboxes keep an old policy, or returns NULL if none does. */
static char *list_stale(const struct core *core) {
	char *text = NULL;
	size_t size, count = 0;
	FILE *out = must(open_memstream(&text, &size));
	const char *name;
	json_t *request;
	json_object_foreach(core->saver.attachments, name, request)
		if (*get_text(request, "stale") && count++ < STALE_SHOWN)
			fprintf(out, "  %s: %s\n", name, get_text(request, "stale"));
	if (count > STALE_SHOWN)
		fprintf(out, "  and %zu more; see `egwd status`\n", count - STALE_SHOWN);
	fclose(out);
	AUTO_FREE char *list = text;
	return count ? must_format(
			       "these attached sandboxes keep their old policy, and all else is in force:\n%s"
			       "  fix: let the daemon read the file, or use `egwd attach NAME --replace`",
			       list)
	             : NULL;
}

/* Returns whether it has been applied. `reload->config` is then the old one. */
static bool take_configuration(struct reload *reload) {
	struct core *core = reload->core;
	if (reload->config && !reload->report.errors) {
		check_fixed(core->config, reload->config, &reload->report);
		drop_outdated(reload);
		additions_catch_up(&core->saver, reload->attachments, reload->config, &reload->report);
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
	save_changed(reload);
	notifier_tick(core->log.notifier);
	reload->config = old;
	return true;
}

struct leftovers {
	struct config *config;
	json_t *json[4];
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
	*leftovers = (struct leftovers){
		reload->config, { reload->facts, reload->attachments, reload->changed, reload->sources }
	};
	reload->freer = thread_start(free_leftovers, leftovers);
	reload->freeing = true;
	reload->changed = reload->sources = NULL;
}

static void end_read(struct reload *reload) {
	release_read(reload);
	eventfd_read(reload->done_fd, &(eventfd_t){ 0 });
	reload->running = reload->reviewing = false;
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
	AUTO_FREE char *stale = good ? list_stale(core) : NULL;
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

/* The thread's signal is left unread until the end, so the loop keeps coming back here. */
static int on_read(sd_event_source *source, int fd, uint32_t events, void *context) {
	struct reload *reload = context;
	struct enforcer *enforcer = &reload->core->enforcer;
	(void)source, (void)fd, (void)events;
	enforcer_read_clock(enforcer);
	if (apply_is_ending(enforcer)) /* their evidence is to have the old policy */
		return 0;
	if (!reload->reviewing) {
		pthread_join(reload->thread, NULL);
		if (!additions_have_same_nodes(&reload->core->saver, reload->facts))
			start_over(reload);
		else if (take_configuration(reload))
			reload->reviewing = true;
		else
			finish(reload, false);
		return 0;
	}
	if (apply_reviews(enforcer) || resync_is_under_way(enforcer))
		return 0;
	sources_save_configured(&reload->core->saver, reload->sources);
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
		release_read(reload);
	}
	await_freeing(reload);
	sd_event_source_unref(reload->source);
	release_fd(&reload->done_fd);
	free(reload->path);
	free(reload);
}
