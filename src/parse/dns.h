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
 * Gives the addresses of the name asked: A, AAAA and HTTPS or SVCB hints, through any CNAME chain. Also gives
 * the hosts that the chain and any SRV, MX, HTTPS or SVCB records lead to. Records about other names are
 * ignored. Fails only if the header and question are not those of an answer; a body that is truncated,
 * malformed or too costly to read gives no addresses and no targets.
 */
bool dns_read_answer(struct cursor message, struct dns_answer *out);

/* Fills in the refusal of a query, well-formed or not. */
void dns_write_refusal(struct cursor query, struct query_facts *out);
