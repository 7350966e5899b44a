/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Input: where to cut (two bytes), then a client's first bytes. More bytes must never change a name. */
#include "parse/first_payload.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
	struct cursor input = { data, size };
	struct first_payload whole, part;
	uint16_t cut;
	if (!cursor_u16(&input, &cut))
		return 0;
	enum first_payload_result late = first_payload_read(input, &whole);
	enum first_payload_result early =
		first_payload_read((struct cursor){ input.at, cut % (input.left + 1) }, &part);

	REQUIRE((late == FIRST_PAYLOAD_NAMED) == (whole.host[0] != '\0'));
	REQUIRE(is_made_of(whole.host, NAME_BYTES ":"));
	if (early == FIRST_PAYLOAD_NAMED)
		REQUIRE(late == FIRST_PAYLOAD_MALFORMED || strcmp(part.host, whole.host) == 0);
	if (early == FIRST_PAYLOAD_NAMELESS || early == FIRST_PAYLOAD_MALFORMED)
		REQUIRE(late == early);
	if (early == FIRST_PAYLOAD_PARTIAL)
		REQUIRE(late != FIRST_PAYLOAD_UNSURE);
	return 0;
}
