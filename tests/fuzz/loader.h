/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the policy and configuration targets share. */
#pragma once

#include "fuzz.h"
#include "policy/policy.h"

/* Takes the input up to the next form feed, which YAML does not allow, as one file. */
static inline struct policy_file take_file(struct cursor *input, const char *path) {
	const uint8_t *end = input->left ? memchr(input->at, '\f', input->left) : NULL;
	struct cursor text = cursor_take_up_to(input, end ? (size_t)(end - input->at) : input->left);
	struct policy_file file = { must_copy(path), must_alloc(text.left + 1), text.left };
	if (text.left)
		memcpy(file.text, text.at, text.left);
	cursor_skip(input, 1);
	return file;
}

struct transcript {
	struct report report;
	char *text;
	size_t size;
};

static inline void transcript_open(struct transcript *transcript) {
	*transcript = (struct transcript){ 0 };
	transcript->report.to = must(open_memstream(&transcript->text, &transcript->size));
}

/* A failure must be explained, and no byte of the input may reach a terminal as a control. */
static inline void transcript_close(struct transcript *transcript, bool loaded) {
	REQUIRE(fclose(transcript->report.to) == 0);
	REQUIRE(loaded == (transcript->report.errors == 0));
	REQUIRE(loaded || transcript->size);
	for (size_t i = 0; i < transcript->size; i++)
		REQUIRE((uint8_t)transcript->text[i] >= ' ' || transcript->text[i] == '\n');
	free(transcript->text);
}

static inline void consult(const struct policy *policy) {
	static const char *const hosts[] = { "example.com", "a.b.example.com", "198.51.100.1", NULL };
	struct address address;
	REQUIRE(address_parse("198.51.100.1", &address));
	for (size_t i = 0; i < COUNT(hosts); i++) {
		struct policy_answer answer = policy_ask(
			policy, &(struct destination){ .host = hosts[i], .address = &address, .port = 443 });
		REQUIRE(answer.refusal != REASON_NONE || answer.endpoint);
		if (!hosts[i])
			continue;
		REQUIRE(policy_meter_name(policy, hosts[i])[0]);
		EACH(budget, policy->budgets, policy->budget_count)
			budget_covers(budget, hosts[i]);
	}
}
