/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Each round compares the engine's running containers with the daemon's, and mends the difference. Nothing is
 * carried from one round to the next but news for the daemon, so any of the three may restart at any moment.
 */
#include "docker/follow.h"

#include "control/client.h"
#include "docker/container.h"
#include "docker/engine.h"

#include <libgen.h>
#include <sodium.h>
#include <string.h>

#define LOOK_EVERY_MS (5 * SECOND_MS)
#define RETRY_MS 250
#define STOPPED_KEPT 256

struct follower {
	struct engine engine;
	struct engine_facts facts;
	const char *daemon_json;
	char *daemon;
	json_t *stopped, *refused; /* for the daemon */
	bool engine_is_down, daemon_is_down;
};

/* Returns the reply, or NULL. */
static json_t *ask_daemon(struct follower *follower, const json_t *request) {
	json_t *reply = NULL;
	int error = client_exchange(follower->daemon, request, &reply);
	if (error && !follower->daemon_is_down)
		fail("the daemon does not answer on %s: %s; trying again", follower->daemon,
		     strerror(-error));
	follower->daemon_is_down = error;
	return reply;
}

/* Returns what the daemon has attached, or NULL. */
static json_t *report(struct follower *follower, json_t *running, const char *fault) {
	AUTO_JSON json_t *request = must(json_pack("{sssssO*sOsO}", "command", "docker_state", "socket",
	                                           follower->engine.socket, "running", running, "stopped",
	                                           follower->stopped, "refused", follower->refused));
	put_text(request, "fault", fault);
	AUTO_JSON json_t *reply = ask_daemon(follower, request);
	json_t *attached = json_object_get(reply, "result");
	if (attached)
		json_array_clear(follower->stopped);
	return json_incref(attached);
}

static void stop(struct follower *follower, json_t *listed, const char *reason) {
	enum { STOPPED = 204, STOPPED_ALREADY = 304, GONE = 404 };
	const struct words name = container_name(listed);
	AUTO_FREE char *path = must_format("/containers/%s/stop?t=0", get_text(listed, "Id"));
	long status = engine_call(&follower->engine, true, path, NULL);
	if (status == STOPPED) {
		fail("stopped %s: %s", name.text, reason);
		if (json_array_size(follower->stopped) < STOPPED_KEPT)
			json_array_append_new(follower->stopped,
			                      json_pack("{soso}", "name", json_text(name.text), "reason",
			                                json_text(reason)));
	} else if (status != STOPPED_ALREADY && status != GONE) {
		AUTO_FREE char *fault = must_format("%s, and the engine does not stop it: %s", reason,
		                                    follower->engine.error.text);
		put_text(follower->refused, name.text, fault);
	}
}

/* Of all that can change while it runs. */
static struct words key_of(json_t *listed) {
	AUTO_JSON json_t *parts =
		json_pack("[O?O?O?]", json_object_get(listed, "Id"), json_object_get(listed, "Names"),
	                  json_object_get(listed, "NetworkSettings"));
	AUTO_FREE char *text = must(json_dumps(parts, JSON_SORT_KEYS));
	uint8_t digest[crypto_generichash_BYTES_MIN];
	struct words key;
	crypto_generichash(digest, sizeof digest, (const uint8_t *)text, strlen(text), NULL, 0);
	sodium_bin2hex(key.text, sizeof key.text, digest, sizeof digest);
	return key;
}

static void attach(struct follower *follower, json_t *listed, json_t *inspected) {
	const struct words name = container_name(listed);
	AUTO_JSON json_t *request = container_request(&follower->facts, inspected, name.text);
	if (!request)
		return;
	put_text(json_object_get(request, "container"), "key", key_of(listed).text);
	AUTO_JSON json_t *reply = ask_daemon(follower, request);
	bool misplaced = json_object_get(json_object_get(reply, "result"), "misplaced");
	AUTO_FREE char *reason = must_format("its network does not use the governed bridge %s",
	                                     get_text(request, "interface"));
	if (misplaced && container_is_labelled(listed))
		stop(follower, listed, reason);
	else if (misplaced || get_number(reply, "status"))
		put_text(follower->refused, name.text, misplaced ? reason : get_text(reply, "message"));
}

