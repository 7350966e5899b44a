/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * DNS over TCP. No segment passes as it came: egwd relays the allowed queries to the resolver, and puts its
 * own answers to the others between the resolver's. So the resolver reads exactly the bytes that were judged,
 * and a refusal does not end the connection.
 *
 * A segment for the resolver takes the place of one from the client, so that it is translated and counted
 * like any other. Segments for the client are injected.
 */
#pragma once

#include "wire/relay.h"
#include "wire/reply.h"

struct dns_stream {
	struct relay_end client, resolver;
	struct buffer queries;  /* from the client, not judged yet */
	struct buffer answer;   /* the start of one from the resolver */
	struct buffer replies;  /* egwd's own, which wait for the end of that */
	struct packet outgoing; /* the addresses, window and options of a segment for the client */
	bool started;           /* the resolver's SYN has been seen */
	bool over;              /* reset, or finished by both ends with nothing left for the client */
	bool prompt;   /* the client is to be made to send a segment, since one is due to the resolver */
	bool edited;   /* the two ends no longer count the same bytes */
	bool unjudged; /* audit mode has found that it is not DNS */
};

/* Builds the next segment that is due to the client. False if there is none. */
bool dns_stream_next(struct dns_stream *stream, struct reply *out);
/* Conntrack cannot tell, since it sees FINs that the relay has yet to pass on. `stream` may be NULL. */
bool dns_stream_is_open(const struct dns_stream *stream);
/* Gives up its bytes. What is left can still finish the connection. */
void dns_stream_clear(struct dns_stream *stream);
