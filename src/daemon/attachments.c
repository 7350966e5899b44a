/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/attachments.h"

#include "core/additions.h"
#include "core/containment.h"
#include "daemon/cluster.h"
#include "enforce/apply.h"
#include "judge/membership.h"

static void tell_of(struct core *core, struct call *call, const char *what, const struct sandbox *sandbox) {
	struct event_line event = event_begin(what, sandbox, unix_time());
	line_text(&event.line, "by", call->by);
	log_event(&core->log, &event, WEIGHT_NOTICE);
}

/* NULL unless it was attached. */
static struct sandbox *take_out(struct core *core, struct change *change, const char *name) {
	struct sandbox *sandbox = sandbox_named(&core->state, name);
	const struct sandbox_config *config = sandbox ? sandbox->config : NULL;
	if (!config || !config->attached)
		return NULL;
	change_remove(&core->enforcer, change, sandbox);
	config_detach(core->config, config);
	return sandbox;
}

void serve_attach(struct core *core, struct call *call) {
	const char *interface = get_text(call->request, "interface");
	if (*interface && !config_bridge(core->config, interface)) {
		/* Otherwise it would be open again after its last sandbox left and the daemon restarted. */
		call_finish(
			call, EXIT_USAGE,
			"\"%.15s\" is not a governed bridge\n  fix: add it under `bridges` in %s, and reload",
			interface, core->config->path);
		return;
	}
	AUTO_FREE char *faults = NULL;
	size_t size;
	struct report report = { .to = must(open_memstream(&faults, &size)) };
	struct change change = { 0 };
	struct sandbox *replaced = json_is_true(json_object_get(call->request, "replace"))
	                                   ? take_out(core, &change, call_subject(call))
	                                   : NULL;
	const struct sandbox_config *config = add_attachment(core->config, call->request, false, &report);
	const struct sandbox_config *in_force = config;
	if (!config && replaced)
		in_force =
			add_attachment(core->config, json_object_get(core->saver.attachments, replaced->name),
		                       true, &(struct report){ 0 });
	fclose(report.to);
	struct sandbox *sandbox = in_force ? change_add(&core->enforcer, &change, in_force) : replaced;
	call->unapplied = sandbox && !apply_change(&core->enforcer, &change);
	if (!config) {
		call_finish(call, EXIT_USAGE, "%scannot attach %.63s", faults, call_subject(call));
		return;
	}
	/* `egwd attach` has shown these itself. Nobody has seen those of a policy from the cluster. */
	if (*faults && call->role == ROLE_CLUSTER)
		log_warning(&core->log, "the policy of %s has warnings:\n%.*s", config->name, (int)size - 1,
		            faults);
	tell_of(core, call, "attach", sandbox);
	saver_set_attachment(&core->saver, config->name, json_incref(call->request));
	core_after_saving(core, call, confirm);
}

void serve_detach(struct core *core, struct call *call) {
	bool forget = json_is_true(json_object_get(call->request, "forget"));
	if (cluster_serve_leave(core, call))
		return;
	if (!forget && !json_object_get(core->saver.attachments, call_subject(call))) {
		call_finish(call, EXIT_FAILURE,
		            "\"%.63s\" was not attached\n  fix: if it is in %s, remove it there and reload",
		            call_subject(call), core->config->path);
		return;
	}
	struct change change = { 0 };
	struct sandbox *sandbox = take_out(core, &change, call_subject(call));
	if (sandbox) {
		tell_of(core, call, "detach", sandbox);
		call->unapplied = !apply_change(&core->enforcer, &change);
	}
	/* For a sandbox that will never return. Only the operator lifts a quarantine. */
	sandbox = sandbox_named(&core->state, call_subject(call));
	if (forget && sandbox && !sandbox->config && !sandbox->containment.active)
		sandbox_forget(&core->state, sandbox);
	if (call->role == ROLE_CLUSTER)
		cluster_detached(core, call_subject(call));
	saver_set_attachment(&core->saver, call_subject(call), NULL);
	core_after_saving(core, call, confirm);
}
