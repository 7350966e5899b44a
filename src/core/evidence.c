/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "core/evidence.h"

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

/* The highest of all that were offered, highest first. */
struct ranking {
	size_t offered, count;
	struct ranked {
		uint64_t rank;
		json_t *entry;
	} items[EVIDENCE_TRANSFERS];
};

_Static_assert(EVIDENCE_RECENT <= EVIDENCE_TRANSFERS, "room for either");

struct gathering {
	struct ranking transfers, recent[RECENT_KINDS];
};

/* Returns where to put its entry, or NULL if it is not among the highest. */
static json_t **offer(struct ranking *ranking, size_t most, uint64_t rank) {
	struct ranked *items = ranking->items;
	ranking->offered++;
	if (ranking->count == most && items[most - 1].rank >= rank)
		return NULL;
	if (ranking->count == most)
		json_decref(items[--ranking->count].entry);
	size_t at = ranking->count++;
	for (; at && items[at - 1].rank < rank; at--)
		items[at] = items[at - 1];
	items[at].rank = rank;
	return &items[at].entry;
}

static void put_ranking(json_t *out, const char *key, const struct ranking *ranking) {
	json_t *list = put_array(out, key);
	EACH(item, &ranking->items[0], ranking->count)
		json_array_append_new(list, item->entry);
}

static json_t *transfer_of(const struct host_stats *stats) {
	const struct sandbox *sender = stats->sandbox;
	json_t *transfer = must(json_object());
	put_text(transfer, "sandbox", sandbox_is_node(sender) ? NULL : sender->name);
	put_text(transfer, "node", sender->node ? sender->node->name : NULL);
	put_text(transfer, "host", stats->host);
	put_address(transfer, "address", &stats->address);
	put_number(transfer, "connections", stats->connections);
	put_number(transfer, "bytes_out", stats->bytes_out);
	put_number(transfer, "bytes_in", stats->bytes_in);
	return transfer;
}

static json_t *recent_json(const struct state *state, struct sandbox *sandbox,
                           const struct recent_event *recent) {
	const struct event event = { .kind = recent->kind,
		                     .sandbox = sandbox,
		                     .host = recent->host,
		                     .tuple = &recent->tuple,
		                     .refusal = recent->refusal,
		                     .dns_type = recent->dns_type };
	double age = (double)(state->now_ms - recent->at_ms) / (double)SECOND_MS;
	return event_json(event_of(&event, unix_time() - age));
}

void evidence_gather(const struct state *state, struct sandbox *sandbox, struct gathering **gathering) {
	struct gathering *all = *gathering = *gathering ?: must_alloc(sizeof **gathering);
	const struct recent_event *recent;
	json_t **place;
	HASH_EACH(stats, sandbox->stats_by_host)
		if ((place = offer(&all->transfers, EVIDENCE_TRANSFERS, stats->bytes_out)))
			*place = transfer_of(stats);
	for (enum recent_kind kind = 0; kind < RECENT_KINDS; kind++)
		for (size_t age = 0; (recent = recent_get(sandbox, kind, age)); age++)
			if ((place = offer(&all->recent[kind], EVIDENCE_RECENT, recent->at_ms)))
				*place = recent_json(state, sandbox, recent);
}

json_t *evidence_of(const struct core *core, struct sandbox *sandbox, struct gathering **gathering,
                    json_t *cause) {
	static const char *const lists[RECENT_KINDS] = { "flows", "lookups", "refusals" };
	json_t *out = must(json_object());
	put_text(out, "name", sandbox->name);
	json_object_set_new(out, "cause", cause);
	json_object_set_new(
		out, "status",
		status_of_sandbox(core, (struct page_place){ sandbox, 0, 1 }, EVIDENCE_TRANSFERS));
	if (sandbox->config)
		put_policy(out, sandbox->config->policy);
	evidence_gather(&core->state, sandbox, gathering);
	AUTO_FREE struct gathering *all = *gathering;
	*gathering = NULL;
	put_ranking(out, "transfers", &all->transfers);
	put_number(out, "transfers_left_out", all->transfers.offered - all->transfers.count);
	for (enum recent_kind kind = 0; kind < RECENT_KINDS; kind++)
		put_ranking(out, lists[kind], &all->recent[kind]);
	return out;
}
