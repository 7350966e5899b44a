/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Input: a query. Whatever is accepted, ldns must read alike, and its refusal must match it. */
#include "fuzz.h"
#include "parse/dns.h"

#include <ldns/ldns.h>

static void require_ldns_reads(struct cursor message, const struct dns_question *question) {
	ldns_pkt *packet = NULL;
	REQUIRE(ldns_wire2pkt(&packet, message.at, message.left) == LDNS_STATUS_OK);
	const ldns_rr *asked = ldns_rr_list_rr(ldns_pkt_question(packet), 0);
	AUTO_FREE char *theirs = must(ldns_rdf2str(ldns_rr_owner(asked)));
	AUTO_FREE char *ours = must_format("%s.", question->name);
	REQUIRE(ldns_rr_get_type(asked) == question->type);
	REQUIRE(!question->is_host || strcasecmp(ours, theirs) == 0);
	ldns_pkt_free(packet);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
	struct cursor query = { data, size };
	struct dns_question question;
	struct dns_answer answer;
	struct query_facts facts;
	dns_write_refusal(query, &facts);
	struct cursor refusal = { facts.refusal, facts.refusal_size };
	REQUIRE(refusal.left <= size);
	if (!dns_read_query(query, &question))
		return 0;
	REQUIRE(is_made_of(question.name, question.is_host ? NAME_BYTES : NAME_BYTES "?"));
	REQUIRE(dns_read_answer(refusal, &answer) && answer.count == 0 && answer.question.id == question.id);
	require_ldns_reads(query, &question);
	require_ldns_reads(refusal, &question);
	return 0;
}