/* Returns false if the engine did not describe it. */
static bool examine(struct follower *follower, json_t *listed, bool daemon_answers) {
	AUTO_FREE char *path = must_format("/containers/%s/json", get_text(listed, "Id"));
	AUTO_JSON json_t *inspected = NULL;
	engine_call(&follower->engine, false, path, &inspected);
	if (!get_number(json_object_get(inspected, "State"), "Pid"))
		return inspected;
	AUTO_FREE char *objection = container_objection(&follower->facts, inspected);
	if (objection)
		stop(follower, listed, objection);
	else if (daemon_answers)
		attach(follower, listed, inspected);
	return true;
}

/* A wrong label is tried again, since its policy or pool may have been made since. */
static bool is_settled(json_t *listed, const json_t *attached) {
	const json_t *known = json_object_get(attached, container_name(listed).text);
	return strcmp(get_text(known, "key"), key_of(listed).text) == 0 &&
	       !(*get_text(known, "fault") && container_is_labelled(listed));
}

/* The API does not tell whether Docker has resolvers of its own for containers. */
static bool hides_lookups(const struct follower *follower) {
	if (follower->engine.is_podman)
		return false;
	AUTO_JSON json_t *settings = json_load_file(follower->daemon_json, 0, NULL);
	return !json_array_size(json_object_get(settings, "dns"));
}

/* Returns false if it should be tried again soon. */
static bool run_round(struct follower *follower) {
	AUTO_JSON json_t *list = NULL, *running = must(json_object());
	engine_call(&follower->engine, false, "/containers/json", &list);
	if (!json_is_array(list)) {
		AUTO_FREE char *fault =
			must_format("the engine lists no containers: %s", follower->engine.error.text);
		if (!follower->engine_is_down)
			fail("%s: %s; trying again", follower->engine.socket, fault);
		follower->engine_is_down = true;
		json_decref(report(follower, NULL, fault));
		return false;
	}
	follower->engine_is_down = false;
	follower->facts.hides_lookups = hides_lookups(follower);
	const char *fault =
		follower->facts.hides_lookups
			? "Docker's daemon.json sets no \"dns\" that this service can read, so it stops "
			  "containers that lack --dns; run `egwd docker setup` again"
			: NULL;
	JSON_EACH(listed, list)
		if (container_network(&follower->facts, listed))
			json_object_set_new(running, container_name(listed).text, json_true());
	AUTO_JSON json_t *attached = report(follower, running, fault), *refused_before = follower->refused;
	follower->refused = must(json_object());
	bool complete = attached;
	JSON_EACH(listed, list)
		if ((container_is_labelled(listed) || container_network(&follower->facts, listed)) &&
		    !is_settled(listed, attached))
			complete &= examine(follower, listed, attached);
	if (attached &&
	    (json_array_size(follower->stopped) || !json_equal(refused_before, follower->refused)))
		json_decref(report(follower, NULL, fault));
	return complete && !follower->daemon_is_down;
}

void follow(const struct config *config, const struct docker_network *network) {
	AUTO_FREE char *control_socket = must_copy(config->socket);
	struct follower follower = { .engine = { .socket = network->socket },
		                     .facts = { .config = config, .socket = network->socket },
		                     .daemon_json = network->daemon_json,
		                     .daemon = must_format("%s/docker.sock", dirname(control_socket)),
		                     .stopped = must(json_array()),
		                     .refused = must(json_object()) };
	for (;;)
		engine_wait(&follower.engine, run_round(&follower) ? LOOK_EVERY_MS : RETRY_MS);
}
