/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/attachments.h"

#include "daemon/cluster.h"
#include "daemon/enact.h"
#include "daemon/output.h"
#include "daemon/rules.h"
#include "daemon/tracking.h"

#include <sodium.h>

/* Adds the sandbox that an attach request describes. NULL once a fault has been reported. */
static const struct sandbox_config *attach_to(struct config *config, const json_t *request, bool stored,
                                              struct report *report) {
	const char *node = get_text(request, "node"), *interface = get_text(request, "interface");
	struct attachment attachment = { .name = get_text(request, "name"),
		                         .node = *node ? node : NULL,
		                         .interface = *interface ? interface : NULL };
	AUTO_FREE struct address *addresses = NULL;
	AUTO_FREE const char **lifelines = NULL;
	JSON_EACH(lifeline, json_object_get(request, "lifelines"))
		*APPEND(lifelines, attachment.lifeline_count) =
			json_is_string(lifeline) ? json_string_value(lifeline) : "";
	attachment.lifelines = lifelines;
	attachment.supervised = json_is_true(json_object_get(request, "supervised"));
	attachment.stored = stored;
	attachment.alias = get_text(request, "alias");
	AUTO_FREE struct policy_file *files = NULL;
	bool sound = true;
	JSON_EACH(address, json_object_get(request, "addresses"))
		sound &=
			json_is_string(address) && address_parse(json_string_value(address),
		                                                 APPEND(addresses, attachment.address_count));
	/* In base64, since a policy need not be UTF-8. */
	JSON_EACH(policy, json_object_get(request, "policies")) {
		const char *encoded = get_text(policy, "base64");
		struct policy_file *file = APPEND(files, attachment.file_count);
		*file = (struct policy_file){ .path = (char *)get_text(policy, "path"),
			                      .text = must_alloc(strlen(encoded) + 1) };
		sound &= sodium_base642bin((uint8_t *)file->text, strlen(encoded), encoded, strlen(encoded),
		                           NULL, &file->size, NULL, sodium_base64_VARIANT_ORIGINAL) == 0;
	}
	attachment.addresses = addresses;
	attachment.files = files;
	const struct sandbox_config *attached = sound ? config_attach(config, &attachment, report) : NULL;
	if (!sound) {
		if (report->to)
			fputs("error: an address or a policy in the request is malformed\n", report->to);
		report->errors++;
	}
	EACH(file, files, attachment.file_count)
		free(file->text);
	return attached;
}

bool attachments_add(struct config *config, const json_t *request, struct report *report) {
	return attach_to(config, request, false, report);
}

void attachments_extend(const struct daemon *daemon, struct config *config, struct report *report) {
	const char *name;
	json_t *request;
	json_object_foreach(daemon->state.attachments, name, request)
		if (!attach_to(config, request, true, report))
			fprintf(report->to,
			        "%s: error: the attached sandbox %s no longer fits\n  fix: undo that change, "
			        "or `egwd detach %s`\n",
			        config->path, name, name);
}

static void tell_of(struct call *call, const char *what, const struct sandbox *sandbox) {
	json_t *event = event_about(what, sandbox);
	put_text(event, "by", call->by);
	output_event(call->daemon, event);
}

/* NULL unless it was attached. Its rules and flows are left to the caller. */
static struct sandbox *take_out(struct daemon *daemon, const char *name) {
	struct sandbox *sandbox = sandbox_named(&daemon->world, name);
	const struct sandbox_config *config = sandbox ? sandbox->config : NULL;
	if (!config || !config->attached)
		return NULL;
	leases_withdraw(&daemon->world, &sandbox, 1);
	world_detach(&daemon->world, sandbox);
	config_detach(daemon->config, config);
	return sandbox;
}

void serve_attach(struct call *call) {
	struct daemon *daemon = call->daemon;
	const char *interface = get_text(call->request, "interface");
	if (*interface && !config_bridge(daemon->config, interface)) {
		/* Otherwise it would be open again after its last sandbox left and the daemon restarted. */
		call_finish(
			call, EXIT_USAGE,
			"\"%.15s\" is not a governed bridge\n  fix: add it under `bridges` in %s, and reload",
			interface, daemon->config->path);
		return;
	}
	AUTO_FREE char *faults = NULL;
	size_t size;
	struct report report = { .to = must(open_memstream(&faults, &size)) };
	struct sandbox *replaced = json_is_true(json_object_get(call->request, "replace"))
	                                   ? take_out(daemon, call_subject(call))
	                                   : NULL;
	const struct sandbox_config *config = attach_to(daemon->config, call->request, false, &report);
	const struct sandbox_config *in_force = config;
	if (!config && replaced)
		in_force =
			attach_to(daemon->config, json_object_get(daemon->state.attachments, replaced->name),
		                  true, &(struct report){ 0 });
	fclose(report.to);
	struct sandbox *sandbox = in_force ? world_attach(&daemon->world, in_force) : replaced;
	if (sandbox) {
		rules_update(daemon);
		tracking_review(daemon, sandbox);
	}
	if (!config) {
		call_finish(call, EXIT_USAGE, "%scannot attach %.63s", faults, call_subject(call));
		return;
	}
	/* `egwd attach` has shown these itself. Nobody has seen those of a policy from the cluster. */
	if (*faults && call->role == ROLE_CLUSTER)
		output_warn(daemon, "the policy of %s has warnings:\n%.*s", config->name, (int)size - 1,
		            faults);
	tell_of(call, "attach", sandbox);
	json_object_set(daemon->state.attachments, config->name, call->request);
	store_put(daemon->state.store, TABLE_ATTACHMENTS,
	          json_pack("[so]", config->name, json_deep_copy(call->request)));
	call_after_saving(call, call_confirm);
}

void serve_detach(struct call *call) {
	struct daemon *daemon = call->daemon;
	bool forget = json_is_true(json_object_get(call->request, "forget"));
	if (cluster_serve_leave(call))
		return;
	if (!forget && !json_object_get(daemon->state.attachments, call_subject(call))) {
		call_finish(call, EXIT_FAILURE,
		            "\"%.63s\" was not attached\n  fix: if it is in %s, remove it there and reload",
		            call_subject(call), daemon->config->path);
		return;
	}
	struct sandbox *sandbox = take_out(daemon, call_subject(call));
	if (sandbox) {
		tell_of(call, "detach", sandbox);
		enact_departure(daemon, sandbox);
	}
	/* For a sandbox that will never return. Only the operator lifts a quarantine. */
	sandbox = sandbox_named(&daemon->world, call_subject(call));
	if (forget && sandbox && !sandbox->config && !sandbox->containment.active)
		sandbox_forget(&daemon->world, sandbox);
	if (call->role == ROLE_CLUSTER)
		cluster_detached(daemon, call_subject(call));
	store_delete(daemon->state.store, TABLE_ATTACHMENTS, json_string(call_subject(call)));
	json_object_del(daemon->state.attachments, call_subject(call));
	call_after_saving(call, call_confirm);
}
