/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "core/status.h"
#include "judge/host_stats.h"
#include "judge/recent.h"

static void put_policy(json_t *out, const struct policy *policy) {
	size_t room = EVIDENCE_POLICY_SIZE;
	json_t *whole = put_object(out, "policy"), *files = put_array(whole, "files");
	put_text(whole, "sha256", policy->sha256);
	EACH(file, policy->files, policy->file_count) {
		json_t *entry = append_object(files);
		size_t size = MIN(file->size, room);
		AUTO_FREE char *text = must(strndup(file->text, size));
		room -= size;
		put_text(entry, "path", file->path);
		put_text(entry, "text", text);
		if (size < file->size)
			json_object_set_new(entry, "truncated", json_true());
	}
}

static int most_sent_first(const void *a, const void *b) {
	uint64_t left = (*(const struct host_stats *const *)a)->bytes_out,
		 right = (*(const struct host_stats *const *)b)->bytes_out;
	return (left < right) - (left > right);
}

struct stats_list {
	const struct host_stats **items;
	size_t count;
};

static void collect_stats(struct stats_list *stats_by_host, const struct sandbox *sandbox) {
	HASH_EACH(stats, sandbox->stats_by_host)
		*APPEND(stats_by_host->items, stats_by_host->count) = stats;
}

static void put_transfers(json_t *out, const struct sandbox *sandbox) {
	struct stats_list stats_by_host = { 0 };
	const struct sandbox *member;
	if (sandbox_is_node(sandbox))
		TAILQ_FOREACH(member, &sandbox->members, membership)
			collect_stats(&stats_by_host, member);
	else
		collect_stats(&stats_by_host, sandbox);
	if (stats_by_host.count)
		qsort(stats_by_host.items, stats_by_host.count, sizeof(const struct host_stats *),
		      most_sent_first);
	json_t *transfers = put_array(out, "transfers");
	EACH(stats, stats_by_host.items, MIN(stats_by_host.count, EVIDENCE_TRANSFERS)) {
		json_t *transfer = append_object(transfers);
		const struct sandbox *sender = (*stats)->sandbox;
		put_text(transfer, "sandbox", sandbox_is_node(sender) ? NULL : sender->name);
		put_text(transfer, "node", sender->node ? sender->node->name : NULL);
		put_text(transfer, "host", (*stats)->host);
		put_address(transfer, "address", &(*stats)->address);
		put_number(transfer, "connections", (*stats)->connections);
		put_number(transfer, "bytes_out", (*stats)->bytes_out);
		put_number(transfer, "bytes_in", (*stats)->bytes_in);
	}
	put_number(out, "transfers_left_out", less_or_zero(stats_by_host.count, EVIDENCE_TRANSFERS));
	free(stats_by_host.items);
}

struct dated_event {
	struct sandbox *sandbox;
	const struct recent_event *recent_event;
};

static int newest_first(const void *a, const void *b) {
	uint64_t left = ((const struct dated_event *)a)->recent_event->at_ms,
		 right = ((const struct dated_event *)b)->recent_event->at_ms;
	return (left < right) - (left > right);
}

/* A node's include its sandboxes', since it can speak as any of them. */
static void put_recent(json_t *list, const struct state *state, struct sandbox *sandbox,
                       enum recent_kind kind) {
	AUTO_FREE struct dated_event *all = NULL;
	size_t count = 0;
	bool node = sandbox_is_node(sandbox);
	for (struct sandbox *one = node ? TAILQ_FIRST(&sandbox->members) : sandbox; one;
	     one = node ? TAILQ_NEXT(one, membership) : NULL)
		for (size_t age = 0; recent_get(one, kind, age); age++)
			*APPEND(all, count) = (struct dated_event){ one, recent_get(one, kind, age) };
	if (count)
		qsort(all, count, sizeof *all, newest_first);
	EACH(item, all, MIN(count, EVIDENCE_RECENT)) {
		const struct recent_event *recent_event = item->recent_event;
		const struct event event = { .kind = recent_event->kind,
			                     .sandbox = item->sandbox,
			                     .host = recent_event->host,
			                     .tuple = &recent_event->tuple,
			                     .refusal = recent_event->refusal,
			                     .dns_type = recent_event->dns_type };
		double age = (double)(state->now_ms - recent_event->at_ms) / (double)SECOND_MS;
		json_array_append_new(list, event_json(event_of(&event, unix_time() - age)));
	}
}

json_t *evidence_of(const struct core *core, struct sandbox *sandbox, json_t *cause) {
	static const char *const lists[RECENT_KINDS] = { "flows", "lookups", "refusals" };
	json_t *out = must(json_object()), *status = status_of_sandbox(core, sandbox);
	json_t *hosts = json_object_get(status, "hosts");
	while (json_array_size(hosts) > EVIDENCE_TRANSFERS)
		json_array_remove(hosts, json_array_size(hosts) - 1);
	put_text(out, "name", sandbox->name);
	json_object_set_new(out, "cause", cause);
	json_object_set_new(out, "status", status);
	if (sandbox->config)
		put_policy(out, sandbox->config->policy);
	put_transfers(out, sandbox);
	for (enum recent_kind kind = 0; kind < RECENT_KINDS; kind++)
		put_recent(put_array(out, lists[kind]), &core->state, sandbox, kind);
	return out;
}
