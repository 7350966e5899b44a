/* SPDX-License-Identifier: GPL-2.0-or-later */
/* egwd bound: the most that can leave, from the configuration and any running daemon's grants, or from one
 * policy. */
#include "policy/bound.h"
#include "cli/grant.h"
#include "cli/pools.h"
#include "cli/show.h"
#include "policy/pool.h"

#include <stdlib.h>
#include <string.h>

#define LARGE_SECRET (100 * UINT64_C(1000000000))
#define MINUTES_MAX (UINT64_C(1) << 36) /* over 100,000 years */

static const struct span {
	const char *key, *payload_key, *heading;
	uint64_t ms;
} spans[] = {
	{ "bytes_per_minute", "payload_bytes_per_minute", "a minute", MINUTE_MS },
	{ "bytes_per_hour", "payload_bytes_per_hour", "an hour", HOUR_MS },
	{ "bytes_per_day", "payload_bytes_per_day", "a day", DAY_MS },
};

static const struct kind {
	const char *key, *word, *whole;
} kinds[] = {
	{ "sandboxes", "sandbox", "in all" },
	{ "nodes", "node", "with its sandboxes" },
	{ "pools", "pool", "all its members" },
};

/* One host of a sandbox, a whole sandbox, a node with all its sandboxes, or a pool. */
struct subject {
	const struct config *config;
	const struct sandbox_config *sandbox;
	const char *host;
	const struct node_config *node;
	const json_t *grants; /* a list for each sandbox that has any, by its name */
	const struct pool_config *pool;
};

static struct granted granted_to(const struct subject *subject, const struct sandbox_config *sandbox) {
	struct granted granted = { 0 };
	JSON_EACH(grant, json_object_get(subject->grants, sandbox->name))
		*APPEND(granted.items, granted.count) =
			(struct granted_host){ get_text(grant, "host"), get_number(grant, "bytes") };
	return granted;
}

static struct bound bound_of_one(const struct subject *subject, const struct sandbox_config *sandbox,
                                 uint64_t span_ms) {
	const struct granted granted = granted_to(subject, sandbox);
	struct bound bound = bound_with_grants(subject->config, sandbox, granted, subject->host, span_ms);
	free(granted.items);
	return bound;
}

static bool are_alike(const json_t *grants, const struct sandbox_config *a, const struct sandbox_config *b) {
	return bounds_are_alike(a, b) && !json_object_get(grants, a->name) &&
	       !json_object_get(grants, b->name);
}

static struct bound bound_behind(const struct subject *subject, uint64_t span_ms) {
	const struct config *config = subject->config;
	const struct node_config *node = subject->node;
	const struct sandbox_config *last = &node->self;
	struct bound each = bound_of_one(subject, last, span_ms), sum = each;
	EACH(sandbox, config->sandboxes, config->sandbox_count) {
		if ((*sandbox)->node != node)
			continue;
		if (!are_alike(subject->grants, last, *sandbox))
			each = bound_of_one(subject, last = *sandbox, span_ms);
		sum = bound_sum(sum, each);
	}
	return bound_of_node(config, node, sum, span_ms);
}

static struct bound bound_within(const struct subject *subject, uint64_t span_ms) {
	if (subject->pool)
		return bound_of_pool(subject->config, subject->pool, span_ms);
	return subject->node ? bound_behind(subject, span_ms)
	                     : bound_of_one(subject, subject->sandbox, span_ms);
}

/* The longest span in which less than 100 GB can leave. */
static uint64_t minutes_for_100_gb(const struct subject *subject) {
	uint64_t minutes = 0;
	for (uint64_t step = MINUTES_MAX / 2; step; step /= 2)
		if (bound_bytes(bound_within(subject, (minutes + step) * MINUTE_MS)) < LARGE_SECRET)
			minutes += step;
	return minutes;
}

static void put_figure(json_t *out, const char *key, uint64_t figure) {
	json_object_set_new(out, key, figure == UNLIMITED ? json_null() : json_integer((json_int_t)figure));
}

