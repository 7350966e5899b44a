/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "store/rows.h"

#include "judge/bindings.h"
#include "judge/containment.h"
#include "judge/grants.h"
#include "judge/groups.h"
#include "judge/host_stats.h"
#include "judge/leases.h"
#include "judge/pools.h"
#include "judge/requests.h"
#include "judge/resync.h"
#include "store/proxied_row.h"

_Static_assert((int)RECORD_SANDBOX == (int)TABLE_SANDBOXES && (int)RECORD_METER == (int)TABLE_METERS &&
                       (int)RECORD_BINDING == (int)TABLE_BINDINGS && (int)RECORD_FLOW == (int)TABLE_FLOWS &&
                       (int)RECORD_HOST_STATS == (int)TABLE_HOST_STATS,
               "a record's kind is its table");

#define NUMBER(value) ((json_int_t)(value))

/* {"bytes_per_minute": [time_ms, amount, time_ms, amount, ...], ...}, oldest first. */
static json_t *history_json(const struct history *history) {
	json_t *all = must(json_object());
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
		const struct window *window = history->windows[limit];
		if (!window || !window->sum)
			continue;
		json_t *pairs = put_array(all, limit_key(limit));
		EACH(bucket, &window->buckets[0], window->count) {
			json_array_append_new(pairs,
			                      json_integer(NUMBER(bucket->number * limit_bucket_ms(limit))));
			json_array_append_new(pairs, json_integer(NUMBER(bucket->amount)));
		}
	}
	return all;
}

static bool history_read(const json_t *all, struct history *history) {
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
		const json_t *pairs = json_object_get(all, limit_key(limit));
		for (size_t i = 0; i < json_array_size(pairs); i += 2) {
			json_int_t at_ms = json_integer_value(json_array_get(pairs, i));
			json_int_t amount = json_integer_value(json_array_get(pairs, i + 1));
			if (at_ms < 0 || amount <= 0)
				return false;
			history_add(history, limit, (uint64_t)at_ms, (uint64_t)amount);
		}
	}
	return json_is_object(all);
}

/* A newer column is NULL in a row from state format 1. */
static bool history_read_if_given(const json_t *all, struct history *history) {
	return json_is_null(all) || history_read(all, history);
}

/* State format 1 kept no day's window. The last hour is what is known of it. */
static void begin_day(struct history *history) {
	const struct window *hour = history->windows[LIMIT_BYTES_PER_HOUR];
	for (size_t i = 0; hour && i < hour->count; i++)
		history_add(history, LIMIT_BYTES_PER_DAY,
		            hour->buckets[i].number * limit_bucket_ms(LIMIT_BYTES_PER_HOUR),
		            hour->buckets[i].amount);
}

static json_t *balance_json(const struct state *state, const struct meter *meter, enum account account) {
	const struct balance *balance = &meter->accounts[account];
	const struct lease *lease = &meter->leases->of[account];
	if (!balance->charged && !lease->packets && !balance->spent.windows[LIMIT_BYTES_PER_DAY] &&
	    !balance->lost.windows[LIMIT_BYTES_PER_DAY])
		return json_null();
	return json_pack("{sIsIsIsoso}", "counted", NUMBER(lease->counted), "packets", NUMBER(lease->packets),
	                 "lease_open", NUMBER(ledger_at_stake(state, meter, account)), "spent",
	                 history_json(&balance->spent), "lost", history_json(&balance->lost));
}

static bool balance_read(const json_t *in, struct meter *meter, enum account account) {
	struct balance *balance = &meter->accounts[account];
	meter->leases->of[account].counted = get_number(in, "counted");
	meter->leases->of[account].packets = get_number(in, "packets");
	balance->lent = get_number(in, "lease_open");
	return json_is_null(in) || (history_read(json_object_get(in, "spent"), &balance->spent) &&
	                            history_read(json_object_get(in, "lost"), &balance->lost));
}

