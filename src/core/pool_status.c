/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "control/pool_json.h"
#include "core/pools.h"
#include "judge/sharing.h"

static json_t *used_json(const struct pool_part *part, const uint64_t limits[LIMIT_COUNT]) {
	json_t *used = must(json_object());
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		if (limits[limit])
			put_number(used, limit_key(limit),
			           part->used[MEASURE_PAYLOAD][limit] +
			                   part->used[MEASURE_CONNECTIONS][limit]);
	return used;
}

static json_t *add_control_node(json_t *out, const struct pool *pool, const char *name,
                                const struct pool_part *part) {
	json_t *entry = append_object(json_object_get(out, "control_nodes"));
	put_text(entry, "name", name);
	json_object_set_new(entry, "used", used_json(part, pool->lowest.limits));
	put_number(entry, "credit", part->credit[MEASURE_PAYLOAD]);
	json_object_set_new(entry, "limits", limits_json(part->limits));
	json_object_set_new(entry, "confirmed", json_boolean(!order_is_newer(&pool->order, &part->order)));
	if (memcmp(part->limits, pool->config->budget.limits, sizeof part->limits) != 0)
		json_object_set_new(out, "limits_differ", json_true());
	return entry;
}

static void put_control_nodes(json_t *out, const struct core *core, const struct pool *pool,
                              const struct pool_part *own) {
	AUTO_FREE char *key = must_format(POOL_MEMORY_FACT, pool_name(pool));
	AUTO_JSON json_t *memory = json_loads(get_text(core->saver.facts, key), 0, NULL);
	put_array(out, "control_nodes");
	json_t *self = add_control_node(out, pool, core->config->etcd->name, own);
	put_text(self, "id", get_text(core->saver.facts, SHARE_ID_FACT));
	json_object_set_new(self, "self", json_true());
	JSON_EACH(record, memory) {
		if (json_object_get(record, "gone") ||
		    strcmp(get_text(record, "id"), get_text(self, "id")) == 0)
			continue;
		const struct pool_part part = pool_part_from(record);
		json_t *entry = add_control_node(out, pool, get_text(record, "name"), &part);
		json_t *counts_as = json_object_get(record, "counts_as");
		put_text(entry, "id", get_text(record, "id"));
		if (!counts_as)
			continue;
		json_object_update_existing(json_object_get(entry, "used"), counts_as);
		put_number(entry, "credit", 0);
		put_number(entry, "silent_seconds",
		           less_or_zero(core->state.now_ms, get_number(record, "seen_ms")) / SECOND_MS);
	}
}

static void put_pool(json_t *out, struct core *core, struct pool *pool) {
	const struct pool_part own = sharing_report(&core->state, pool);
	AUTO_JSON json_t *here = used_json(&own, pool->lowest.limits);
	AUTO_JSON json_t *elsewhere = used_json(&pool->others, pool->lowest.limits);
	put_text(out, "name", pool_name(pool));
	put_text(out, "state", pool->order.quarantine ? "quarantined" : "active");
	put_text(out, "by", pool->order.quarantine ? pool->order.by : NULL);
	put_text(out, "reason", pool->order.quarantine ? pool->order.reason : NULL);
	put_number(out, "members", pool->present_count);
	put_text(out, "fault", pool_fault(&core->state, pool));
	json_t *budgets = put_array(out, "budgets");
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
		if (!pool->lowest.limits[limit])
			continue;
		json_t *budget = append_object(budgets);
		put_text(budget, "name", pool->lowest.name);
		put_text(budget, "limit", limit_key(limit));
		put_number(budget, "limit_value", pool->lowest.limits[limit]);
		put_number(budget, "used",
		           get_number(here, limit_key(limit)) + get_number(elsewhere, limit_key(limit)));
		put_text(budget, "on_exceed", on_exceed_key(pool->lowest.on_exceed));
	}
	if (core->config->etcd)
		put_control_nodes(out, core, pool, &own);
	if (core->config->etcd && pool->order_unshared)
		json_object_set_new(out, "order_unshared", json_true());
}

json_t *pools_status(struct core *core) {
	json_t *pools = must(json_array());
	EACH(config, core->config->pools, core->config->pool_count)
		put_pool(append_object(pools), core, pool_named(&core->state, config->name));
	return pools;
}

void serve_pools(struct core *core, struct call *call) {
	call_return(call, must(json_pack("{so}", "pools", pools_status(core))));
}
