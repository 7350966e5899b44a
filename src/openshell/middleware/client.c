/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "openshell/middleware/client.h"

#include "openshell/middleware/rpc.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <unistd.h>

#define HANDSHAKE_MS (10 * SECOND_MS)
#define RECORD_SIZE (16 * KIB)
#define MEMBER_RECORDS 16 /* read in one turn; an unverified client gets one */

/* Each step gives the event to wait for, or one of these. */
enum { GO_ON = 0, HANG_UP = -1 };

static int awaited(const struct client *client, int result) {
	int error = SSL_get_error(client->tls, result);
	ERR_clear_error(); /* or it would be taken for another connection's */
	if (error == SSL_ERROR_WANT_READ)
		return EPOLLIN;
	return error == SSL_ERROR_WANT_WRITE ? EPOLLOUT : HANG_UP;
}

static int shake_hands(struct client *client) {
	int result = SSL_accept(client->tls);
	if (result != 1)
		return awaited(client, result);
	const unsigned char *protocol;
	unsigned size;
	SSL_get0_alpn_selected(client->tls, &protocol, &size);
	if (!size)
		return HANG_UP;
	rpcs_start(client);
	return GO_ON;
}

/* So that the frames of a reply share one record and one packet. */
static bool gather_frames(struct client *client) {
	while (client->output_size < RECORD_SIZE) {
		const uint8_t *frame;
		ssize_t size = nghttp2_session_mem_send(client->session, &frame);
		if (size <= 0)
			return size == 0;
		client->output = must(realloc(client->output, client->output_size + (size_t)size));
		memcpy(client->output + client->output_size, frame, (size_t)size);
		client->output_size += (size_t)size;
	}
	return true;
}

static int transmit(struct client *client) {
	for (;;) {
		/* A write that blocked has to be repeated as it was. */
		if (!client->output_size && !gather_frames(client))
			return HANG_UP;
		if (!client->output_size)
			return nghttp2_session_want_read(client->session) ? GO_ON : HANG_UP;
		int result = SSL_write(client->tls, client->output, (int)client->output_size);
		if (result <= 0)
			return awaited(client, result);
		client->output_size = 0;
	}
}

/* Takes a whole record, so that nothing is left in OpenSSL where epoll would not see it. */
static int receive(struct client *client) {
	uint8_t record[RECORD_SIZE];
	int size = SSL_read(client->tls, record, sizeof record);
	if (size <= 0)
		return awaited(client, size);
	return nghttp2_session_mem_recv(client->session, record, (size_t)size) < 0 ? HANG_UP : GO_ON;
}

/* Nothing is read while output waits, so a peer that does not read cannot make it pile up. */
static int take_turn(struct client *client) {
	int next = client->session ? GO_ON : shake_hands(client);
	int records = client_is_unverified(client) ? 1 : MEMBER_RECORDS;
	while (next == GO_ON && (next = transmit(client)) == GO_ON)
		next = records-- ? receive(client) : EPOLLIN;
	return next;
}

static int on_ready(sd_event_source *source, int fd, uint32_t events, void *data) {
	(void)fd, (void)events;
	int next = take_turn(data);
	if (next == HANG_UP || sd_event_source_set_io_events(source, (uint32_t)next) < 0)
		client_close(data);
	return 0;
}

static void tune(int fd) {
	/* An idle connection may stay for ever, so TCP has to notice a peer that is gone. */
	static const struct {
		int level, name, value;
	} options[] = { { IPPROTO_TCP, TCP_NODELAY, 1 },
		        { SOL_SOCKET, SO_KEEPALIVE, 1 },
		        { IPPROTO_TCP, TCP_KEEPIDLE, 60 },
		        { IPPROTO_TCP, TCP_KEEPINTVL, 10 },
		        { IPPROTO_TCP, TCP_USER_TIMEOUT, 120000 } };
	EACH(option, options, COUNT(options))
		setsockopt(fd, option->level, option->name, &option->value, sizeof option->value);
}

/* All holders weigh the same, so the newest is never the one to go. */
static void take_holder(struct client *client, struct pool *pool, const char *owner, int priority) {
	sd_event_source_set_priority(client->source, priority);
	pool_join(pool, &client->holder, owner, 1);
	struct client *displaced = pool_excess(pool);
	if (displaced)
		client_close(displaced);
}

void client_open(struct server *server, int fd, const char *address) {
	struct client *client = must_alloc(sizeof *client);
	*client = (struct client){ .server = server,
		                   .holder.item = client,
		                   .fd = fd,
		                   .tls = must(SSL_new(server->tls)),
		                   .opened_ms = boot_clock_ms() };
	TAILQ_INIT(&client->rpcs);
	tune(fd);
	if (SSL_set_fd(client->tls, fd) == 1 &&
	    sd_event_add_io(server->loop, &client->source, fd, EPOLLIN, on_ready, client) >= 0)
		take_holder(client, &server->unverified, address, PRIORITY_UNVERIFIED);
	else
		client_close(client);
}

void client_close(struct client *client) {
	rpcs_stop(client);
	pool_leave(&client->holder);
	sd_event_source_disable_unref(client->source);
	SSL_free(client->tls);
	close(client->fd);
	free(client->output);
	free(client);
}

void client_admit(struct client *client, const char *sandbox_id) {
	if (client_is_unverified(client))
		take_holder(client, &client->server->members, sandbox_id, PRIORITY_MEMBER);
}

bool client_is_unverified(const struct client *client) {
	return client->holder.pool == &client->server->unverified;
}

void client_wake(struct client *client) {
	sd_event_source_set_io_events(client->source, EPOLLOUT);
}

void client_flush(struct client *client) {
	if (transmit(client) == GO_ON)
		sd_event_source_set_io_events(client->source, EPOLLIN);
}

bool client_tick(struct client *client, uint64_t now_ms) {
	return client->session ? rpcs_tick(client, now_ms) : now_ms < client->opened_ms + HANDSHAKE_MS;
}
