/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "core/core.h"

#include "core/additions.h"
#include "core/closing.h"
#include "core/evidence.h"
#include "core/info_page.h"
#include "core/sources.h"
#include "enforce/apply.h"
#include "enforce/quotas.h"
#include "judge/membership.h"
#include "judge/sharing.h"

/* A call's commit, while its number is not yet known. */
#define AFTER_ENDINGS UINT64_MAX
#define AFTER_CHANGES (UINT64_MAX - 1)

static void on_warning(void *core, const char *text) {
	log_warning(&((struct core *)core)->log, "%s", text);
}

static void on_contained(void *context, struct sandbox *sandbox) {
	struct core *core = context;
	double now = unix_time();
	struct event_line event = event_of_containment(sandbox, now);
	struct gathering *own = NULL;
	json_t *evidence = evidence_of(core, sandbox, sandbox_is_node(sandbox) ? &core->gathering : &own,
	                               event_json(event_of_containment(sandbox, now)));
	store_put(core->saver.store, TABLE_EVIDENCE, json_pack("[nso]", sandbox->name, evidence));
	log_event(&core->log, &event, WEIGHT_GRAVE_ALERT);
	saver_hurry(&core->saver);
}

static void on_member_ended(void *context, struct sandbox *sandbox) {
	struct core *core = context;
	evidence_gather(&core->state, sandbox, &core->gathering);
}

void core_tell_of_order(struct core *core, const char *what, const struct sandbox *sandbox,
                        const struct pool *pool) {
	struct event_line event = event_begin(what, sandbox, unix_time());
	line_text(&event.line, "pool", pool_name(pool));
	line_text(&event.line, "by", pool->order.by);
	line_text(&event.line, "reason", pool->order.reason);
	log_event(&core->log, &event, WEIGHT_NOTICE);
}

static void on_released(void *core, struct sandbox *sandbox) {
	if (sandbox->member)
		core_tell_of_order(core, "release", sandbox, pool_of(sandbox));
}

static void on_closing_changed(void *core, const char *script) {
	closing_save(&((struct core *)core)->saver, script);
}

static void on_closing_part_changed(void *core, const char *name, const struct elements *elements) {
	closing_save_part(&((struct core *)core)->saver, name, elements);
}

static void on_departed(void *core, const char *interface, struct range range) {
	sources_add_departure(&((struct core *)core)->saver, interface, range);
}

static void on_repaired(void *core, uint64_t took_ms) {
	struct event_line event = event_begin("rules_restored", NULL, unix_time());
	line_text(&event.line, "reason", "another program changed or removed egwd's tables");
	line_number(&event.line, "took_ms", took_ms);
	log_event(&((struct core *)core)->log, &event, WEIGHT_NOTICE);
}

void core_init(struct core *core, struct config *config) {
	static const struct enforcer_listener listener = {
		.warn = on_warning,
		.contained = on_contained,
		.member_ended = on_member_ended,
		.released = on_released,
		.closing_changed = on_closing_changed,
		.closing_part_changed = on_closing_part_changed,
		.departed = on_departed,
		.repaired = on_repaired,
	};
	core->config = config;
	core->share.ticket = 0;
	core->gathering = NULL;
	core->config_is_held = false;
	core->enforcer = (struct enforcer){ &core->state, &listener, core, ENFORCER_INIT };
	state_init(&core->state, log_judged, &core->log);
	core->state.describe = info_page;
	core->state.kernel = &quotas_kernel;
	core->state.kernel_context = &core->enforcer;
	saver_init(&core->saver, &core->state);
	event_log_open(&core->log, &core->config);
	TAILQ_INIT(&core->calls);
}

void core_free(struct core *core) {
	enforcer_close(&core->enforcer);
	saver_free(&core->saver);
	event_log_close(&core->log);
	state_free(&core->state);
	config_free(core->config);
}

char *core_load(struct core *core) {
	char *fault = core->saver.store ? NULL : saver_open(&core->saver, core->config->state_dir);
	if (fault)
		return fault;
	fault = saver_load(&core->saver);
	/* One that no longer fits the configuration stays out, with no egress. An exec brings its own. */
	if (!core->config->of_exec)
		additions_extend(core->saver.facts, core->saver.attachments, core->config,
		                 &(struct report){ .to = stderr });
	state_configure(&core->state, core->config);
	return fault;
}

static void await_next_commit(struct core *core, struct call *call) {
	call->commit = saver_hurry(&core->saver);
	core->state.checkpoint_due |= call->role != ROLE_MIDDLEWARE;
}

void core_after_saving(struct core *core, struct call *call, core_resume *resume) {
	await_next_commit(core, call);
	call->resume = resume;
	TAILQ_INSERT_TAIL(&core->calls, call, link);
}

void core_after_changes(struct core *core, struct call *call, core_resume *resume) {
	core_after_saving(core, call, resume);
	if (apply_is_under_way(&core->enforcer))
		call->commit = AFTER_CHANGES;
}

void core_after_endings(struct core *core, struct call *call, core_resume *resume) {
	core_after_saving(core, call, resume);
	if (apply_is_ending(&core->enforcer))
		call->commit = AFTER_ENDINGS;
}

bool core_proceed(struct core *core) {
	struct enforcer *enforcer = &core->enforcer;
	struct call *call;
	bool more = sharing_proceed(&core->state);
	more |= apply_proceed(enforcer);
	TAILQ_FOREACH(call, &core->calls, link)
		if ((call->commit == AFTER_CHANGES && !apply_is_under_way(enforcer)) ||
		    (call->commit == AFTER_ENDINGS && !apply_is_ending(enforcer))) {
			call->unapplied |= enforcer->rules.needs_repair;
			await_next_commit(core, call);
		}
	return more;
}

/* Those that waited for this commit, or for any if it failed. */
static void resume_calls(struct core *core) {
	TAILQ_HEAD(, call) due = TAILQ_HEAD_INITIALIZER(due);
	TAILQ_EACH_SAFE(call, &core->calls, link)
		if (core->saver.fault ? call->commit < AFTER_CHANGES
		                      : call->commit <= core->saver.committing) {
			TAILQ_REMOVE(&core->calls, call, link);
			TAILQ_INSERT_TAIL(&due, call, link);
		}
	TAILQ_EACH_SAFE(call, &due, link)
		call->resume(core, call, core->saver.fault);
}

void core_committed(struct core *core) {
	bool was_failing = core->saver.fault;
	if (!saver_finish(&core->saver)) {
		log_warning(&core->log,
		            "another program removed or changed the store in %s; writing it again",
		            core->config->state_dir);
		return;
	}
	const char *fault = core->saver.fault;
	if (!fault != !was_failing) {
		struct event_line event =
			event_begin(fault ? "store_failed" : "store_recovered", NULL, unix_time());
		line_text(&event.line, "reason", fault);
		log_event(&core->log, &event, WEIGHT_NOTICE);
	}
	if (fault && !was_failing)
		log_warning(&core->log, "cannot save the state: %s", fault);
	resume_calls(core);
}

static void await_commit(struct core *core) {
	while (store_is_busy(core->saver.store))
		core_committed(core);
}

bool core_save_now(struct core *core) {
	while (core_proceed(core))
		continue;
	return core_commit_now(core);
}

bool core_commit_now(struct core *core) {
	uint64_t wanted = saver_hurry(&core->saver);
	await_commit(core);
	do {
		saver_begin(&core->saver);
		await_commit(core);
	} while (!core->saver.fault && core->saver.committing < wanted);
	return !core->saver.fault;
}
