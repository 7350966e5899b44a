/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "core/containment.h"

#include "core/additions.h"
#include "core/pools.h"
#include "enforce/apply.h"
#include "judge/aliases.h"
#include "judge/containment.h"
#include "store/rows.h"

/* NULL once the call has been answered. */
static struct sandbox *find_subject(struct core *core, struct call *call, bool node) {
	struct sandbox *sandbox = sandbox_called(&core->state, call_subject(call));
	if (sandbox)
		put_text(call->request, "name", sandbox->name);
	if (!sandbox || !sandbox_is_known(sandbox))
		call_finish(call, EXIT_FAILURE,
		            "there is no %s named \"%.63s\"\n  fix: `egwd status` lists them",
		            node ? "node" : "sandbox", call_subject(call));
	else if ((sandbox_place(sandbox) || sandbox->requests) &&
	         is_a_nodes_own(sandbox_place(sandbox)) != node)
		call_finish(call, EXIT_USAGE, "%s is a %s\n  fix: use %s", sandbox->name,
		            node ? "sandbox" : "node",
		            node ? "`egwd quarantine` and `egwd release`" : "`egwd cut` and `egwd restore`");
	else
		return sandbox;
	return NULL;
}

/* A line, newline first, for each of the cluster's steps that lifting a containment cannot undo. */
static char *lasting_text(const struct core *core, const char *name) {
	char *text = NULL;
	size_t size;
	FILE *lines = must(open_memstream(&text, &size));
	JSON_EACH(step, cluster_steps(&core->saver, name))
		if (*get_text(step, "lasting"))
			fprintf(lines, "\n  cannot be undone: %s", get_text(step, "lasting"));
	fclose(lines);
	return text;
}

void confirm(struct core *core, struct call *call, const char *fault) {
	static const char *const outcomes[][2] = {
		{ "quarantine", "quarantined" }, { "release", "released" }, { "cut", "cut off" },
		{ "restore", "restored" },       { "attach", "attached" },  { "detach", "detached" },
	};
	const char *outcome = "";
	for (size_t i = 0; i < COUNT(outcomes); i++)
		if (call_asks(call, outcomes[i][0]))
			outcome = outcomes[i][1];
	AUTO_FREE char *lasting = call_asks(call, "release") || call_asks(call, "restore")
	                                  ? lasting_text(core, call_subject(call))
	                                  : must_copy("");
	if (call->unapplied)
		call_finish(call, EXIT_FAILURE, "%s is %s, but the kernel has not taken the new rules",
		            call_subject(call), outcome);
	else if (fault)
		call_finish(call, EXIT_FAILURE, "%s is %s, but that is not saved yet: %s", call_subject(call),
		            outcome, fault);
	else
		call_finish(call, EXIT_SUCCESS, "%s is %s%s", call_subject(call), outcome, lasting);
}

void serve_contain(struct core *core, struct call *call) {
	if (json_object_get(call->request, "pool")) {
		serve_pool_order(core, call);
		return;
	}
	struct sandbox *sandbox = find_subject(core, call, call_asks(call, "cut"));
	const char *reason = get_text(call->request, "reason");
	if (!sandbox)
		return;
	contain(&core->state, sandbox, call->by, REASON_NONE, NULL,
	        *reason ? reason : "the operator gave no reason");
	core->state.containment_pending =
		true; /* even if it was contained already, the kernel must have that */
	call->unapplied = !apply_containment(&core->enforcer);
	core_after_endings(core, call, confirm);
}

static void lift(struct core *core, struct call *call, struct sandbox *sandbox) {
	call->unapplied = !apply_lift(&core->enforcer, sandbox,
	                              json_is_true(json_object_get(call->request, "keep_spent")));
	struct event_line event =
		event_begin(sandbox_is_node(sandbox) ? "restore" : "release", sandbox, unix_time());
	line_text(&event.line, "by", call->by);
	line_text(&event.line, "reason", get_text(call->request, "reason"));
	log_event(&core->log, &event, WEIGHT_NOTICE);
}

static void lift_once_saved(struct core *core, struct call *call, const char *fault) {
	struct sandbox *sandbox = sandbox_get(&core->state, call_subject(call));
	if (sandbox->containment.active && (fault || !sandbox->containment.lifting)) {
		/* The row that says otherwise may yet be written, so this one must follow it directly. */
		sandbox->containment.lifting = false;
		row_save(&core->saver, &sandbox->record);
		call_finish(call, EXIT_FAILURE, "%s stays as it was: %s", sandbox->name,
		            fault ? fault : "it was contained again meanwhile");
		return;
	}
	if (sandbox->containment.active)
		lift(core, call, sandbox);
	core_after_changes(core, call, confirm);
}

/* The disk first: a release that a crash could undo is better than one that nobody recorded. */
void serve_lift(struct core *core, struct call *call) {
	if (json_object_get(call->request, "pool")) {
		serve_pool_order(core, call);
		return;
	}
	bool node = call_asks(call, "restore");
	struct sandbox *sandbox = find_subject(core, call, node);
	if (!sandbox)
		return;
	const struct pool *pool = sandbox->config ? pool_of(sandbox) : NULL;
	if (pool && pool->order.quarantine) {
		call_finish(call, EXIT_FAILURE,
		            "%s stays quarantined with its pool\n  fix: egwd release --pool %s",
		            sandbox->name, pool_name(pool));
		return;
	}
	if (!sandbox->containment.active &&
	    (node || json_is_true(json_object_get(call->request, "keep_spent")))) {
		call_finish(call, EXIT_SUCCESS, "%s was not %s", sandbox->name,
		            node ? "cut off" : "quarantined");
		return;
	}
	if (!sandbox->containment.active) /* still starts its budgets afresh, which ends a throttle */
		lift(core, call, sandbox);
	sandbox->containment.lifting = sandbox->containment.active;
	record_change(&core->state, &sandbox->record);
	(sandbox->containment.untold ? core_after_endings : core_after_saving)(core, call, lift_once_saved);
}
