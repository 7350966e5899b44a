/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "policy/pattern.h"
#include "policy/address_class.h"
#include "policy/number.h"
#include "policy/pattern_index.h"
#include "support.h"

TEST(patterns_match_label_by_label) {
	static const struct {
		const char *pattern, *match, *miss;
	} rows[] = {
		{ "*.example.com", "api.example.com", "example.com" },
		{ "*.example.com", "a.example.com", "deep.api.example.com" },
		{ "*.Example.COM.", "api.example.com", "evil%2eexample.com" },
		{ "**.example.com", "api.example.com", "example.com" },
		{ "**.example.com", "deep.api.example.com", "a..example.com" },
		{ "*-api.example.com", "tenant-api.example.com", "a.b-api.example.com" },
		{ "*.s3.*.example.com", "b.s3.east.example.com", "s3.east.example.com" },
		{ "*.s3.*.example.com", "b.s3.west.example.com", "b.s3.dual.east.example.com" },
		{ "example.com", "example.com", "www.example.com" },
		{ "*.co.uk", "x.co.uk", ".co.uk" },
		{ "[2001:DB8:0::1]", "2001:db8::1", "2001:db8::10" },
		{ "n[0-4]?.example", "n3x.example", "n5x.example" },
		{ "[!a].**.example", "b.x.y.example", "a.x.y.example" },
	};
	EACH(row, rows, COUNT(rows)) {
		char pattern[HOST_SIZE];
		if (pattern_parse(row->pattern, PATTERN_SELECTOR, pattern) ||
		    !pattern_matches(pattern, row->match) || pattern_matches(pattern, row->miss))
			fail_msg("%s, %s, %s", row->pattern, row->match, row->miss);
	}
}

TEST(endpoints_are_stricter_than_selectors) {
	static const struct {
		const char *text;
		bool endpoint, selector;
	} rows[] = {
		{ "*", true, true },
		{ "*.co.uk", true, true },
		{ "_a.example", true, true },
		{ "**", false, true },
		{ "*.com", false, true },
		{ "**.com", false, true },
		{ "a*.com", false, true },
		{ "api.**.com", false, true },
		{ "a.b*.example.com", false, true },
		{ "a?.example", false, true },
		{ "192.0.2.*0", false, true },
		{ "192.0.2.256", false, true },
		{ "a**.example.com", false, false },
		{ "{a,b}.example", false, false },
		{ "a..example", false, false },
		{ "a b", false, false },
		{ "192.0.2.0/24", false, false },
		{ "a.example:443", false, false },
		{ "[a.example", false, false },
		{ ".", false, false },
		{ "", false, false },
	};
	EACH(row, rows, COUNT(rows)) {
		char out[HOST_SIZE];
		if (!pattern_parse(row->text, PATTERN_ENDPOINT, out) != row->endpoint ||
		    !pattern_parse(row->text, PATTERN_SELECTOR, out) != row->selector)
			fail_msg("%s", row->text);
	}
}

/* Tries every split, a character at a time. NOLINTNEXTLINE(misc-no-recursion) */
static bool model(const char *pattern, const char *host) {
	if (*pattern != '*')
		return *host ? (*pattern == *host || (*pattern == '?' && *host != '.')) &&
		                       model(pattern + 1, host + 1)
		             : !*pattern;
	bool many = pattern[1] == '*';
	return model(pattern + 1 + many, host) ||
	       (*host && (many || *host != '.') && model(pattern, host + 1));
}

static void random_name(char *out, const char *const *labels, size_t count, unsigned *seed) {
	for (int left = rand_r(seed) % 5; left >= 0; left--)
		out = stpcpy(stpcpy(out, labels[(size_t)rand_r(seed) % count]), left ? "." : "");
}

TEST(matching_agrees_with_a_naive_model) {
	static const char *const labels[] = { "a",  "b",  "ab", "aba", "*", "**",
		                              "**", "a*", "*b", "a*a", "?", "*?b*" };
	unsigned seed = 1, matches = 0;
	for (int i = 0; i < 100000; i++) {
		char pattern[64] = "", host[64] = "";
		random_name(pattern, labels, COUNT(labels), &seed);
		random_name(host, labels, 4, &seed);
		if (pattern_matches(pattern, host) != model(pattern, host))
			fail_msg("%s against %s", pattern, host);
		matches += model(pattern, host);
	}
	assert_in_range(matches, 2000, 50000);
}

TEST(patterns_contain_and_overlap) {
	static const struct {
		const char *outer, *inner;
		bool contains, overlap;
	} rows[] = {
		{ "a.example", "a.example", true, true },
		{ "a.example", "b.example", false, false },
		{ "**", "**.a.example", true, true },
		{ "*.a.example", "x.a.example", true, true },
		{ "*.a.example", "x-*.a.example", true, true },
		{ "x-*.a.example", "*.a.example", false, true },
		{ "**.a.example", "*.*.a.example", true, true },
		{ "*.a.example", "**.a.example", false, true },
		{ "*.**.example", "**.example", false, true },
		{ "?.a.example", "*.a.example", false, true },
		{ "**.a.example", "a.example", false, false },
		{ "*.a.example", "*.*.a.example", false, false },
		{ "**.a.example", "**.b.example", false, false },
		{ "*.[a-c].example", "*.b.example", true, true },
		{ "*.[a-c].example", "*.d.example", false, false },
	};
	EACH(row, rows, COUNT(rows))
		if (pattern_contains(row->outer, row->inner) != row->contains ||
		    patterns_overlap(row->outer, row->inner) != row->overlap ||
		    patterns_overlap(row->inner, row->outer) != row->overlap)
			fail_msg("%s and %s", row->outer, row->inner);
}

