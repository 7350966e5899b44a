/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/pools.h"

#include "cli/client.h"
#include "cli/events.h"
#include "policy/report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CONFIRM_WITHIN_MS (3 * SECOND_MS)
#define LOOK_EVERY_US 50000

json_t *pools_fetch(const char *socket_path) {
	AUTO_JSON json_t *request = must(json_pack("{ss}", "command", "pools"));
	AUTO_JSON json_t *reply = NULL;
	client_exchange(socket_path, request, &reply);
	return json_incref(json_object_get(json_object_get(reply, "result"), "pools"));
}

const json_t *pools_find(json_t *pools, const char *name) {
	JSON_EACH(pool, pools)
		if (strcmp(get_text(pool, "name"), name) == 0)
			return pool;
	return NULL;
}

char *pool_part_text(const json_t *pool, const json_t *control_node) {
	char *text = NULL;
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
		const char *key = limit_key(limit);
		const json_t *used = json_object_get(control_node, "used");
		uint64_t own = get_number(json_object_get(control_node, "limits"), key);
		if (!json_object_get(used, key))
			continue;
		AUTO_FREE char *word = must_format(
			json_object_get(pool, "limits_differ") ? "%s of %s, which it sets to %s" : "%s of %s",
			limit_amount_text(limit, get_number(used, key)).text, key,
			own ? limit_amount_text(limit, own).text : "nothing");
		list_word(&text, word);
	}
	AUTO_FREE char *last =
		json_object_get(control_node, "silent_seconds")
			? must_format("silent for %s, so its credit counts as used",
	                              duration_text(get_number(control_node, "silent_seconds")).text)
			: must_format("%s of credit", size_text(get_number(control_node, "credit")).text);
	list_word(&text, last);
	if (!json_is_true(json_object_get(control_node, "confirmed")))
		list_word(&text, "has not confirmed the last order");
	return text;
}

void show_control_nodes(const json_t *pool) {
	JSON_EACH(control_node, json_object_get(pool, "control_nodes")) {
		AUTO_FREE char *label =
			must_format("control node %s%s", get_text(control_node, "name"),
		                    json_object_get(control_node, "self") ? " (this one)" : "");
		AUTO_FREE char *text = pool_part_text(pool, control_node);
		show_field(label, "%s", text);
	}
}

void show_pool(const json_t *pool) {
	bool stopped = *get_text(pool, "by");
	show(BOLD, "pool: %s", get_text(pool, "name"));
	putchar('\n');
	show(BOLD, "  state");
	show(PLAIN, ": ");
	show(stopped ? BAD : GOOD, "%s", get_text(pool, "state"));
	show(PLAIN, stopped ? ", by %s" : "%s", get_text(pool, "by"));
	putchar('\n');
	show_field("reason", "%s", get_text(pool, "reason"));
	if (stopped)
		show_field("to lift", "egwd release --pool %s", get_text(pool, "name"));
	show_field("members here", "%" PRIu64, get_number(pool, "members"));
	show_field("gets no more credit", "%s", get_text(pool, "fault"));
	JSON_EACH(budget, json_object_get(pool, "budgets")) {
		show(BOLD, "  %s", get_text(budget, "limit"));
		show(PLAIN, ": ");
		show(usage_style(budget), "%s", usage_text(budget).text);
		show(PLAIN, " (then %s)", get_text(budget, "on_exceed"));
		putchar('\n');
	}
	if (json_object_get(pool, "limits_differ"))
		show_field("limits", "the control nodes disagree, and the lowest holds");
	show_control_nodes(pool);
}

/* NULL once all have confirmed. The caller frees it. */
static char *unconfirmed(const json_t *pool) {
	char *names = NULL, *text = NULL;
	JSON_EACH(control_node, json_object_get(pool, "control_nodes"))
		if (!json_is_true(json_object_get(control_node, "confirmed")))
			list_word(&names, get_text(control_node, "name"));
	if (!pool || json_object_get(pool, "order_unshared"))
		text = must_format("etcd does not have the order yet (%s); not confirmed: %s",
		                   !pool                      ? "the daemon is not running"
		                   : *get_text(pool, "fault") ? get_text(pool, "fault")
		                                              : "it is slow",
		                   names ?: "any other control node");
	else if (names)
		text = must_format("not confirmed: %s", names);
	free(names);
	return text;
}

int pool_await_order(const char *socket_path, const char *name) {
	for (uint64_t until_ms = boot_clock_ms() + CONFIRM_WITHIN_MS;; usleep(LOOK_EVERY_US)) {
		AUTO_JSON json_t *pools = pools_fetch(socket_path);
		const json_t *pool = pools_find(pools, name);
		AUTO_FREE char *missing = unconfirmed(pool);
		size_t count = json_array_size(json_object_get(pool, "control_nodes"));
		if (!missing && count)
			printf("confirmed by %s%zu control node%s\n", count > 2 ? "all " : "", count,
			       count == 1 ? "" : "s");
		if (!missing)
			return EXIT_SUCCESS;
		if (pools && boot_clock_ms() < until_ms)
			continue;
		AUTO_FREE char *message = must_format(
			"egwd: %s\n  the order stands, and each obeys it when it next hears from etcd\n",
			missing);
		show_lines(stderr, message);
		return EXIT_FAILURE;
	}
}
