/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "base/line.h"
#include "../wire/support.h"

#include <arpa/inet.h>

static void assert_line(struct line *line, const char *expected) {
	AUTO_FREE char *text = line_end(line);
	assert_string_equal(text, expected);
}

TEST(members_keep_their_order_and_empty_ones_stay_out) {
	struct line line = { 0 };
	struct address v4, v6;
	assert_true(address_parse("192.0.2.100", &v4) && address_parse("2001:db8::1", &v6));
	line_text(&line, "none", NULL);
	line_text(&line, "empty", "");
	line_address(&line, "nowhere", &(struct address){ 0 });
	line_flag(&line, "off", false);
	line_number(&line, "zero", 0);
	line_number(&line, "most", UINT64_MAX);
	line_string(&line, "kept", "");
	line_address(&line, "v4", &v4);
	line_address(&line, "v6", &v6);
	line_flag(&line, "on", true);
	assert_line(&line, "{\"zero\":0,\"most\":18446744073709551615,\"kept\":\"\",\"v4\":\"192.0.2.100\","
	                   "\"v6\":\"2001:db8::1\",\"on\":true}\n");
}

TEST(times_keep_every_millisecond) {
	for (unsigned ms = 0; ms < 1000; ms++) {
		struct line line = { .spaced = true };
		AUTO_FREE char *expected = must_format("{\"ts\": 1800000000.%03u, \"early\": 0.000}\n", ms);
		line_time(&line, "ts", (1800000000000.0 + ms) / 1000);
		line_time(&line, "early", -1);
		assert_line(&line, expected);
	}
}

TEST(any_text_is_written_as_jansson_writes_it) {
	char text[1024] = "";
	for (size_t length = 1; length < sizeof text; length++) {
		for (int last = 1; last < 256; last += length < 3 ? 1 : 33) {
			struct line line = { 0 };
			AUTO_JSON json_t *object = json_object();
			memset(text, length == 2 ? 0xc3 : 'a', length);
			text[length - 1] = (char)last;
			put_text(object, "key", text);
			line_text(&line, "key", text);
			AUTO_FREE char *expected = json_line(object);
			assert_line(&line, expected);
		}
	}
}

TEST(an_address_is_written_as_the_c_library_writes_it) {
	for (unsigned byte = 0; byte <= UINT8_MAX; byte++) {
		const uint8_t bytes[] = { (uint8_t)byte, (uint8_t)~byte, 0, (uint8_t)byte };
		const struct address address = address_from(AF_INET, bytes);
		char expected[INET_ADDRSTRLEN];
		assert_string_equal(address_text(&address).text,
		                    inet_ntop(AF_INET, bytes, expected, sizeof expected));
	}
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(members_keep_their_order_and_empty_ones_stay_out),
		cmocka_unit_test(times_keep_every_millisecond),
		cmocka_unit_test(any_text_is_written_as_jansson_writes_it),
		cmocka_unit_test(an_address_is_written_as_the_c_library_writes_it),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
