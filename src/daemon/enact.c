/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/enact.h"

#include "daemon/output.h"
#include "daemon/quotas.h"
#include "daemon/rules.h"
#include "daemon/state.h"
#include "daemon/status.h"
#include "daemon/tracking.h"
#include "judge/containment.h"

static void end_flows(struct daemon *daemon, struct sandbox *sandbox) {
	tracking_review(daemon, sandbox);
	leases_withdraw(&daemon->world, &sandbox, 1);
}

static void enact(struct daemon *daemon, struct sandbox *sandbox) {
	struct containment *containment = &sandbox->containment;
	struct sandbox *member;
	containment->since = MAX((uint64_t)unix_time(), 1);
	record_change(&daemon->world, &sandbox->record);

	json_t *event = event_about(sandbox_is_node(sandbox) ? "cut" : "quarantine", sandbox);
	status_put_containment(event, containment);
	if (sandbox_is_node(sandbox))
		TAILQ_FOREACH(member, &sandbox->members, membership)
			end_flows(daemon, member);
	else
		end_flows(daemon, sandbox);
	store_put(daemon->state.store, TABLE_EVIDENCE,
	          json_pack("[nso]", sandbox->name, evidence_of(daemon, sandbox, event)));
	output_alert(daemon, event);
}

void enact_pending(struct daemon *daemon) {
	if (!daemon->world.containment_pending)
		return;
	daemon->world.containment_pending = false;
	rules_update_containment(daemon);
	HASH_EACH(sandbox, daemon->world.sandboxes)
		if (sandbox->containment.active && !sandbox->containment.since)
			enact(daemon, sandbox);
	daemon->state.settle = true;
	state_hurry(daemon);
}

void enact_lift(struct daemon *daemon, struct sandbox *sandbox, const char *by, const char *reason,
                bool keep_spent) {
	containment_clear(&sandbox->containment);
	if (!keep_spent) {
		leases_withdraw(&daemon->world, &sandbox, 1);
		meters_reset(&daemon->world, sandbox);
	}
	rules_update_containment(daemon);
	json_t *event = event_about(sandbox_is_node(sandbox) ? "restore" : "release", sandbox);
	put_text(event, "by", by);
	put_text(event, "reason", reason);
	output_event(daemon, event);
}

void enact_departure(struct daemon *daemon, struct sandbox *sandbox) {
	rules_update(daemon);
	tracking_review(daemon, sandbox);
	quotas_forget(daemon, sandbox);
	record_change(&daemon->world, &sandbox->record);
}

void enact_from_kernel(struct daemon *daemon, const struct elements *containment) {
	EACH(element, containment->items, containment->count) {
		struct sandbox *sandbox = sandbox_named(&daemon->world, element->owner);
		if (sandbox && !sandbox->containment.active &&
		    sandbox_is_node(sandbox) == (element->set != SET_QUARANTINED))
			contain(&daemon->world, sandbox, "egwd", REASON_NONE, NULL,
			        "it was in force in the kernel; the store does not say why");
	}
}
