/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Input: where to cut (two bytes), then a client's first bytes. More bytes must never change a name. */
#include "parse/greeting.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
	struct cursor input = { data, size };
	struct greeting whole, part;
	uint16_t cut;
	if (!cursor_u16(&input, &cut))
		return 0;
	enum greeting_result late = greeting_read(input, &whole);
	enum greeting_result early =
		greeting_read((struct cursor){ input.at, cut % (input.left + 1) }, &part);

	REQUIRE((late == GREETING_NAMED) == (whole.host[0] != '\0'));
	REQUIRE(is_made_of(whole.host, NAME_BYTES ":"));
	if (early == GREETING_NAMED)
		REQUIRE(late == GREETING_MALFORMED || strcmp(part.host, whole.host) == 0);
	if (early == GREETING_NAMELESS || early == GREETING_MALFORMED)
		REQUIRE(late == early);
	if (early == GREETING_PARTIAL)
		REQUIRE(late != GREETING_UNSURE);
	return 0;
}
