/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/docker.h"

#include "core/containers.h"
#include "daemon/attachments.h"
#include "enforce/apply.h"
#include "enforce/ports.h"
#include "enforce/resync.h"
#include "policy/pool.h"

#include <errno.h>

#define STOPPED "docker.stopped" /* a fact: [{name, reason, since}], oldest first */
#define STOPPED_KEPT 32
#define SILENCE_MS (30 * SECOND_MS)

static json_t *container_of(const struct core *core, const char *name) {
	return json_object_get(json_object_get(core->saver.attachments, name), "container");
}

/* With no `socket`, those whose ports have gone; otherwise that engine's that are not `running`. */
static void detach_ended(struct core *core, const char *socket, const json_t *running) {
	struct change change = { 0 };
	for (size_t i = core->config->sandbox_count; i-- > 0;) {
		const struct sandbox_config *config = core->config->sandboxes[i];
		if (!config->container)
			continue;
		if (socket ? strcmp(get_text(container_of(core, config->name), "socket"), socket) == 0 &&
		                     !json_object_get(running, config->name)
		           : !is_port_of(&core->enforcer, config->container->port, config->interface.name))
			attachment_end(core, &change, config->name, "docker");
	}
	if (change.count)
		apply_change(&core->enforcer, &change);
}

void docker_sweep(struct core *core) {
	if (core->config->bridge_count && !resync_is_under_way(&core->enforcer))
		detach_ended(core, NULL, NULL);
}

/* Takes `entry`, which is NULL to forget the name. */
static void set_stopped(struct core *core, const char *name, json_t *entry) {
	json_t *list = must(json_array());
	JSON_EACH(old, json_object_get(core->saver.facts, STOPPED))
		if (strcmp(get_text(old, "name"), name) != 0)
			json_array_append(list, old);
	if (entry)
		json_array_append_new(list, entry);
	if (json_array_size(list) > STOPPED_KEPT)
		json_array_remove(list, 0);
	saver_set_fact(&core->saver, STOPPED, list);
}

const char *docker_why_stopped(const struct core *core, const char *name) {
	JSON_EACH(entry, json_object_get(core->saver.facts, STOPPED))
		if (strcmp(get_text(entry, "name"), name) == 0)
			return get_text(entry, "reason");
	return "";
}

static void note_stopped(struct core *core, const char *name, const char *reason) {
	struct event_line event = event_begin("container_stopped", NULL, unix_time());
	line_text(&event.line, "sandbox", name);
	line_text(&event.line, "reason", reason);
	text_copy(event.subject, sizeof event.subject, name);
	log_event(&core->log, &event, WEIGHT_NOTICE);
	set_stopped(core, name,
	            must(json_pack("{sssssI}", "name", name, "reason", reason, "since",
	                           (json_int_t)unix_time())));
}

static bool is_engine(const struct config *config, const char *socket) {
	EACH(network, config->docker_networks, config->docker_network_count)
		if (strcmp(network->socket, socket) == 0)
			return true;
	return false;
}

void serve_docker_state(struct core *core, json_t **engines, struct call *call) {
	json_t *request = call->request, *running = json_object_get(request, "running"), *attachment;
	const char *socket = get_text(request, "socket"), *name;
	if (!is_engine(core->config, socket)) {
		call_finish(call, EXIT_FAILURE, "the daemon knows no engine at %.200s; run `egwd reload`",
		            socket);
		return;
	}
	*engines = *engines ?: must(json_object());
	json_t *engine = put_object(*engines, socket), *attached = must(json_object());
	put_number(engine, "heard_ms", core->state.now_ms);
	put_text(engine, "fault", get_text(request, "fault"));
	json_object_set(engine, "refused", json_object_get(request, "refused"));
	JSON_EACH(entry, json_object_get(request, "stopped"))
		note_stopped(core, get_text(entry, "name"), get_text(entry, "reason"));
	if (running)
		detach_ended(core, socket, running);
	json_object_foreach(core->saver.attachments, name, attachment) {
		const json_t *container = json_object_get(attachment, "container");
		if (strcmp(get_text(container, "socket"), socket) != 0)
			continue;
		json_t *entry = put_object(attached, name);
		put_text(entry, "key", get_text(container, "key"));
		put_text(entry, "fault", get_text(attachment, "fault"));
	}
	call_return(call, attached);
}

