/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "notify/metrics.h"

#include <errno.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct metrics {
	page_source *fetch;
	void *context;
	struct MHD_Daemon *server;
	struct MHD_Connection *clients[METRICS_CLIENTS]; /* the oldest first */
	size_t client_count;
	/* Shared by the clients of one second. NULL if the daemon gave none. */
	struct MHD_Response *page;
	uint64_t stale_ms;
};

static struct MHD_Response *response_of(const char *text, const char *type) {
	struct MHD_Response *response =
		must(MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_MUST_COPY));
	MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
	return response;
}

static struct MHD_Response *current_page(struct metrics *metrics) {
	if (boot_clock_ms() < metrics->stale_ms)
		return metrics->page;
	if (metrics->page)
		MHD_destroy_response(metrics->page);
	AUTO_FREE char *text = metrics->fetch(metrics->context);
	metrics->stale_ms = boot_clock_ms() + SECOND_MS;
	return metrics->page = text ? response_of(text, "text/plain; version=0.0.4; charset=utf-8") : NULL;
}

static enum MHD_Result refuse(struct MHD_Connection *connection, unsigned status, const char *why) {
	struct MHD_Response *response = response_of(why, "text/plain");
	MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
	enum MHD_Result result = MHD_queue_response(connection, status, response);
	MHD_destroy_response(response);
	return result;
}

/* Answering before the body is read also makes the library close the connection afterwards. */
static enum MHD_Result on_request(void *metrics, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *body,
                                  size_t *body_size, /* NOLINT(readability-non-const-parameter) */
                                  void **state) {
	(void)version, (void)body, (void)body_size, (void)state;
	bool reads = strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0;
	if (!reads || strcmp(path, "/metrics") != 0)
		return refuse(connection, reads ? MHD_HTTP_NOT_FOUND : MHD_HTTP_METHOD_NOT_ALLOWED,
		              "egwd serves only GET /metrics\n");
	struct MHD_Response *page = current_page(metrics);
	return page ? MHD_queue_response(connection, MHD_HTTP_OK, page)
	            : refuse(connection, MHD_HTTP_SERVICE_UNAVAILABLE, "the daemon does not answer\n");
}

static void forget_client(struct metrics *metrics, const struct MHD_Connection *connection) {
	size_t kept = 0;
	EACH(client, metrics->clients, metrics->client_count)
		if (*client != connection)
			metrics->clients[kept++] = *client;
	metrics->client_count = kept;
}

/* A scrape takes a moment, so the oldest client makes room for a new one. Slow ones then lock nobody out. */
static void on_connection(void *context, struct MHD_Connection *connection, void **state,
                          enum MHD_ConnectionNotificationCode what) {
	struct metrics *metrics = context;
	(void)state;
	if (what == MHD_CONNECTION_NOTIFY_CLOSED) {
		forget_client(metrics, connection);
		return;
	}
	if (metrics->client_count == METRICS_CLIENTS) {
		struct MHD_Connection *oldest = metrics->clients[0];
		shutdown(MHD_get_connection_info(oldest, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
		         SHUT_RDWR);
		forget_client(metrics, oldest);
	}
	metrics->clients[metrics->client_count++] = connection;
}

static int listen_at(const struct address *address, uint16_t port) {
	struct sockaddr_in6 six = { AF_INET6, htons(port), .sin6_addr = address_in6(address) };
	struct sockaddr_in four = { AF_INET, htons(port), .sin_addr = { six.sin6_addr.s6_addr32[0] } };
	int fd = socket(address->family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd < 0)
		return -errno;
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
	int bound = address->family == AF_INET ? bind(fd, (struct sockaddr *)&four, sizeof four)
	                                       : bind(fd, (struct sockaddr *)&six, sizeof six);
	if (bound == 0 && listen(fd, SOMAXCONN) == 0)
		return fd;
	int error = -errno;
	close(fd);
	return error;
}

struct metrics *metrics_open(const struct address *address, uint16_t port, page_source *fetch,
                             void *context) {
	int fd = listen_at(address, port);
	if (fd < 0) {
		errno = -fd;
		return NULL;
	}
	struct metrics *metrics = must_alloc(sizeof *metrics);
	*metrics = (struct metrics){ .fetch = fetch, .context = context };
	/* The socket is the library's from here on. Its own limit leaves room for those that are being
	 * closed. */
	metrics->server = must(MHD_start_daemon(
		MHD_USE_EPOLL, 0, NULL, NULL, on_request, metrics, MHD_OPTION_LISTEN_SOCKET, fd,
		MHD_OPTION_CONNECTION_LIMIT, 2 * METRICS_CLIENTS, MHD_OPTION_CONNECTION_TIMEOUT,
		METRICS_IDLE_SECONDS, MHD_OPTION_NOTIFY_CONNECTION, on_connection, metrics, MHD_OPTION_END));
	return metrics;
}

void metrics_close(struct metrics *metrics) {
	if (!metrics)
		return;
	MHD_stop_daemon(metrics->server);
	if (metrics->page)
		MHD_destroy_response(metrics->page);
	free(metrics);
}

int metrics_fd(const struct metrics *metrics) {
	return MHD_get_daemon_info(metrics->server, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
}

/* A second at most: at its limit the library stops accepting until it is next run. */
int metrics_wait_ms(const struct metrics *metrics) {
	MHD_UNSIGNED_LONG_LONG wait_ms;
	return (int)(MHD_get_timeout(metrics->server, &wait_ms) == MHD_YES ? MIN(wait_ms, SECOND_MS)
	                                                                   : SECOND_MS);
}

void metrics_serve(struct metrics *metrics) {
	MHD_run(metrics->server);
}