static json_t *meter_row(const struct state *state, const struct meter *meter) {
	const struct balance *payload = &meter->accounts[ACCOUNT_PAYLOAD];
	return json_pack("[IssIIooiIoos?IiIi]", NUMBER(meter->id), meter->sandbox->name, meter->host,
	                 NUMBER(meter->leases->of[ACCOUNT_PAYLOAD].counted),
	                 NUMBER(ledger_at_stake(state, meter, ACCOUNT_PAYLOAD)),
	                 history_json(&payload->spent), history_json(&payload->lost), meter->of_requests,
	                 NUMBER(meter->leases->of[ACCOUNT_PAYLOAD].packets),
	                 balance_json(state, meter, ACCOUNT_FLOW_CONTROL),
	                 balance_json(state, meter, ACCOUNT_OVERHEAD), meter->unnamed ? NULL : meter->name,
	                 NUMBER(meter->digest), meter->mixed, NUMBER(meter->pools), meter->granted);
}

static json_t *containment_json(const struct containment *containment) {
	if (!containment->active || containment->lifting)
		return json_null();
	json_t *out = must(json_object());
	put_number(out, "since", containment->since);
	if (containment->untold)
		json_object_set_new(out, "untold", json_true());
	put_text(out, "by", containment->by);
	put_text(out, "reason", containment->reason);
	put_text(out, "reason_code", reason_code(containment->code));
	put_text(out, "host", containment->host);
	return out;
}

static struct containment containment_read(const json_t *in) {
	if (json_is_null(in))
		return (struct containment){ 0 };
	const char *host = get_text(in, "host");
	struct containment out = { .active = true,
		                   .untold = json_is_true(json_object_get(in, "untold")),
		                   .since = MAX(get_number(in, "since"), 1),
		                   .by = must_copy(get_text(in, "by")),
		                   .reason = must_copy(get_text(in, "reason")),
		                   .host = *host ? must_copy(host) : NULL };
	for (enum reason code = 0; code < REASON_COUNT; code++)
		if (strcmp(reason_code(code), get_text(in, "reason_code")) == 0)
			out.code = code;
	return out;
}

static json_t *grants_json(const struct sandbox *sandbox) {
	json_t *all = must(json_array());
	const struct grant *grant;
	TAILQ_FOREACH(grant, &sandbox->grants, of_sandbox) {
		json_t *out = append_object(all);
		put_text(out, "host", grant->host);
		put_number(out, "port", grant->port);
		put_number(out, "allows", grant->allows);
		put_number(out, "until_ms", grant->until_ms);
		put_number(out, "until", grant->until);
		put_text(out, "by", grant->by);
		put_text(out, "reason", grant->reason);
		put_number(out, "bytes", grant->bytes);
		put_number(out, "used", grant->used);
		put_number(out, "used_by_requests", grant->used_by_requests);
		put_number(out, "spent", grant->spent);
	}
	return all;
}

/* The wall clock knows how long the machine was off. It can shorten a grant, but never lengthen one. */
static void grants_read(json_t *all, struct state *state, struct sandbox *sandbox) {
	JSON_EACH(in, all) {
		uint64_t left = less_or_zero(get_number(in, "until") + 1, (uint64_t)unix_time());
		struct grant terms = { .port = (uint16_t)get_number(in, "port"),
			               .allows = get_number(in, "allows"),
			               .until_ms = MIN(get_number(in, "until_ms"),
			                               state->now_ms + left * SECOND_MS),
			               .until = get_number(in, "until"),
			               .by = (char *)get_text(in, "by"),
			               .reason = (char *)get_text(in, "reason"),
			               .bytes = get_number(in, "bytes"),
			               .used = get_number(in, "used"),
			               .used_by_requests = get_number(in, "used_by_requests"),
			               .spent = get_number(in, "spent") };
		text_copy(terms.host, sizeof terms.host, get_text(in, "host"));
		grant_new(state, sandbox, &terms);
	}
}

static json_t *histories_json(const struct history histories[ACCOUNT_COUNT]) {
	json_t *out = must(json_object());
	for (enum account account = 0; account < ACCOUNT_COUNT; account++)
		json_object_set_new(out, account_key(account), history_json(&histories[account]));
	return out;
}