/* Only what a container may have, so that this socket can put nothing on a node or behind a supervisor. */
static json_t *attach_request(const struct config *config, json_t *given, unsigned port) {
	static const char *const keys[] = { "name", "interface", "addresses", "policies",
		                            "pool", "fault",     "container" };
	json_t *request = must(json_pack("{sssb}", "command", "attach", "replace", true));
	EACH(key, keys, COUNT(keys))
		json_object_set(request, *key, json_object_get(given, *key));
	container_set_port(json_object_get(request, "container"), port);
	const char *pool = get_text(request, "pool");
	if (*pool && !config_pool(config, pool)) {
		AUTO_FREE char *fault =
			must_format("its label egwd.pool: there is no pool named \"%.80s\"", pool);
		put_text(request, "fault", fault);
		json_object_del(request, "pool");
		json_object_del(request, "policies");
	}
	return request;
}

static bool is_in_force(const struct core *core, const json_t *request) {
	const json_t *old = json_object_get(core->saver.attachments, get_text(request, "name"));
	return json_equal(json_object_get(old, "container"), json_object_get(request, "container")) &&
	       strcmp(get_text(old, "fault"), get_text(request, "fault")) == 0;
}

void serve_docker_attach(struct core *core, struct call *call) {
	const char *name = call_subject(call), *bridge = get_text(call->request, "interface");
	const struct docker_network *network = docker_network_on(core->config, bridge);
	if (!network ||
	    strcmp(network->socket, get_text(json_object_get(call->request, "container"), "socket")) != 0) {
		call_finish(call, EXIT_USAGE, "the daemon has no bridge %.15s for it; run `egwd reload`",
		            bridge);
		return;
	}
	apply_devices(&core->enforcer);
	docker_sweep(core);
	int port =
		machine_port_of(&core->enforcer.machine, bridge, (uint32_t)get_number(call->request, "pid"));
	const struct sandbox *other = sandbox_named(&core->state, name);
	if (port == -ENODEV) {
		call_return(call, must(json_pack("{sb}", "misplaced", true)));
	} else if (port < 0) {
		call_finish(call, EXIT_FAILURE, "its bridge port cannot be found: %s", strerror(-port));
	} else if (other && other->config &&
	           strcmp(get_text(container_of(core, name), "socket"), network->socket) != 0) {
		call_finish(call, EXIT_USAGE, "another sandbox or a node has its name; rename the container");
	} else {
		AUTO_JSON json_t *request = attach_request(core->config, call->request, (unsigned)port);
		if (is_in_force(core, request)) {
			call_return(call, must(json_object()));
			return;
		}
		if (*docker_why_stopped(core, name))
			set_stopped(core, name, NULL);
		json_object_clear(call->request);
		json_object_update(call->request, request);
		serve_attach(core, call);
	}
}

void docker_put_status(const struct core *core, json_t *engines, json_t *status) {
	const char *name;
	json_t *why;
	if (!core->config->docker_network_count)
		return;
	json_t *out = put_object(status, "docker"), *faults = put_object(out, "faults");
	bool heard = true;
	EACH(network, core->config->docker_networks, core->config->docker_network_count) {
		json_t *engine = json_object_get(engines, network->socket);
		heard &= engine && core->state.now_ms < get_number(engine, "heard_ms") + SILENCE_MS;
		put_text(faults, network->socket, get_text(engine, "fault"));
		json_object_foreach(json_object_get(engine, "refused"), name, why)
			json_object_set(faults, name, why);
	}
	put_text(out, "state", heard ? "running" : "not running");
	json_array_extend(put_array(out, "stopped"), json_object_get(core->saver.facts, STOPPED));
}