TEST(no_host_contradicts_contains_or_overlap) {
	static const char *const labels[] = { "a", "b", "ab", "*", "*", "**", "**", "a*", "*b", "?" };
	unsigned seed = 1, contained = 0, apart = 0;
	for (int i = 0; i < 4000; i++) {
		char outer[64] = "", inner[64] = "";
		random_name(outer, labels, COUNT(labels), &seed);
		random_name(inner, labels, COUNT(labels), &seed);
		bool contains = pattern_contains(outer, inner), overlap = patterns_overlap(outer, inner);
		for (int j = 0; j < 100; j++) {
			char host[64] = "";
			random_name(host, labels, 3, &seed);
			if (!model(inner, host))
				continue;
			if (model(outer, host) ? !overlap : contains)
				fail_msg("%s and %s, by %s", outer, inner, host);
			contained += contains;
			apart += !overlap;
		}
	}
	assert_true(contained > 1000 && apart > 1000);
}

TEST(addresses_fall_into_classes) {
	static const char *const rows[][16] = {
		[ADDRESS_CLASS_PUBLIC] = { "192.0.2.1", "198.51.100.1", "203.0.113.1", "2001:db8::1",
		                           "::ffff:192.0.2.1", "172.32.0.0", "100.128.0.0",
		                           "223.255.255.255" },
		[ADDRESS_CLASS_INTERNAL] = { "10.0.0.0", "172.31.255.255", "192.168.0.1", "100.64.0.1",
		                             "192.0.0.9", "198.19.255.255", "fd00::1", "::ffff:10.0.0.1" },
		[ADDRESS_CLASS_NEVER] = { "127.9.9.9", "169.254.0.1", "0.0.0.0", "::", "::1", "febf::1",
		                          "224.0.0.1", "240.0.0.1", "255.255.255.255", "ff02::1",
		                          "::ffff:127.0.0.1", "64:ff9b::169.254.0.1" },
	};
	for (enum address_class address_class = 0; address_class < COUNT(rows); address_class++) {
		for (const char *const *text = rows[address_class]; *text; text++) {
			struct address address = address_of(*text);
			if (address_class_of(&address) != address_class)
				fail_msg("%s", *text);
		}
	}
}

TEST(sizes_are_read_exactly) {
	static const struct {
		const char *text;
		uint64_t bytes; /* 0: refused */
	} rows[] = {
		{ "1MiB", MIB },
		{ "500 kB", 500000 },
		{ "1.5 GiB", 1536 * MIB },
		{ " 1 mib ", MIB },
		{ "1024.0", 1024 },
		{ "1e6", 1000000 },
		{ "1_000", 1000 },
		{ "0.1KiB", 102 },
		{ "9007199254740993", LIMIT_MAX + 1 },
		{ "1.5", 0 },
		{ "-1", 0 },
		{ "1,000", 0 },
		{ "1M", 0 },
		{ "MiB", 0 },
		{ ".inf", 0 },
		{ "0x", 0 },
		{ "18446744073709551616", 0 },
		{ "16777216 TiB", 0 },
		{ "1MiB/s", 0 },
	};
	EACH(row, rows, COUNT(rows)) {
		uint64_t bytes = 0;
		if (size_parse(row->text, &bytes) ? !row->bytes || bytes != row->bytes : row->bytes != 0)
			fail_msg("%s", row->text);
	}
}

TEST(the_index_offers_every_pattern_that_matches_in_order) {
	static const char *const patterns[] = { "*.b.c",  "**.c",      "a*.b.c", "a.*.c", "*",
		                                "",       "a.b.*",     "**",     "*.x.y", "*.*.b.c",
		                                "**.b.c", "*.[a-c].c", "*.?.y" };
	static const char *const names[] = {
		"a.b.c", "ab.b.c", "q.a.b.c", "c", "b.c", "a.b.d", "a.x.y", "x.y"
	};
	struct pattern_index *index = NULL;
	size_t offered = 0;
	for (size_t place = 0; place < COUNT(patterns); place++)
		pattern_index_add(&index, patterns[place], place);
	EACH(name, names, COUNT(names)) {
		size_t next = 0;
		EACH_CANDIDATE(place, index, *name) {
			assert_true(place >= next);
			for (; next < place; next++)
				assert_false(pattern_matches(patterns[next], *name));
			next++;
			offered++;
		}
		for (; next < COUNT(patterns); next++)
			assert_false(pattern_matches(patterns[next], *name));
	}
	assert_int_equal(offered, 4 * COUNT(names) + 3 * 6 + 2 + 1 + 4 + 2);
	pattern_index_free(&index);
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(patterns_match_label_by_label),
		cmocka_unit_test(endpoints_are_stricter_than_selectors),
		cmocka_unit_test(matching_agrees_with_a_naive_model),
		cmocka_unit_test(patterns_contain_and_overlap),
		cmocka_unit_test(no_host_contradicts_contains_or_overlap),
		cmocka_unit_test(the_index_offers_every_pattern_that_matches_in_order),
		cmocka_unit_test(addresses_fall_into_classes),
		cmocka_unit_test(sizes_are_read_exactly),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
