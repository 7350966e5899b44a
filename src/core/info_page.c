/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The reader may be hostile, so this gives no limit and no spending. Nor does it give a quarantine's reason
 * in words, which names a limit or is the operator's own note.
 */
#include "core/info_page.h"

#include "base/json.h"
#include "judge/judge.h"
#include "judge/recent.h"
#include "judge/throttles.h"

#define THROTTLES_SHOWN 4
#define END_SIZE sizeof ",\"more\":true\n"

struct page {
	json_t *root;
	size_t size;
	bool more; /* than it shows */
};

static size_t printed_size(const json_t *value) {
	AUTO_FREE char *text = json_printable(value);
	return strlen(text);
}

/* Nothing follows an entry that did not fit, so what is shown of a list is its start. */
static void add_entry(struct page *page, json_t *list, json_t *entry) {
	page->size += printed_size(entry) + 1;
	if (page->size + END_SIZE < REPLY_BODY_SIZE)
		json_array_append(list, entry);
	else
		page->more = true;
}

static void add_throttles(struct page *page, const struct state *state, const struct sandbox *sandbox) {
	json_t *list = json_object_get(page->root, "throttles");
	struct meter *meter;
	size_t count = 0;
	TAILQ_FOREACH(meter, &sandbox->meters, link) {
		struct throttle throttle = throttle_of(state, meter);
		if (!throttle.left_ms)
			continue;
		/* The rest could take long to work out, and would leave no room for refusals. */
		if (count++ == THROTTLES_SHOWN) {
			page->more = true;
			return;
		}
		AUTO_JSON json_t *entry = must(json_object());
		put_text(entry, "host", meter->name);
		put_text(entry, "on_exceed", on_exceed_key(throttle.on_exceed));
		if (throttle.left_ms == THROTTLE_ENDLESS)
			json_object_set_new(entry, "ends_in_seconds", json_null());
		else
			put_number(entry, "ends_in_seconds", howmany(throttle.left_ms, SECOND_MS));
		add_entry(page, list, entry);
	}
}

static bool is_repeat(const struct recent_event *a, const struct recent_event *b) {
	return a->refusal == b->refusal && a->kind == b->kind && strcmp(a->host, b->host) == 0 &&
	       a->tuple.destination_port == b->tuple.destination_port &&
	       (*a->host || address_equal(&a->tuple.destination, &b->tuple.destination));
}

static void add_refusal(struct page *page, const struct state *state, const struct recent_event *refusal) {
	AUTO_JSON json_t *entry = must(json_object());
	put_text(entry, "host", refusal->host);
	if (!*refusal->host)
		put_address(entry, "address", &refusal->tuple.destination);
	if (refusal->kind == EVENT_FLOW && refusal->tuple.destination_port)
		put_number(entry, "port", refusal->tuple.destination_port);
	put_text(entry, "reason_code", reason_code(refusal->refusal));
	put_text(entry, "reason", reason_text(refusal->refusal));
	put_number(entry, "seconds_ago", less_or_zero(state->now_ms, refusal->at_ms) / SECOND_MS);
	add_entry(page, json_object_get(page->root, "refusals"), entry);
}

static void add_refusals(struct page *page, const struct state *state, const struct sandbox *sandbox) {
	const struct recent_event *refusal, *shown[RECENT_EACH];
	size_t count = 0;
	for (size_t age = 0; (refusal = recent_get(sandbox, RECENT_REFUSALS, age)); age++) {
		bool skipped = refusal->audit || refusal->at_ms + HOUR_MS < state->now_ms;
		for (size_t i = 0; i < count && !skipped; i++)
			skipped = is_repeat(shown[i], refusal);
		if (skipped)
			continue;
		shown[count++] = refusal;
		add_refusal(page, state, refusal);
	}
}

char *info_page(const struct state *state, const struct sandbox *sandbox) {
	AUTO_JSON json_t *root = must(json_object());
	put_text(root, "sandbox", sandbox->name);
	put_text(root, "state",
	         sandbox->containment.active          ? "quarantined"
	         : sandbox_is_closed(sandbox->config) ? "closed"
	                                              : "active");
	put_text(root, "reason_code", reason_code(sandbox->containment.code));
	put_text(root, "advice", "Wait out a throttle. For a refusal or a quarantine, ask your operator.");
	put_array(root, "throttles");
	put_array(root, "refusals");
	struct page page = { root, printed_size(root), false };
	add_throttles(&page, state, sandbox);
	add_refusals(&page, state, sandbox);
	if (page.more)
		json_object_set_new(root, "more", json_true());
	AUTO_FREE char *text = json_printable(root);
	return must_format("%s\n", text);
}
