/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/edits.h"

#include "base/thread.h"
#include "core/additions.h"
#include "daemon/daemon.h"
#include "daemon/docker.h"
#include "daemon/reload.h"
#include "enforce/apply.h"
#include "policy/report.h"

#include <errno.h>
#include <sys/eventfd.h>

int edits_open(struct edits *edits) {
	TAILQ_INIT(&edits->calls);
	edits->done_fd = eventfd(0, EFD_CLOEXEC);
	return edits->done_fd < 0 ? -errno : 0;
}

static void *read_policy(void *argument) {
	struct edits *edits = argument;
	size_t size;
	struct report report = { .to = must(open_memstream(&edits->messages, &size)) };
	edits->policy = policy_of_request(edits->request, &report);
	report_finish(&report, "the policy");
	fclose(report.to);
	eventfd_write(edits->done_fd, 1);
	return NULL;
}

void edits_take_policy(struct daemon *daemon) {
	pthread_join(daemon->edits.thread, NULL);
	eventfd_read(daemon->edits.done_fd, &(eventfd_t){ 0 });
	daemon->edits.reading = POLICY_READ;
}

static void forget_policy(struct edits *edits) {
	policy_free(edits->policy);
	free(edits->messages);
	edits->policy = NULL;
	edits->messages = NULL;
	edits->reading = POLICY_UNREAD;
}

void edits_close(struct edits *edits) {
	if (edits->reading == POLICY_READING)
		pthread_join(edits->thread, NULL);
	forget_policy(edits);
	TAILQ_EACH_SAFE(call, &edits->calls, link)
		call_finish(call, EXIT_FAILURE,
		            "the daemon is stopping, and has not done this\n  fix: try again");
	release_fd(&edits->done_fd);
}

static void serve_first(struct daemon *daemon) {
	struct edits *edits = &daemon->edits;
	struct call *call = TAILQ_FIRST(&edits->calls);
	TAILQ_REMOVE(&edits->calls, call, link);
	call->policy = &edits->policy;
	call->policy_warnings = edits->messages;
	if (edits->reading == POLICY_READ && !edits->policy)
		call_finish(call, EXIT_USAGE, "%scannot attach %.63s", edits->messages, call_subject(call));
	else
		daemon_serve_now(daemon, call);
	forget_policy(edits);
}

/* One that has left may have connections that no budget covers, which the next at its address could use. */
static bool must_wait(const struct daemon *daemon) {
	const struct sandbox *sandbox = TAILQ_FIRST(&daemon->core.state.in_review);
	if (reload_holds_edits(daemon->reload) || apply_is_ending(&daemon->core.enforcer))
		return true;
	while (sandbox && sandbox->config)
		sandbox = TAILQ_NEXT(sandbox, of_review);
	return sandbox;
}

bool edits_proceed(struct daemon *daemon) {
	struct edits *edits = &daemon->edits;
	const struct call *call = TAILQ_FIRST(&edits->calls);
	if (call && edits->reading == POLICY_UNREAD &&
	    json_array_size(json_object_get(call->request, "policies")) &&
	    !*get_text(call->request, "fault")) {
		edits->reading = POLICY_READING;
		edits->request = call->request;
		edits->thread = thread_start(read_policy, edits);
	}
	if ((!edits->sweep_due && (!call || edits->reading == POLICY_READING)) || must_wait(daemon))
		return false;
	if (edits->sweep_due)
		docker_sweep(&daemon->core);
	else
		serve_first(daemon);
	edits->sweep_due = false;
	return true;
}
