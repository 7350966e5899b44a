/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The answers that egwd gives in the resolver's name. */
#pragma once

#include "base/reason.h"
#include "parse/facts.h"

struct dns_reply {
	size_t size; /* 0 if the query deserves no answer */
	uint8_t bytes[DNS_QUERY_SIZE];
};

/* If the query has EDNS, the reason goes with it as an Extended DNS Error (RFC 8914). */
void dns_reply_refusal(struct dns_reply *out, const struct query_facts *query, enum reason reason);
/* NXDOMAIN, for a name that is only a step through the client's search list. */
void dns_reply_no_such_name(struct dns_reply *out, const struct query_facts *query);
/* For INFO_HOST. */
void dns_reply_info(struct dns_reply *out, const struct query_facts *query);
