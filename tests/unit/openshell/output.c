/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "openshell/cluster/output.h"
#include "../wire/support.h"
#include "policy/spelling.h"

TEST(only_integers_that_overflow_change) {
	AUTO_JSON json_t *read = output_json("[443, 9223372036854775807, -9223372036854775808,"
	                                     " 9223372036854775808, 18446744073709551615,"
	                                     " 0.18446744073709551615, 18446744073709551615e0,"
	                                     " \"\\\\\", \"\\\" 18446744073709551615\"]");
	assert_int_equal(json_array_size(read), 9);
	for (size_t i = 0; i < 7; i++)
		assert_int_equal(json_typeof(json_array_get(read, i)), i < 3 ? JSON_INTEGER : JSON_REAL);
	assert_true(json_integer_value(json_array_get(read, 1)) == INT64_MAX);
	assert_string_equal(json_string_value(json_array_get(read, 8)), "\" 18446744073709551615");
	assert_null(output_json(""));
	assert_null(output_json("[\"cut short\\"));
}

TEST(a_complaint_is_whole) {
	static const struct {
		const char *said, *want;
	} rows[] = {
		{ "", "" },
		{ "Error:   × first half\n  │ second half\n\n", "first half second half" },
		{ "Error:   × failed\n  ├─▶ because\n  ╰─▶ at root", "failed: because: at root" },
		{ "✓ submitted\n✗ failed to load: why\n", "submitted; failed to load: why" },
		{ "cut short\n  \xe2\x94", "cut short" },
	};
	EACH(row, rows, COUNT(rows)) {
		AUTO_FREE char *complaint = output_complaint(row->said);
		assert_string_equal(complaint, row->want);
	}
}

TEST(sections_are_the_keys_at_the_margin) {
	AUTO_JSON json_t *got =
		output_sections("version: 1\nlist:\n- a: b\n\ntext: |\n  c: d\n# e: f\nlast:");
	AUTO_JSON json_t *want = json_pack("{sisisisi}", "version", 1, "list", 0, "text", 0, "last", 0);
	assert_true(json_equal(got, want));
}

TEST(versions) {
	AUTO_FREE char *version = output_version("  Status: Connected\n  Version: 0.1.4\n");
	assert_string_equal(version, "0.1.4");
	assert_null(output_version("  Status: Disconnected\n"));
	assert_true(version_is_supported("0.1.4") && version_is_supported("0.1.12-dev.3"));
	for (const char *const *other = WORDS("0.1.3", "0.2.0", "0.10.4", "1.1.4", "0.1", ""); *other;
	     other++)
		assert_false(version_is_supported(*other));
}

int main(void) {
	const struct CMUnitTest tests[] = { cmocka_unit_test(only_integers_that_overflow_change),
		                            cmocka_unit_test(a_complaint_is_whole),
		                            cmocka_unit_test(sections_are_the_keys_at_the_margin),
		                            cmocka_unit_test(versions) };
	return cmocka_run_group_tests(tests, NULL, NULL);
}
