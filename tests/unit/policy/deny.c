/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "policy/deny.h"
#include "policy/report.h"
#include "support.h"

static struct deny_list *list_of(const char *entry) {
	struct deny_list *list = NULL;
	struct report report = report_open();
	deny_add(&list, &(struct place){ .report = &report, .path = "c" }, "other.example:1");
	deny_add(&list, &(struct place){ .report = &report, .path = "c" }, entry);
	fclose(report.to);
	return list;
}

TEST(entries_match_names_addresses_and_ports) {
	static const struct {
		const char *entry, *host, *address;
		uint16_t port;
		bool denied;
	} rows[] = {
		{ "a.example", "a.example", NULL, 0, true },
		{ "A.Example.", "a.example", "203.0.113.1", 443, true },
		{ "a.example", "b.a.example", NULL, 443, false },
		{ "a.example:443", "a.example", NULL, 443, true },
		{ "a.example:443", "a.example", NULL, 80, false },
		{ "a.example:443", "a.example", NULL, 0, false },
		{ "other.example:2", "other.example", NULL, 2, true },
		{ "other.example:2", "other.example", NULL, 1, true },
		{ "*.a.example:443", "b.a.example", NULL, 443, true },
		{ "*.a.example", "c.b.a.example", NULL, 443, false },
		{ "**.example", "c.b.a.example", NULL, 443, true },
		{ "**.a.example", "a.example", NULL, 443, false },
		{ "*:22", "b.a.example", NULL, 22, true },
		{ "*:22", NULL, "203.0.113.1", 22, true },
		{ "*:22", "2001:db8::1", NULL, 22, true },
		{ "*:22", NULL, "203.0.113.1", 23, false },
		{ "*.*.*.*", NULL, "203.0.113.1", 22, false },
		{ "203.0.113.1", "a.example", "203.0.113.1", 443, true },
		{ "203.0.113.1", "203.0.113.1", NULL, 443, true },
		{ "203.0.113.1", NULL, "::ffff:203.0.113.1", 443, true },
		{ "203.0.113.0/25:443", NULL, "203.0.113.127", 443, true },
		{ "203.0.113.0/25:443", NULL, "203.0.113.128", 443, false },
		{ "::ffff:203.0.113.0/120", NULL, "203.0.113.9", 443, true },
		{ "2001:db8::1", NULL, "2001:db8::1", 1, true },
		{ "[2001:db8:0::1]:443", NULL, "2001:db8::1", 443, true },
		{ "[2001:db8::/32]:443", NULL, "2001:db8:5::1", 443, true },
		{ "2001:db8::/32", NULL, "2001:db9::", 443, false },
	};
	EACH(row, rows, COUNT(rows)) {
		struct deny_list *list = list_of(row->entry);
		const struct address *address =
			row->address ? (struct address[]){ address_of(row->address) } : NULL;
		bool by_top =
			denied_by(&(struct config){ .deny = list }, NULL, row->host, address, row->port);
		bool by_own = denied_by(&(struct config){ 0 }, &(struct sandbox_config){ .deny = list },
		                        row->host, address, row->port);
		if (*messages || by_top != row->denied || by_own != row->denied)
			fail_msg("row %td, %s: %s", row - rows, row->entry, messages);
		deny_free(list);
	}
}

TEST(an_entry_that_could_never_match_is_refused) {
	static const char *const rows[] = { "",
		                            "https://a.example",
		                            "a.example/path",
		                            "a.example:0",
		                            "a.example:65536",
		                            "a.example:",
		                            "a.example, b.example",
		                            "203.0.113.*",
		                            "203.0.113.0/33",
		                            "[2001:db8::1]443",
		                            ".a.example",
		                            "[]:1" };
	EACH(row, rows, COUNT(rows)) {
		deny_free(list_of(*row));
		expect_message(*row, "error: cannot deny");
	}
}

TEST(a_meter_is_covered_only_if_all_its_hosts_are) {
	static const struct {
		const char *entry, *name;
		bool covered;
	} rows[] = {
		{ "a.example", "a.example", true },
		{ "a.example:443", "a.example", false },
		{ "**.example", "*.a.example", true },
		{ "b.a.example", "*.a.example", false },
		{ "*.a.example", "**.a.example", false },
		{ "203.0.113.0/24", "203.0.113.9", true },
		{ "**", "*", false },
	};
	EACH(row, rows, COUNT(rows)) {
		struct config config = { .deny = list_of(row->entry) };
		if (deny_covers(&config, &(struct sandbox_config){ 0 }, row->name) != row->covered)
			fail_msg("%s and %s", row->entry, row->name);
		deny_free(config.deny);
	}
}

TEST(of_several_subnets_the_first_that_holds_it_is_named) {
	static const char *const entries[] = { "2001:db8::/64",  "203.0.113.0/28:22",
		                               "203.0.113.0/25", "203.0.113.0/28",
		                               "*:22",           "203.0.113.0/24" };
	static const struct {
		const char *address, *entry;
		uint16_t port;
	} rows[] = { { "203.0.113.1", "203.0.113.0/28:22", 22 },
		     { "203.0.113.1", "203.0.113.0/25", 80 },
		     { "203.0.113.200", "*:22", 22 },
		     { "203.0.113.200", "203.0.113.0/24", 80 },
		     { "2001:db8::1", "2001:db8::/64", 22 },
		     { "198.51.100.1", "", 80 } };
	struct config config = { 0 };
	EACH(entry, entries, COUNT(entries))
		deny_add(&config.deny, &(struct place){ .report = &(struct report){ 0 }, .path = "c" },
		         *entry);
	EACH(row, rows, COUNT(rows)) {
		const struct address address = address_of(row->address);
		assert_string_equal(denied_by(&config, NULL, NULL, &address, row->port) ?: "", row->entry);
	}
	deny_free(config.deny);
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(entries_match_names_addresses_and_ports),
		cmocka_unit_test(an_entry_that_could_never_match_is_refused),
		cmocka_unit_test(a_meter_is_covered_only_if_all_its_hosts_are),
		cmocka_unit_test(of_several_subnets_the_first_that_holds_it_is_named),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
