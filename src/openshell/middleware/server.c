/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "openshell/middleware/server.h"

#include "base/privilege.h"
#include "base/spool.h"
#include "openshell/middleware/client.h"
#include "openshell/middleware/setup.h"
#include "openshell/middleware/token.h"
#include "openshell/middleware/uplink.h"

#include <errno.h>
#include <openssl/ssl.h>
#include <signal.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define UNVERIFIED 256
#define MEMBERS 4096
#define OWN_DESCRIPTORS 16
#define ARRIVALS_SIZE (32 * MIB)
#define TICK_US 500000

static int on_connect(sd_event_source *source, int fd, uint32_t events, void *data) {
	(void)events;
	union {
		struct sockaddr any;
		struct sockaddr_in in;
		struct sockaddr_in6 in6;
	} peer = { .in6 = { 0 } };
	int accepted = accept4(fd, &peer.any, &(socklen_t){ sizeof peer }, SOCK_NONBLOCK | SOCK_CLOEXEC);
	if (accepted < 0) {
		if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM)
			sd_event_source_set_enabled(source, SD_EVENT_OFF); /* until the next tick */
		return 0;
	}
	struct address address = peer.any.sa_family == AF_INET ? address_from(AF_INET, &peer.in.sin_addr)
	                                                       : address_from(AF_INET6, &peer.in6.sin6_addr);
	client_open(data, accepted, address_text(&address).text);
	return 0;
}

static void close_clients(struct pool *pool, bool only_overdue) {
	uint64_t now_ms = boot_clock_ms();
	for (struct holder *holder = TAILQ_FIRST(&pool->holders), *next; holder; holder = next) {
		next = TAILQ_NEXT(holder, order);
		if (!only_overdue || !client_tick(holder->item, now_ms))
			client_close(holder->item);
	}
}

static int on_tick(sd_event_source *source, uint64_t due_us, void *data) {
	(void)due_us;
	struct server *server = data;
	uplink_tick(server->uplink, boot_clock_ms());
	close_clients(&server->unverified, true);
	close_clients(&server->members, true);
	sd_event_source_set_enabled(server->listener, SD_EVENT_ON);
	sd_event_source_set_time_relative(source, TICK_US);
	return sd_event_source_set_enabled(source, SD_EVENT_ONESHOT);
}

static int start_loop(struct server *server, int fd) {
	int error = sd_event_new(&server->loop);
	if (error < 0 || (error = sd_event_add_signal(server->loop, NULL, SIGTERM, NULL, NULL)) < 0 ||
	    (error = sd_event_add_signal(server->loop, NULL, SIGINT, NULL, NULL)) < 0 ||
	    (error = sd_event_add_time(server->loop, NULL, CLOCK_MONOTONIC, 0, 0, on_tick, server)) < 0 ||
	    (error = sd_event_set_watchdog(server->loop, true)) < 0 ||
	    (error = sd_event_add_io(server->loop, &server->listener, fd, EPOLLIN, on_connect, server)) < 0)
		return error;
	return sd_event_source_set_priority(server->listener, PRIORITY_UNVERIFIED);
}

static int serve(struct server *server, const struct server_options *options) {
	size_t room =
		less_or_zero(setup_descriptors(UNVERIFIED + MEMBERS + OWN_DESCRIPTORS), OWN_DESCRIPTORS);
	pool_init(&server->unverified, MAX(MIN(UNVERIFIED, room / 2), 1));
	pool_init(&server->members, MAX(less_or_zero(room, server->unverified.limit), 1));
	pool_init(&server->arrivals, ARRIVALS_SIZE);
	pool_init(&server->evaluations, SIZE_MAX); /* the uplink bounds their sum */
	server->log = spool_open(STDOUT_FILENO);
	server->messages = spool_open(STDERR_FILENO);
	server->uplink = uplink_new(server->loop, options->daemon_socket, server->messages);

	fprintf(stderr, "egress-watchdog listening on %s\n", options->listen);
	sd_notify(0, "READY=1");
	int error = sd_event_loop(server->loop);

	close_clients(&server->unverified, false);
	close_clients(&server->members, false);
	uplink_free(server->uplink);
	spool_close(server->log);
	spool_close(server->messages);
	return error;
}

static void server_release(struct server *server) {
	sd_event_source_disable_unref(server->listener);
	sd_event_unref(server->loop);
	verifier_free(server->verifier);
	SSL_CTX_free(server->tls);
}

int server_run(const struct server_options *options) {
	sigset_t endings;
	sigemptyset(&endings);
	sigaddset(&endings, SIGTERM);
	sigaddset(&endings, SIGINT);

	AUTO_FD int fd = -1;
	AUTO(server_release) struct server server = { 0 };
	server.tls = setup_tls(options->tls_cert, options->tls_key);
	server.verifier = setup_verifier(options->jwt_public_key, options->gateway_id);
	if (!server.tls || !server.verifier)
		return EXIT_USAGE;
	fd = setup_listener(options->listen);
	if (fd < 0)
		return -fd;
	if (!privilege_drop(0))
		return fail("cannot give up capabilities: %m");

	signal(SIGPIPE, SIG_IGN);
	sigprocmask(SIG_BLOCK, &endings, NULL);
	int error = start_loop(&server, fd);
	if (error < 0 || (error = serve(&server, options)) < 0)
		return fail("the event loop failed: %s", strerror(-error));
	return EXIT_SUCCESS;
}