static bool histories_read(const json_t *in, struct history histories[ACCOUNT_COUNT]) {
	bool sound = true;
	for (enum account account = 0; account < ACCOUNT_COUNT; account++)
		sound = sound && history_read(json_object_get(in, account_key(account)), &histories[account]);
	return sound;
}

static json_t *spent_json(const struct group *group, enum account account) {
	return group ? history_json(&group->spent[account]) : must(json_object());
}

/* A member's place in its pool, or the rest of a node's or a pool's own figures. */
static json_t *in_group_json(const struct sandbox *sandbox) {
	if (sandbox->member)
		return json_pack("{ssso}", "pool", pool_name(pool_of(sandbox)), "drawn",
		                 histories_json(sandbox->member->drawn));
	if (!sandbox->group)
		return json_null();
	json_t *out = must(json_pack("{so}", "lost", histories_json(sandbox->group->lost)));
	const struct pool *pool = sandbox->group->pool;
	if (pool) {
		put_number(out, "order", pool->order.number);
		put_text(out, "by", pool->order.by);
		put_text(out, "reason", pool->order.reason);
		put_number(out, "quarantine", pool->order.quarantine);
		put_number(out, "releasing", pool->releasing);
		put_number(out, "unshared", pool->order_unshared);
	}
	return out;
}

static bool in_group_read(const json_t *in, struct state *state, struct sandbox *sandbox) {
	if (*get_text(in, "pool")) {
		pool_join(state, sandbox, pool_get(state, get_text(in, "pool")));
		return histories_read(json_object_get(in, "drawn"), sandbox->member->drawn);
	}
	if (is_pool_record(sandbox->name)) {
		struct pool *pool = pool_get(state, sandbox->name + 1);
		pool->order = (struct pool_order){ get_number(in, "order"),
			                           .quarantine = get_number(in, "quarantine") };
		text_copy(pool->order.by, sizeof pool->order.by, get_text(in, "by"));
		text_copy(pool->order.reason, sizeof pool->order.reason, get_text(in, "reason"));
		pool->releasing = get_number(in, "releasing");
		pool->order_unshared = get_number(in, "unshared");
	}
	return json_is_null(in) || histories_read(json_object_get(in, "lost"), group_of(sandbox)->lost);
}

static json_t *row_of(const struct state *state, const struct record *record) {
	const struct sandbox *sandbox = (const void *)record;
	const struct binding *binding = (const void *)record;
	const struct flow *flow = (const void *)record;
	const struct host_stats *stats = (const void *)record;
	json_int_t key = record->row;
	switch (record->kind) {
	case RECORD_SANDBOX:
		return json_pack("[IsIoooiooooo]", key, sandbox->name,
		                 NUMBER(sandbox->config ? 0 : sandbox->absent_since_ms),
		                 containment_json(&sandbox->containment), history_json(&sandbox->losses),
		                 spent_json(sandbox->group, ACCOUNT_PAYLOAD), sandbox->busy_since_ms != 0,
		                 history_json(&sandbox->idle_losses),
		                 spent_json(sandbox->group, ACCOUNT_FLOW_CONTROL),
		                 spent_json(sandbox->group, ACCOUNT_OVERHEAD), grants_json(sandbox),
		                 in_group_json(sandbox));
	case RECORD_METER:
		return meter_row(state, (const void *)record);
	case RECORD_BINDING:
		return json_pack("[IsssI]", key, binding->sandbox->name, binding_name(binding),
		                 binding_place(binding), NUMBER(binding->expires_ms));
	case RECORD_FLOW:
		return json_pack("[IsssisiiIo]", key, flow->sandbox->name, flow->host ? flow->host : "",
		                 address_text(&flow->tuple.source).text, flow->tuple.source_port,
		                 address_text(&flow->tuple.destination).text, flow->tuple.destination_port,
		                 flow->named, NUMBER(flow->judged_end), proxied_json(flow));
	default:
		return json_pack("[IsssIII]", key, stats->sandbox->name, stats->host,
		                 address_text(&stats->address).text, NUMBER(stats->connections),
		                 NUMBER(stats->bytes_out), NUMBER(stats->bytes_in));
	}
}

