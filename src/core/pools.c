/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "core/pools.h"

#include "control/pool_json.h"
#include "enforce/apply.h"
#include "judge/sharing.h"

#include <inttypes.h>
#include <sodium.h>

static void obey(struct core *core, struct pool *pool, const struct pool_order *order) {
	pool_obey(&core->state, pool, order);
	core_tell_of_order(core, order->quarantine ? "pool_quarantine" : "pool_release", NULL, pool);
	core->state.containment_pending = true;
	saver_hurry(&core->saver);
}

static void confirm_order(struct core *core, struct call *call, const char *fault) {
	const char *name = get_text(call->request, "pool");
	const char *outcome = call_asks(call, "quarantine") ? "quarantined" : "released";
	const char *where = core->config->etcd ? " on this control node" : "";
	if (call->unapplied || fault)
		call_finish(call, EXIT_FAILURE, "the pool %s is %s%s, but %s%s", name, outcome, where,
		            fault ? "that is not saved yet: " : "the kernel has not taken the new rules",
		            fault ?: "");
	else
		call->answer(call, json_pack("{sisosb}", "status", EXIT_SUCCESS, "message",
		                             json_sprintf("the pool %s is %s%s", name, outcome, where),
		                             "shared", core->config->etcd != NULL));
}

void serve_pool_order(struct core *core, struct call *call) {
	struct pool *pool = pool_named(&core->state, get_text(call->request, "pool"));
	struct pool_order order = { .quarantine = call_asks(call, "quarantine") };
	const char *reason = get_text(call->request, "reason");
	if (!pool || call->role != ROLE_OPERATOR) {
		call_finish(call, EXIT_FAILURE,
		            "there is no pool named \"%.63s\"\n  fix: `egwd status` lists them",
		            get_text(call->request, "pool"));
		return;
	}
	if (!order.quarantine && core->saver.fault) {
		call_finish(call, EXIT_FAILURE, "the pool %s stays as it was: %s", pool_name(pool),
		            core->saver.fault);
		return;
	}
	/* Its number would put it above a quarantine that another control node has ordered meanwhile. */
	if (!order.quarantine && core->config->etcd &&
	    (pool->order_unshared || pool_fault(&core->state, pool))) {
		call_finish(call, EXIT_FAILURE,
		            "the pool %s stays as it was: a release needs etcd (%s)\n  fix: try again when "
		            "`egwd status` shows no fault, or on another control node",
		            pool_name(pool),
		            pool_fault(&core->state, pool) ?: "it has yet to take the last order");
		return;
	}
	order.number = pool->order.number + 1;
	snprintf(order.by, sizeof order.by, core->config->etcd ? "%s on %s" : "%s", call->by,
	         core->config->etcd ? core->config->etcd->name : "");
	text_copy(order.reason, sizeof order.reason, *reason ? reason : "the operator gave no reason");
	pool->order_unshared = true;
	obey(core, pool, &order);
	call->unapplied = !apply_containment(&core->enforcer);
	core_after_endings(core, call, confirm_order);
}

static void note_fault(struct core *core, struct pool *pool, const char *fault) {
	if (!*fault != !pool->fault)
		log_warning(&core->log, "the pool %s %s%.300s", pool_name(pool),
		            *fault ? "gets no more credit: " : "gets credit again", fault);
	free(pool->fault);
	pool->fault = *fault ? must(strndup(fault, REASON_SIZE)) : NULL;
}

static void warn_of_lower_limits(struct core *core, const struct pool *pool, const struct budget *before) {
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
		uint64_t lowest = pool->lowest.limits[limit];
		if (lowest != before->limits[limit] && lowest != pool->config->budget.limits[limit])
			log_warning(&core->log,
			            "another control node gives the pool %s a %s of %s, and the lowest "
			            "holds\n  fix: "
			            "give it the same limits everywhere; `egwd status` shows each",
			            pool_name(pool), limit_key(limit), limit_amount_text(limit, lowest).text);
	}
}

