/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/attachments.h"

#include "core/additions.h"
#include "core/containment.h"
#include "core/policy_files.h"
#include "daemon/cluster.h"
#include "enforce/apply.h"
#include "judge/aliases.h"
#include "judge/membership.h"

static void tell_of(struct core *core, const char *by, const char *what, const struct sandbox *sandbox,
                    bool replaced) {
	struct event_line event = event_begin(what, sandbox, unix_time());
	line_flag(&event.line, "replaced", replaced);
	line_text(&event.line, "by", by);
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

void attachment_end(struct core *core, struct change *change, const char *name, const char *by) {
	struct sandbox *sandbox = take_out(core, change, name);
	if (!sandbox)
		return;
	tell_of(core, by, "detach", sandbox, false);
	saver_set_attachment(&core->saver, sandbox->name, NULL);
}

static void inherit(json_t *request, json_t *old, const char *key) {
	if (!json_object_get(request, key) && json_object_get(old, key))
		json_object_set(request, key, json_object_get(old, key));
}

/* A replacement keeps what it does not mention. Returns false once the call has been refused. */
static bool complete(struct core *core, struct call *call) {
	json_t *request = call->request, *old = json_object_get(core->saver.attachments, call_subject(call));
	const struct sandbox *sandbox = sandbox_named(&core->state, call_subject(call));
	bool replace = json_is_true(json_object_get(request, "replace"));
	bool placed = json_object_get(request, "node") || json_object_get(request, "interface");
	bool has_policy = json_array_size(json_object_get(request, "policies"));
	if (core->config->of_exec &&
	    (!replace || !has_policy || placed || json_object_get(request, "addresses")))
		call_finish(call, EXIT_USAGE, "an exec takes only --replace, with --policy and any --deny");
	else if (!has_policy && !core->config->audit)
		call_finish(call, EXIT_USAGE,
		            "attach needs --policy, unless the configuration has `mode: audit`");
	else if (old && !replace && sandbox && sandbox->config)
		call_finish(call, EXIT_USAGE,
		            "there is already a sandbox named %s\n  fix: to change its policy, add --replace",
		            sandbox->name);
	else if (replace && json_object_get(old, "cluster"))
		call_finish(call, EXIT_USAGE, "%s follows the cluster\n  fix: change its policy in OpenShell",
		            call_subject(call));
	else if (replace && json_object_get(old, "container"))
		call_finish(call, EXIT_USAGE,
		            "%s follows its container's labels\n  fix: edit the policy and reload, or use "
		            "`egwd grant`",
		            call_subject(call));
	else if (replace && !old &&
	         (!placed || !json_object_get(request, "addresses") || (sandbox && sandbox->config)))
		call_finish(call, EXIT_FAILURE,
		            "\"%.63s\" was not attached\n  fix: if it is in %s, change it there and reload",
		            call_subject(call), core->config->path);
	else {
		if (replace && !placed)
			inherit(request, old, json_object_get(old, "node") ? "node" : "interface");
		if (replace) {
			inherit(request, old, "addresses");
			inherit(request, old, "deny");
			inherit(request, old, "pool");
		}
		return true;
	}
	return false;
}

void serve_attach(struct core *core, struct call *call) {
	if (call->role == ROLE_OPERATOR && !complete(core, call))
		return;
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
	/* A new policy ends an exec's learning. */
	bool audit = core->config->audit;
	core->config->audit &= !core->config->of_exec;
	bool parsed = *call->policy;
	const struct sandbox_config *config =
		add_attachment(core->config, call->request, false, call->policy, &report);
	if (parsed && !*call->policy) /* nobody had that policy yet */
		fputs(call->policy_warnings, report.to);
	core->config->audit |= audit && !config;
	const struct sandbox_config *in_force = config;
	if (!config && replaced)
		in_force =
			add_attachment(core->config, json_object_get(core->saver.attachments, replaced->name),
		                       true, NULL, &(struct report){ 0 });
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
	tell_of(core, call->by, "attach", sandbox, replaced);
	saver_set_attachment(&core->saver, config->name, json_incref(call->request));
	core_after_changes(core, call, confirm);
}

void serve_attachment(struct core *core, struct call *call) {
	const struct sandbox *sandbox = sandbox_called(&core->state, call_subject(call));
	json_t *request = sandbox ? json_object_get(core->saver.attachments, sandbox->name) : NULL;
	if (!request) {
		call_finish(call, EXIT_USAGE, "there is no sandbox named \"%.63s\"", call_subject(call));
		return;
	}
	json_t *copy = must(json_copy(request));
	json_object_set_new(copy, "audit", json_boolean(core->config->audit));
	call_return(call, copy);
}

void attachments_read_again(struct core *core) {
	AUTO_JSON json_t *changed =
		policy_files_read(core->saver.attachments, core->config, &(struct report){ .to = stderr });
	const char *name;
	json_t *request;
	json_object_foreach(changed, name, request) {
		struct sandbox *sandbox = sandbox_named(&core->state, name);
		const struct sandbox_config *config = sandbox ? sandbox->config : NULL;
		saver_set_attachment(&core->saver, name, json_incref(request));
		if (*get_text(request, "stale"))
			log_warning(&core->log, "%s keeps its last policy: %s", name,
			            get_text(request, "stale"));
		if (!config || !config->attached)
			continue;
		state_detach(&core->state, sandbox);
		config_detach(core->config, config);
		config = add_attachment(core->config, request, true, NULL, &(struct report){ .to = stderr });
		if (config)
			state_attach(&core->state, config);
	}
}

static void finish_detach(struct core *core, struct call *call, const char *fault) {
	struct sandbox *sandbox = sandbox_named(&core->state, call_subject(call));
	(void)fault;
	if (sandbox && sandbox->is_in_review) {
		core_after_changes(core, call, finish_detach);
		return;
	}
	/* For a sandbox that will never return. Only the operator lifts a quarantine. */
	if (json_is_true(json_object_get(call->request, "forget")) && sandbox && !sandbox->config &&
	    !sandbox->next && !sandbox->containment.active)
		sandbox_forget(&core->state, sandbox);
	if (call->role == ROLE_CLUSTER)
		cluster_detached(core, call_subject(call));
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
		tell_of(core, call->by, "detach", sandbox, false);
		call->unapplied = !apply_change(&core->enforcer, &change);
	}
	saver_set_attachment(&core->saver, call_subject(call), NULL);
	finish_detach(core, call, NULL);
}
