/* SPDX-License-Identifier: GPL-2.0-or-later */
/* egwd-share CONFIG. It asks the daemon ten times a second, and etcd only as often as it must. */
#include "base/privilege.h"
#include "control/client.h"
#include "share/round.h"

#include <curl/curl.h>
#include <libgen.h>
#include <poll.h>
#include <signal.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define ASK_EVERY_MS 100

struct service {
	struct share share;
	char *socket;
	struct shared_pool *pools;
	size_t pool_count;
	bool daemon_is_down;
};

static struct shared_pool *pool_named(struct service *service, const char *name) {
	EACH(pool, service->pools, service->pool_count)
		if (strcmp(pool->name.text, name) == 0)
			return pool;
	struct shared_pool *pool = APPEND(service->pools, service->pool_count);
	text_copy(pool->name.text, sizeof pool->name.text, name);
	return pool;
}

/* Or a pool that has left the configuration would be kept alive whenever the daemon is down. */
static void keep_only(struct service *service, const json_t *reports) {
	size_t kept = 0;
	EACH(pool, service->pools, service->pool_count)
		if (json_object_get(reports, pool->name.text)) {
			service->pools[kept++] = *pool;
		} else {
			free(pool->peers.items);
			free(pool->fault);
		}
	service->pool_count = kept;
}

static json_t *new_request(void) {
	return must(json_pack("{sss{}}", "command", "share", "pools"));
}

/* Serves the daemon's report, and returns the next request. `due` is set if that should go at once. */
static json_t *serve_report(struct service *service, json_t *result, bool *due) {
	struct share *share = &service->share;
	json_t *request = new_request(), *report;
	const char *name;
	text_copy(share->id.text, sizeof share->id.text, get_text(result, "id"));
	share->clock_offset_ms = get_number(result, "clock_offset_ms");
	put_number(request, "ticket", get_number(result, "ticket"));
	keep_only(service, json_object_get(result, "pools"));
	json_object_foreach(json_object_get(result, "pools"), name, report) {
		json_t *answer = put_object(json_object_get(request, "pools"), name);
		pool_serve(share, pool_named(service, name), report, answer);
		*due |= json_object_get(answer, "others") != NULL;
	}
	return request;
}

/* Takes the request. It is never sent twice, since it may hold credit. */
static json_t *turn(struct service *service, json_t *request, bool *due) {
	AUTO_JSON json_t *reply = NULL;
	int error = client_exchange(service->socket, request, &reply);
	json_t *result = json_object_get(reply, "result");
	json_decref(request);
	if (!result && !service->daemon_is_down)
		fail("the daemon does not answer on %s: %s; trying again", service->socket,
		     error ? strerror(-error) : get_text(reply, "message"));
	service->daemon_is_down = !result;
	if (result)
		return serve_report(service, result, due);
	EACH(pool, service->pools, service->pool_count)
		pool_keep_alive(&service->share, pool);
	return new_request();
}

/* No step can be half done, so there is nothing to finish. */
static void end(int signal_number) {
	(void)signal_number;
	_exit(EXIT_SUCCESS);
}

static int run(const struct config *config) {
	static struct service service;
	struct share *share = &service.share;
	int wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (wake_fd < 0 || sodium_init() < 0 || curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
		return fail("cannot start: %m");
	AUTO_FREE char *control_socket = must_copy(config->socket);
	service.socket = must_format("%s/share.sock", dirname(control_socket));
	*share = (struct share){ config->etcd, etcd_new(config->etcd),
		                 .notice_key = must_format("%snotice", config->etcd->prefix) };
	text_copy(share->name.text, sizeof share->name.text, config->etcd->name);
	snprintf(share->writer.text, sizeof share->writer.text, "%08x", randombytes_random());
	signal(SIGPIPE, SIG_IGN);
	signal(SIGTERM, end);
	signal(SIGINT, end);
	etcd_watch(config->etcd, share->notice_key, wake_fd);
	for (json_t *request = new_request();;) {
		bool due = false;
		request = turn(&service, request, &due);
		poll(&(struct pollfd){ wake_fd, POLLIN, 0 }, 1, due ? 0 : ASK_EVERY_MS);
		if (eventfd_read(wake_fd, &(eventfd_t){ 0 }) == 0)
			share->notices++;
	}
}

static bool can_read_keys(const struct etcd_config *etcd) {
	const char *const paths[] = { etcd->ca_file, etcd->cert_file, etcd->key_file };
	EACH(path, paths, COUNT(paths))
		if (access(*path, R_OK) < 0)
			return !fail("%s: %m\n  fix: put the file there, and let this service's user read it",
			             *path);
	return true;
}

int main(int argc, char **argv) {
	if (argc != 2 || strcmp(argv[1], "--help") == 0) {
		fail("this program is started by `egwd share`");
		return EXIT_USAGE;
	}
	struct config *config = config_load_quietly(config_load_without_policies, argv[1], false);
	int status = EXIT_USAGE;
	if (config && !config->etcd)
		fail("%s has no \"etcd\"\n  fix: add it, as in egwd-share(8); on one control node, pools "
		     "need "
		     "no such service",
		     config->path);
	else if (config && !privilege_drop(0))
		status = fail("cannot give up privileges: %m");
	else if (config && can_read_keys(config->etcd))
		status = run(config);
	config_free(config);
	return status;
}