void row_save(struct saver *saver, struct record *record) {
	if (record->kind == RECORD_METER)
		record->row = (int64_t)((struct meter *)record)->id;
	else if (!record->row)
		record->row = ++saver->last_row;
	store_put(saver->store, (enum table)record->kind, must(row_of(saver->state, record)));
	record_saved(saver->state, record);
}

static bool loaded(struct saver *saver, struct record *record, json_int_t row) {
	record->row = row;
	record_saved(saver->state, record);
	saver->last_row = MAX(saver->last_row, row);
	return row > 0;
}

static bool load_sandbox(json_t *row, void *context) {
	struct saver *saver = context;
	json_int_t key, absent_since_ms;
	const char *name;
	json_t *containment, *losses, *pooled[ACCOUNT_COUNT], *busy, *idle_losses, *grants, *in_group;
	if (json_unpack(row, "[IsIooooooooo]", &key, &name, &absent_since_ms, &containment, &losses,
	                &pooled[ACCOUNT_PAYLOAD], &busy, &idle_losses, &pooled[ACCOUNT_FLOW_CONTROL],
	                &pooled[ACCOUNT_OVERHEAD], &grants, &in_group) < 0 ||
	    strlen(name) >= NAME_SIZE)
		return false;
	/* A member's row may have come before its pool's. */
	struct sandbox *sandbox = sandbox_get(saver->state, name);
	if (sandbox->record.row)
		return false;
	sandbox->absent_since_ms = absent_since_ms ? (uint64_t)absent_since_ms : saver->state->now_ms;
	containment_set(sandbox, containment_read(containment));
	/* The last daemon may have died before it had told of it. */
	containment_set_unenacted(saver->state, sandbox, sandbox->containment.untold);
	grants_read(grants, saver->state, sandbox);
	sandbox->busy_since_ms = json_is_null(busy) || json_integer_value(busy);
	bool sound = history_read(losses, &sandbox->losses) &&
	             history_read_if_given(idle_losses, &sandbox->idle_losses);
	for (enum account account = 0; account < ACCOUNT_COUNT; account++)
		if (json_object_size(pooled[account]))
			sound = sound && history_read(pooled[account], &group_of(sandbox)->spent[account]);
	if (json_is_null(busy) && sandbox->group)
		begin_day(&sandbox->group->spent[ACCOUNT_PAYLOAD]);
	return sound && in_group_read(in_group, saver->state, sandbox) &&
	       loaded(saver, &sandbox->record, key);
}

/* Every other row starts with its key, its sandbox and a host. */
static struct sandbox *owner_of(const struct saver *saver, json_t *row) {
	json_int_t key;
	const char *name, *host;
	if (json_unpack(row, "[Iss]", &key, &name, &host) < 0 || strlen(host) >= HOST_SIZE)
		return NULL;
	return sandbox_named(saver->state, name);
}

/* State format 1 did not say which of a sandbox's pools had counted a host, so each may have. */
static uint64_t pools_in_format_1(const struct meter *meter) {
	return *meter->host == '+' ? UINT64_C(1) << meter->id % 63 : INT64_MAX;
}

