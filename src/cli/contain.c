/* SPDX-License-Identifier: GPL-2.0-or-later */
/* quarantine, release, cut and restore: through the daemon, or in its place while it is down. */
#include "cli/client.h"
#include "cli/pools.h"
#include "core/offline.h"
#include "exec/instance.h"

#include <errno.h>
#include <unistd.h>

#define AWAIT_SOCKET_MS (5 * SECOND_MS)
#define AWAIT_DAEMON_MS (30 * SECOND_MS)
#define AWAIT_TURN_MS (2 * MINUTE_MS) /* behind other commands */
#define LOOK_EVERY_US 100000

static struct config *load_what_is_sound(const struct arguments *arguments) {
	struct config *config = load_config(arguments, false);
	if (!config && (config = config_load_without_policies(arguments->config, &(struct report){ 0 })))
		fail("going on without the policies");
	return config;
}

/* Other commands may be ahead of this one. A daemon, which takes its group first, may be about to listen. */
static int act_alone(const struct arguments *arguments, json_t *request, json_t **reply) {
	struct config *config = load_what_is_sound(arguments);
	if (!config)
		return EXIT_USAGE;
	int error = -ENOENT;
	for (uint64_t begun_ms = boot_clock_ms(), down_ms = begun_ms; client_found_no_daemon(error);) {
		uint64_t now_ms = boot_clock_ms();
		/* The queues cannot tell, since systemd keeps them. */
		bool down = !copies_are_taken(copies_group(config->queue));
		bool late = now_ms > begun_ms + AWAIT_TURN_MS;
		if (down)
			down_ms = now_ms;
		int lock_fd = down || now_ms > down_ms + AWAIT_SOCKET_MS ? store_lock(config->state_dir, 0)
		                                                         : -EWOULDBLOCK;
		if (lock_fd != -EWOULDBLOCK || (late && down)) {
			fail("the daemon is not running; acting in its place");
			return offline_call(config, lock_fd, request, reply);
		}
		if (late || now_ms > down_ms + AWAIT_DAEMON_MS)
			break;
		usleep(LOOK_EVERY_US);
		error = client_exchange(config->socket, request, reply);
	}
	int status = EXIT_SUCCESS;
	if (client_found_no_daemon(error))
		status =
			fail("egwd is running, but does not listen on %s\n  fix: restart it", config->socket);
	else if (error)
		status = client_explain_error(config->socket, error);
	config_free(config);
	return status;
}

int command_contain(const struct arguments *arguments) {
	AUTO_JSON json_t *request = request_new(arguments);
	AUTO_JSON json_t *reply = NULL;
	struct config *paths = load_paths(arguments);
	if (!paths)
		return EXIT_USAGE;
	if (strlen(get_text(request, "reason")) > REASON_SIZE) {
		config_free(paths);
		fail("the reason is longer than %d bytes", REASON_SIZE);
		return EXIT_USAGE;
	}
	json_object_set_new(request, "keep_spent", json_boolean(arguments->keep_spent));
	int error = client_exchange(paths->socket, request, &reply), status = EXIT_SUCCESS;
	/* Acting in the place of an exec's daemon would load its rules into this machine's namespace. */
	if (client_found_no_daemon(error) && !instance_owns(paths->socket))
		status = act_alone(arguments, request, &reply);
	else if (error)
		status = client_explain_error(paths->socket, error);
	status = status ?: client_print_reply(reply);
	if (!status && json_is_true(json_object_get(reply, "shared")))
		status = pool_await_order(paths->socket, arguments->pool);
	config_free(paths);
	return status;
}