static void put_figures(json_t *out, const struct subject *subject) {
	EACH(span, spans, COUNT(spans)) {
		struct bound bound = bound_within(subject, span->ms);
		put_figure(out, span->key, bound_bytes(bound));
		put_figure(out, span->payload_key, bound.payload);
		put_text(out, "reason", bound.reason);
	}
}

static json_t *describe_whole(const struct subject *subject, const char *name) {
	json_t *out = must(json_object());
	put_text(out, "name", name);
	put_figures(out, subject);
	uint64_t minutes = minutes_for_100_gb(subject);
	put_figure(out, "seconds_for_100_gb", minutes == MINUTES_MAX - 1 ? UNLIMITED : 60 * minutes);
	return out;
}

static json_t *describe(const struct subject *subject) {
	json_t *out = describe_whole(subject, subject->sandbox->name);
	size_t count;
	const struct granted granted = granted_to(subject, subject->sandbox);
	AUTO_FREE const char **names = bound_names_with_grants(subject->sandbox->policy, granted, &count);
	free(granted.items);
	if (granted.count)
		json_object_set(out, "grants", json_object_get(subject->grants, subject->sandbox->name));
	json_t *hosts = put_array(out, "hosts");
	EACH(name, names, count) {
		json_t *host = append_object(hosts);
		put_text(host, "host", *name);
		put_figures(host, &(struct subject){ subject->config, subject->sandbox, *name,
		                                     .grants = subject->grants });
	}
	return out;
}

static void show_row(enum style style, const char *label, int width, const json_t *entry, bool payload) {
	show(style, "  %-*s", width, label);
	EACH(span, spans, COUNT(spans)) {
		const json_t *figure = json_object_get(entry, payload ? span->payload_key : span->key);
		if (!entry)
			show(style, "%12s", span->heading);
		else if (json_is_null(figure))
			show(BAD, "%12s", "unlimited");
		else
			show(style, "%12s", bound_text((uint64_t)json_integer_value(figure)).text);
	}
	putchar('\n');
}

static void show_entry(const json_t *entry, const char *kind, const char *name, const char *whole) {
	static const char payload[] = "of which payload";
	const json_t *time = json_object_get(entry, "seconds_for_100_gb");
	int width = (int)MAX(strlen(payload), strlen(whole));
	JSON_EACH(host, json_object_get(entry, "hosts"))
		width = MAX(width, (int)strlen(get_text(host, "host")));
	show(BOLD, "%s: %s", kind, name);
	putchar('\n');
	show_grants(json_object_get(entry, "grants"));
	show_row(PLAIN, "at most, in", width, NULL, false);
	JSON_EACH(host, json_object_get(entry, "hosts"))
		show_row(PLAIN, get_text(host, "host"), width, host, false);
	show_row(BOLD, whole, width, entry, false);
	if (*get_text(entry, "reason")) {
		show_field("unlimited", "%s", get_text(entry, "reason"));
		return;
	}
	show_row(PLAIN, payload, width, entry, true);
	if (json_is_null(time))
		show_field("100 GB would take", "more than 100,000 years");
	else if (json_integer_value(time))
		show_field("100 GB would take", "at least %s",
		           duration_text((uint64_t)json_integer_value(time)).text);
	else
		show_field("100 GB would take", "less than a minute");
}

/* Only the daemon knows the other control nodes. Their limits can make the figure lower, but never higher. */
static void put_pools(json_t *out, const struct config *config, const char *only) {
	static const char *const keys[] = { "control_nodes", "limits_differ" };
	AUTO_JSON json_t *live = config->etcd ? pools_fetch(config->socket) : NULL;
	EACH(pool, config->pools, config->pool_count) {
		if (only && strcmp(only, pool->name) != 0)
			continue;
		json_t *entry = describe_whole(&(struct subject){ config, .pool = pool }, pool->name);
		const json_t *shared = pools_find(live, pool->name);
		EACH(key, keys, COUNT(keys))
			if (json_object_get(shared, *key))
				json_object_set(entry, *key, json_object_get(shared, *key));
		json_array_append_new(out, entry);
	}
}

