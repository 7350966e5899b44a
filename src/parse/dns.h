/* SPDX-License-Identifier: GPL-2.0-or-later */
/* DNS messages as facts. Over TCP, the caller takes the length prefix off first. */
#pragma once

#include "parse/facts.h"

/*
 * Accepts one standard question of class IN, at most one OPT record that holds only what stub resolvers send,
 * and nothing else: everything more is a place to hide data.
 */
bool dns_read_query(struct cursor message, struct dns_question *out);

/*
 * Gives the addresses of the name asked: A, AAAA and HTTPS or SVCB hints, through any CNAME chain. Records
 * about other names are ignored. Fails only if the header and question are not those of an answer; a body
 * that is truncated, malformed or too costly to read gives no addresses.
 */
bool dns_read_answer(struct cursor message, struct dns_answer *out);

/* Answers a query, well-formed or not, with rcode 0. Returns the length, or 0 if it deserves no answer. */
size_t dns_write_refusal(struct cursor query, uint8_t out[static DNS_QUERY_SIZE]);
