/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The packets that egwd sends in another's name: whole IP packets, checksums included. */
#pragma once

#include "base/reason.h"
#include "wire/packet.h"

#define REPLY_SIZE 1280
#define REPLY_BODY_SIZE 1088 /* what is left of that for an HTTP body */

struct reply {
	struct address to;
	size_t length; /* 0 if there is nothing to send, or it does not fit */
	uint8_t bytes[REPLY_SIZE];
};

void reply_segment(struct reply *out, const struct packet *segment);
void reply_tcp(struct reply *out, const struct tuple *tuple, uint32_t seq, uint32_t ack, uint8_t flags,
               struct cursor payload);
/* The SYN again, without its data and its odd options. */
void rewrite_syn(struct reply *out, const struct packet *syn);

/* The rest answer `cause`, in the name of its destination; never for a broadcast or multicast address. */

/* A reset that the sender will believe; nothing if `cause` is a reset. */
void reply_reset(struct reply *out, const struct packet *cause);
/* Port-unreachable for UDP, otherwise administratively-prohibited; nothing for ICMP but an echo request. */
void reply_unreachable(struct reply *out, const struct packet *cause);
void reply_udp(struct reply *out, const struct packet *cause, struct cursor payload);
/*
 * A last segment with FIN, at the place that `cause` acknowledges, which acknowledges up to `ack`. A reset if
 * `cause` acknowledges nothing.
 */
void reply_last_words(struct reply *out, const struct packet *cause, uint32_t ack, struct cursor payload);
/* Last words: a response with a JSON body. `status` is like "200 OK". */
void reply_http(struct reply *out, const struct packet *cause, uint32_t ack, const char *status,
                const char *body);
/* A 403 whose body has `error`, `reason_code`, `detail`, `see` and, if not empty, `host`. */
void reply_http_refusal(struct reply *out, const struct packet *cause, uint32_t ack, enum reason reason,
                        const char *host);
/* Last words: a fatal access_denied alert. */
void reply_tls_refusal(struct reply *out, const struct packet *cause, uint32_t ack);