static void take_answer(struct core *core, struct pool *pool, const json_t *answer) {
	uint64_t excess[MEASURE_COUNT];
	note_fault(core, pool, get_text(answer, "fault"));
	if (json_object_get(answer, "others")) {
		struct sharing_news news = { pool_part_from(json_object_get(answer, "others")),
			                     .reported_ms = core->share.reported_ms };
		const struct budget before = pool->lowest;
		measures_from(json_object_get(answer, "granted"), news.granted);
		const struct pool_order *order = sharing_take(&core->state, pool, &news);
		if (order)
			obey(core, pool, order);
		warn_of_lower_limits(core, pool, &before);
		AUTO_FREE char *key = must_format(POOL_MEMORY_FACT, pool_name(pool));
		saver_set_fact(&core->saver, key, json_string(get_text(answer, "memory")));
	}
	measures_from(json_object_get(answer, "excess"), excess);
	sharing_give_back(&core->state, pool, excess);
}

static void put_report(json_t *out, struct core *core, struct pool *pool, bool with_memory) {
	const struct pool_part part = sharing_report(&core->state, pool);
	AUTO_FREE char *key = must_format(POOL_MEMORY_FACT, pool_name(pool));
	json_object_set_new(out, "part", pool_part_json(&part));
	json_object_set_new(out, "charged", measures_json(pool->charged));
	json_object_set_new(out, "lacked", measures_json(pool->lacked));
	json_object_set_new(out, "waiting", json_boolean(core->state.now_ms < pool->held_until_ms));
	put_text(out, "memory", with_memory ? get_text(core->saver.facts, key) : NULL);
	memset(pool->lacked, 0, sizeof pool->lacked);
}

/* It lives in the store, so what a lost store had spent goes on counting as another control node's. */
static const char *identity(struct core *core) {
	if (!*get_text(core->saver.facts, SHARE_ID_FACT))
		saver_set_fact(
			&core->saver, SHARE_ID_FACT,
			json_sprintf("%08" PRIx32 "%08" PRIx32, randombytes_random(), randombytes_random()));
	return get_text(core->saver.facts, SHARE_ID_FACT);
}

/* It confirms the last order, and says that leases were taken back. */
static void report(struct core *core, struct call *call, const char *fault) {
	const json_t *answers = json_object_get(call->request, "pools");
	(void)fault;
	if (apply_is_enacting(&core->enforcer) || sharing_is_reclaiming(&core->state)) {
		core_after_changes(core, call, report);
		return;
	}
	if (call->unapplied || core->enforcer.rules.needs_repair) {
		call_finish(call, EXIT_FAILURE, "the kernel has not taken the rules");
		return;
	}
	json_t *result = must(json_pack("{ss}", "id", identity(core))),
	       *reports = put_object(result, "pools");
	put_number(result, "ticket", core->share.ticket);
	put_number(result, "clock_offset_ms", core->state.run.clock_offset_ms);
	EACH(config, core->config->pools, core->config->pool_count)
		put_report(put_object(reports, config->name), core, pool_named(&core->state, config->name),
		           !json_object_get(answers, config->name));
	call_return(call, result);
}

void serve_share(struct core *core, struct call *call) {
	const json_t *answers = json_object_get(call->request, "pools");
	if (!core->config->etcd) {
		call_finish(call, EXIT_FAILURE, "its configuration has no \"etcd\"; reload it");
		return;
	}
	/* Credit was set aside on the strength of one report, and is worth nothing after a later one. */
	bool current = core->share.ticket && get_number(call->request, "ticket") == core->share.ticket;
	EACH(config, core->config->pools, current ? core->config->pool_count : 0)
		if (json_object_get(answers, config->name))
			take_answer(core, pool_named(&core->state, config->name),
			            json_object_get(answers, config->name));
	core->share.ticket = (core->share.ticket ?: (uint64_t)randombytes_random() << 16) + 1;
	core->share.reported_ms = core->state.now_ms;
	call->unapplied = !apply_containment(&core->enforcer);
	report(core, call, NULL);
}
