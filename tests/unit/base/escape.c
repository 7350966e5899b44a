/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "base/escape.h"

#include <setjmp.h>

#include <cmocka.h>

static void what_is_hidden_is_spelt_out(void **state) {
	static const char *const rows[][2] = {
		{ "plain, Gr\u00fc\u00dfe, \u65e5\u672c, \U0001f600",
		  "plain, Gr\u00fc\u00dfe, \u65e5\u672c, \U0001f600" },
		{ "\033[2J\r\n\t\x7f", "\\x1b[2J\\x0d\\x0a\\x09\\x7f" },
		{ "\xc2\x9b\xc2\xad", "\\x9b\\xad" },
		{ "a\u202eb\u202c", "a\\u202eb\\u202c" },
		{ "\u2066\u2069\u200f\u061c", "\\u2066\\u2069\\u200f\\u061c" },
		{ "\u200b\u2028\ufeff\u3164\ufe0f", "\\u200b\\u2028\\ufeff\\u3164\\ufe0f" },
		{ "\U000e0041\xef\xbf\xbf", "\\U000e0041\\uffff" },
		{ "\x9b\xff", "\\x9b\\xff" },                            /* not UTF-8 */
		{ "\xc0\x9b\xe0\x80\x9b", "\\xc0\\x9b\\xe0\\x80\\x9b" }, /* overlong */
		{ "\xed\xa0\x80", "\\xed\\xa0\\x80" },                   /* a surrogate */
		{ "\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80" },          /* past the last code point */
		{ "\xe2\x80", "\\xe2\\x80" },                            /* cut short */
	};
	(void)state;
	EACH(row, rows, COUNT(rows)) {
		AUTO_FREE char *shown = escape_text((*row)[0], false);
		assert_string_equal(shown, (*row)[1]);
	}
	AUTO_FREE char *lines = escape_text("a\r\nb", true);
	assert_string_equal(lines, "a\\x0d\nb");
}

int main(void) {
	const struct CMUnitTest tests[] = { cmocka_unit_test(what_is_hidden_is_spelt_out) };
	return cmocka_run_group_tests(tests, NULL, NULL);
}