static json_t *describe_config(const struct config *config, const char *only) {
	AUTO_JSON json_t *grants = fetch_grants(config);
	json_t *out = must(json_object()), *sandboxes = put_array(out, "sandboxes"),
	       *nodes = put_array(out, "nodes");
	const struct sandbox_config *last = NULL;
	EACH(each, config->sandboxes, config->sandbox_count) {
		if (only && strcmp(only, (*each)->name) != 0)
			continue;
		json_t *entry = last && are_alike(grants, last, *each)
		                        ? json_copy(json_array_get(sandboxes, json_array_size(sandboxes) - 1))
		                        : describe(&(struct subject){
						  .config = config, .sandbox = *each, .grants = grants });
		put_text(entry, "name", (*each)->name);
		json_array_append_new(sandboxes, entry);
		last = *each;
	}
	EACH(node, config->nodes, config->node_count)
		if (!only || strcmp(only, (*node)->self.name) == 0)
			json_array_append_new(nodes,
			                      describe(&(struct subject){ config, &(*node)->self,
			                                                  .node = *node, .grants = grants }));
	put_pools(put_array(out, "pools"), config, only);
	return out;
}

static int bound_config(const struct arguments *arguments, struct config *config) {
	const char *only = arguments->operand_count ? arguments->operands[0] : NULL, *gap = "";
	const struct sandbox_config *attached = only ? load_attached(config, only) : NULL;
	only = attached ? attached->name : only;
	AUTO_JSON json_t *result = describe_config(config, only);
	size_t count = 0;
	EACH(kind, kinds, COUNT(kinds))
		count += json_array_size(json_object_get(result, kind->key));
	if (only && !count) {
		AUTO_FREE char *message = must_format(
			"egwd: %s has no sandbox, node or pool named \"%.63s\"\n  fix: `egwd status` lists "
			"them; for one that was attached, the daemon must be running\n",
			config->path, only);
		show_lines(stderr, message);
		return EXIT_FAILURE;
	}
	if (config->cluster && !attached)
		fputs("egwd: the cluster's nodes and sandboxes are not in the file, so they are left out; "
		      "`egwd status` shows the bound of each\n",
		      stderr);
	if (arguments->json) {
		show_json(result);
		return EXIT_SUCCESS;
	}
	EACH(kind, kinds, COUNT(kinds))
		JSON_EACH(entry, json_object_get(result, kind->key)) {
			fputs(gap, stdout);
			gap = "\n";
			show_entry(entry, kind->word, get_text(entry, "name"), kind->whole);
			show_control_nodes(entry);
		}
	return EXIT_SUCCESS;
}

static int bound_policy(const struct arguments *arguments, struct config *config) {
	struct policy *policy = load_policy(arguments, &(struct report){ 0 });
	if (!policy)
		return EXIT_USAGE;
	const struct sandbox_config sandbox = { .policy = policy, .audit = config->audit };
	json_t *entry = describe(&(struct subject){ .config = config, .sandbox = &sandbox });
	put_text(entry, "name", arguments->policies[0]);
	AUTO_JSON json_t *result = must(json_pack("{s[o]s[]}", "sandboxes", entry, "nodes"));
	if (arguments->json)
		show_json(result);
	else
		show_entry(entry, "policy", arguments->policies[0], "in all");
	policy_free(policy);
	return EXIT_SUCCESS;
}

int command_bound(const struct arguments *arguments) {
	if (arguments->policy_count && arguments->operand_count) {
		fail("bound takes a NAME or --policy, but not both");
		return EXIT_USAGE;
	}
	struct config *config = arguments->policy_count && !arguments->config ? config_new(CONFIG_PATH)
	                                                                      : load_config(arguments, false);
	int status = config ? (arguments->policy_count ? bound_policy : bound_config)(arguments, config)
	                    : EXIT_USAGE;
	config_free(config);
	return status;
}
