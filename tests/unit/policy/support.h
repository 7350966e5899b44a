/* SPDX-License-Identifier: GPL-2.0-or-later */
#pragma once

#include "policy/policy.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define TEST(name) static void name(void **fixture __attribute__((unused)))
#define AUTO_POLICY AUTO(release_policy)

/* What the latest report said. */
static char messages[1 << 16];

static inline void release_policy(struct policy **policy) {
	policy_free(*policy);
}

static inline struct report report_open(void) {
	messages[0] = '\0';
	return (struct report){ .to = must(fmemopen(messages, sizeof messages - 1, "w")), .notes = true };
}

static inline struct policy *parse_bytes(const char *text, size_t size) {
	struct report report = report_open();
	struct policy *policy =
		policy_parse(&(struct policy_file){ (char *)"p", (char *)text, size }, 1, &report);
	fclose(report.to);
	assert_true(!policy == (report.errors > 0));
	return policy;
}

static inline struct policy *parse(const char *text) {
	return parse_bytes(text, strlen(text));
}

static inline void expect_message(const char *input, const char *wanted) {
	if (!strstr(messages, wanted))
		fail_msg("%.300s\nwanted: %s\ngot: %s", input, wanted, messages);
}

static inline struct address address_of(const char *text) {
	struct address address;
	assert_true(address_parse(text, &address));
	return address;
}
