/* SPDX-License-Identifier: GPL-2.0-or-later */
/* One client: moves bytes between its TLS socket and its HTTP/2 session. */
#pragma once

#include "openshell/middleware/server.h"

#include <nghttp2/nghttp2.h>

struct client {
	struct server *server;
	struct holder holder;
	nghttp2_session *session; /* NULL during the handshake */
	TAILQ_HEAD(, rpc) rpcs;   /* oldest first */
	unsigned tries;           /* calls begun as an unverified client */

	/* Private. */
	int fd;
	SSL *tls;
	sd_event_source *source;
	uint64_t opened_ms;
	uint8_t *output;
	size_t output_size;
};

/* Takes the descriptor over. May close another unverified client to make room. */
void client_open(struct server *server, int fd, const char *address);
void client_close(struct client *client);

/* For a valid token. May close another member to make room. */
void client_admit(struct client *client, const char *sandbox_id);
bool client_is_unverified(const struct client *client);
/* Has what was submitted to the session sent soon. */
void client_wake(struct client *client);
/* After that, saves a turn of the loop. It may free calls, so it is not for nghttp2's callbacks. */
void client_flush(struct client *client);
/* Applies the deadlines. Returns false if the connection should be closed. */
bool client_tick(struct client *client, uint64_t now_ms);
