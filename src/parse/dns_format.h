/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the readers of queries and of answers share. */
#pragma once

#include "parse/dns.h"

#define DNS_NAME_MAX 255 /* on the wire, less compression */
#define EDNS_DNSSEC_OK 0x8000

enum {
	DNS_FLAG_ANSWER = 0x8000,
	DNS_FLAG_OPCODE = 0x7800,
	DNS_FLAG_TC = 0x0200,
	DNS_FLAG_RD = 0x0100,
	DNS_FLAG_RA = 0x0080,
	DNS_FLAG_AD = 0x0020,
	DNS_FLAG_CD = 0x0010,
	DNS_FLAG_RCODE = 0x000f,
};

struct dns_header {
	uint16_t id, flags, questions, answers, authorities, additionals;
};

bool dns_take_header(struct cursor *c, struct dns_header *out);
/* Fills in `name` and `is_host`. The name must not be compressed. */
bool dns_take_name(struct cursor *c, struct dns_question *out);
/* Takes the only question, whose name must not be compressed. */
bool dns_take_question(struct cursor *c, const struct dns_header *header, struct dns_question *out,
                       uint16_t *class);