static bool load_meter(json_t *row, void *context) {
	struct saver *saver = context;
	struct sandbox *sandbox = owner_of(saver, row);
	json_int_t key, counted, lease_open;
	const char *owner, *host;
	json_t *spent, *lost, *packets, *flow_control, *overhead, *name, *digest, *mixed, *pools, *granted;
	int of_requests;
	if (!sandbox || json_unpack(row, "[IssIIooioooooooo]", &key, &owner, &host, &counted, &lease_open,
	                            &spent, &lost, &of_requests, &packets, &flow_control, &overhead, &name,
	                            &digest, &mixed, &pools, &granted) < 0)
		return false;
	struct meter *meter = meter_new(saver->state, sandbox, (uint64_t)key, host, of_requests);
	struct balance *payload = &meter->accounts[ACCOUNT_PAYLOAD];
	if (of_requests && !sandbox->requests)
		sandbox->requests = must_alloc(sizeof *sandbox->requests);
	meter->unnamed = !json_is_string(name);
	if (!meter->unnamed)
		meter_rename(saver->state, meter, json_string_value(name));
	meter->digest = (uint64_t)json_integer_value(digest);
	meter->granted = json_integer_value(granted);
	meter->mixed = json_integer_value(mixed);
	meter->pools = json_is_null(pools) ? pools_in_format_1(meter) : (uint64_t)json_integer_value(pools);
	meter->leases->of[ACCOUNT_PAYLOAD].counted = (uint64_t)counted;
	meter->leases->of[ACCOUNT_PAYLOAD].packets = (uint64_t)json_integer_value(packets);
	payload->lent = (uint64_t)lease_open;
	bool sound = history_read(spent, &payload->spent) && history_read(lost, &payload->lost) &&
	             balance_read(flow_control, meter, ACCOUNT_FLOW_CONTROL) &&
	             balance_read(overhead, meter, ACCOUNT_OVERHEAD);
	if (json_is_null(pools) && !of_requests)
		begin_day(&payload->spent);
	return sound && loaded(saver, &meter->record, key);
}

static bool load_binding(json_t *row, void *context) {
	struct saver *saver = context;
	struct sandbox *sandbox = owner_of(saver, row);
	json_int_t key, expires_ms;
	const char *name, *host, *place;
	if (!sandbox || json_unpack(row, "[IsssI]", &key, &name, &host, &place, &expires_ms) < 0)
		return false;
	return loaded(saver, &binding_add(saver->state, sandbox, host, place, (uint64_t)expires_ms)->record,
	              key);
}

static bool load_flow(json_t *row, void *context) {
	struct saver *saver = context;
	struct sandbox *sandbox = owner_of(saver, row);
	json_int_t key, judged_end;
	const char *name, *host, *source, *destination;
	int source_port, port, named;
	json_t *proxied;
	struct tuple tuple = { .protocol = IPPROTO_TCP };
	if (!sandbox ||
	    json_unpack(row, "[IsssisiiIo]", &key, &name, &host, &source, &source_port, &destination, &port,
	                &named, &judged_end, &proxied) < 0 ||
	    !address_parse(source, &tuple.source) || !address_parse(destination, &tuple.destination))
		return false;
	tuple.source_port = (uint16_t)source_port;
	tuple.destination_port = (uint16_t)port;
	struct saved_flow *flow = saved_flow_add(saver->state, sandbox, &tuple, host);
	flow->judged_end = (uint32_t)judged_end;
	flow->named = named;
	return proxied_load(proxied, flow) && loaded(saver, &flow->record, key);
}

static bool load_host_stats(json_t *row, void *context) {
	struct saver *saver = context;
	struct sandbox *sandbox = owner_of(saver, row);
	json_int_t key, connections, bytes_out, bytes_in;
	const char *name, *host, *text;
	struct address address = { 0 };
	if (!sandbox ||
	    json_unpack(row, "[IsssIII]", &key, &name, &host, &text, &connections, &bytes_out, &bytes_in) <
	            0 ||
	    (*text && !address_parse(text, &address)))
		return false;
	struct host_stats *stats = host_stats_get(sandbox, host, &address);
	stats->connections = (uint64_t)connections;
	stats->bytes_out = (uint64_t)bytes_out;
	stats->bytes_in = (uint64_t)bytes_in;
	return loaded(saver, &stats->record, key);
}

row_reader *const row_loaders[RECORD_KINDS] = {
	[RECORD_SANDBOX] = load_sandbox,       [RECORD_METER] = load_meter,
	[RECORD_BINDING] = load_binding,       [RECORD_FLOW] = load_flow,
	[RECORD_HOST_STATS] = load_host_stats,
};
