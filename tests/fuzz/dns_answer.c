/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Input: an answer. */
#include "fuzz.h"
#include "parse/dns.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
	struct dns_answer answer;
	if (!dns_read_answer((struct cursor){ data, size }, &answer))
		return 0;
	REQUIRE(answer.count <= DNS_ADDRESSES && is_made_of(answer.question.name, NAME_BYTES "?"));
	for (size_t i = 0; i < answer.count; i++) {
		const struct address *address = &answer.records[i].address;
		REQUIRE(memmem(data, size, address->bytes, address_size(address)) != NULL);
		REQUIRE(answer.records[i].ttl <= INT32_MAX);
	}
	REQUIRE(answer.alias_count <= answer.target_count && answer.target_count <= DNS_TARGETS);
	REQUIRE(!answer.only_id || (!answer.count && !answer.target_count));
	EACH(target, &answer.targets[0], answer.target_count)
		REQUIRE(*target->name && is_made_of(target->name, NAME_BYTES) && target->at < size);
	return 0;
}
