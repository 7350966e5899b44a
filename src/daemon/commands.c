/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Which socket may ask for what, and who serves it. */
#include "control/event_ring.h"
#include "core/containment.h"
#include "core/grants.h"
#include "core/pools.h"
#include "core/status.h"
#include "daemon/attachments.h"
#include "daemon/daemon.h"
#include "daemon/docker.h"
#include "daemon/reload.h"
#include "daemon/requests.h"
#include "judge/aliases.h"

static void serve_status(struct daemon *daemon, struct call *call) {
	struct state *state = &daemon->core.state;
	const char *from = get_text(call->request, "page");
	unsigned extent = (json_object_get(call->request, "page") ? STATUS_PAGE : 0) |
	                  (*call_subject(call) ? STATUS_ALONE : 0);
	const struct page_place place =
		*from ? page_place_read(state, from)
		      : page_place_of(*call_subject(call) ? sandbox_called(state, call_subject(call))
	                                                  : state->sandboxes);
	const struct sandbox *first = place.sandbox;
	const char *why_stopped = docker_why_stopped(&daemon->core, call_subject(call));
	if (*why_stopped && !(first && sandbox_is_known(first)))
		call_finish(call, EXIT_FAILURE, "the container %.63s was stopped: %s", call_subject(call),
		            why_stopped);
	else if (*call_subject(call) && (!first || is_pool_record(first->name)))
		call_finish(call, EXIT_FAILURE, "there is no sandbox or node named \"%.63s\"",
		            call_subject(call));
	else if (*from && !first)
		call_finish(call, EXIT_FAILURE, "the list changed while it was read; try again");
	else {
		json_t *status = status_of(&daemon->core, place, extent);
		cluster_put_status(&daemon->core, &daemon->cluster, status);
		docker_put_status(&daemon->core, daemon->engines, status);
		call_return(call, status);
	}
}

static void serve_log(struct core *core, struct call *call) {
	const struct sandbox *one =
		*call_subject(call) ? sandbox_called(&core->state, call_subject(call)) : NULL;
	bool skip_traffic = json_is_true(json_object_get(call->request, "skip_traffic"));
	json_t *page = event_ring_page(core->log.ring, json_object_get(call->request, "cursor"),
	                               skip_traffic ? CLASS_REFUSALS : CLASS_FLOOD);
	put_text(page, "name", one ? one->name : NULL);
	call_return(call, page);
}

static void serve_history(struct daemon *daemon, struct call *call) {
	recorder_serve(&daemon->recorder, call);
}

static void serve_reload(struct daemon *daemon, struct call *call) {
	reload_request(daemon->reload, call);
}

static void serve_state(struct daemon *daemon, struct call *call) {
	serve_cluster_state(&daemon->core, &daemon->cluster, call);
}

static void serve_trip(struct daemon *daemon, struct call *call) {
	serve_cluster_trip(&daemon->core, &daemon->cluster, call);
}

static void serve_engine(struct daemon *daemon, struct call *call) {
	serve_docker_state(&daemon->core, &daemon->engines, call);
}

enum {
	OPERATOR = 1 << ROLE_OPERATOR,
	MIDDLEWARE = 1 << ROLE_MIDDLEWARE,
	CLUSTER = 1 << ROLE_CLUSTER,
	DOCKER = 1 << ROLE_DOCKER,
	SHARE = 1 << ROLE_SHARE
};

static const struct command {
	const char *name;
	unsigned roles;
	void (*serve)(struct core *core, struct call *call);
	void (*serve_in_daemon)(struct daemon *daemon, struct call *call);
	bool is_edit; /* see edits.h */
} commands[] = {
	{ "request", MIDDLEWARE, serve_request, NULL, false },
	{ "status", OPERATOR | CLUSTER, NULL, serve_status, false },
	{ "log", OPERATOR, serve_log, NULL, false },
	{ "history", OPERATOR, NULL, serve_history, false },
	{ "quarantine", OPERATOR, serve_contain, NULL, false },
	{ "release", OPERATOR, serve_lift, NULL, false },
	{ "cut", OPERATOR | CLUSTER, serve_contain, NULL, false },
	{ "restore", OPERATOR, serve_lift, NULL, false },
	{ "pending", OPERATOR, serve_pending, NULL, false },
	{ "grants", OPERATOR, serve_grants, NULL, false },
	{ "grant", OPERATOR, serve_grant, NULL, false },
	{ "revoke", OPERATOR, serve_revoke, NULL, false },
	{ "attach", OPERATOR | CLUSTER, serve_attach, NULL, true },
	{ "attachment", OPERATOR, serve_attachment, NULL, false },
	{ "detach", OPERATOR | CLUSTER, serve_detach, NULL, true },
	{ "reload", OPERATOR, NULL, serve_reload, false },
	{ "pools", OPERATOR, serve_pools, NULL, false },
	{ "share", SHARE, serve_share, NULL, false },
	{ "docker_state", DOCKER, NULL, serve_engine, true },
	{ "docker_attach", DOCKER, serve_docker_attach, NULL, true },
	{ "cluster_state", CLUSTER, NULL, serve_state, false },
	{ "cluster_join", CLUSTER, serve_cluster_join, NULL, true },
	{ "cluster_exempt", CLUSTER, serve_cluster_exempt, NULL, true },
	{ "cluster_note", CLUSTER, serve_cluster_note, NULL, false },
	{ "cluster_trip", CLUSTER, NULL, serve_trip, false },
};

static const struct command *command_of(const struct call *call) {
	EACH(command, commands, COUNT(commands))
		if (call_asks(call, command->name))
			return command;
	return NULL;
}

void daemon_serve_now(struct daemon *daemon, struct call *call) {
	const struct command *command = command_of(call);
	if (command->serve)
		command->serve(&daemon->core, call);
	else
		command->serve_in_daemon(daemon, call);
}

void daemon_serve(struct daemon *daemon, struct call *call) {
	const struct command *command = command_of(call);
	if (strlen(get_text(call->request, "reason")) > REASON_SIZE)
		call_finish(call, EXIT_USAGE, "the reason is longer than %d bytes", REASON_SIZE);
	else if (!command)
		call_finish(call, EXIT_USAGE,
		            "the daemon does not know that request\n  fix: if egwd was upgraded, restart it");
	else if (!(command->roles >> call->role & 1))
		call_finish(call, EXIT_FAILURE, "permission denied: this socket does not serve %s",
		            command->name);
	else if (command->is_edit)
		TAILQ_INSERT_TAIL(&daemon->edits.calls, call, link);
	else
		daemon_serve_now(daemon, call);
}
