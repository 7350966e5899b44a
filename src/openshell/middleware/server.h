/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * `egwd middleware`: OpenShell's supervisor middleware, a gRPC service.
 *
 *   server.c  accepts  ->  connection.c  TLS  ->  call.c  HTTP/2 and gRPC  ->  service.c  the methods
 *
 * It keeps no accounts: service.c puts each request to the daemon, through uplink.c.
 */
#pragma once

#include "openshell/middleware/fair_pool.h"

#include <openssl/types.h>
#include <systemd/sd-event.h>

struct server_options {
	const char *listen, *tls_cert, *tls_key, *jwt_public_key, *gateway_id;
	const char *daemon_socket;
};

struct server {
	sd_event *loop;
	sd_event_source *listener;
	SSL_CTX *tls;
	struct verifier *verifier;
	struct uplink *uplink;
	struct spool *log, *messages; /* stdout and stderr */
	uint64_t lines_lost;
	struct pool unverified;  /* connections that have shown no valid token yet, by address */
	struct pool members;     /* the other connections, by sandbox */
	struct pool arrivals;    /* the memory of calls that are being received, by sandbox */
	struct pool evaluations; /* requests that wait for the daemon, by sandbox */
};

/* An unverified client gets its turn only when no member waits for one. */
enum {
	PRIORITY_MEMBER = SD_EVENT_PRIORITY_NORMAL,
	PRIORITY_UNVERIFIED,
};

/* Returns the exit status. */
int server_run(const struct server_options *options);
