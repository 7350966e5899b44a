/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/containment.h"

#include "judge/flows.h"
#include "judge/pools.h"

void containment_set(struct sandbox *sandbox, struct containment next) {
	struct containment *containment = &sandbox->containment;
	free(containment->by);
	free(containment->reason);
	free(containment->host);
	*containment = next;
}

void containment_set_unenacted(struct state *state, struct sandbox *sandbox, bool is_unenacted) {
	if (sandbox->is_unenacted)
		TAILQ_REMOVE(&state->unenacted, sandbox, of_unenacted);
	if (is_unenacted)
		TAILQ_INSERT_HEAD(&state->unenacted, sandbox, of_unenacted);
	sandbox->is_unenacted = is_unenacted;
	state->containment_pending |= is_unenacted;
}

static void note_change(struct state *state, struct sandbox *sandbox) {
	if (is_on_shared_link(sandbox->config))
		member_walk_begin(sandbox, MEMBERS_UNENACTED);
	containment_set_unenacted(state, sandbox, true);
}

struct sandbox *containment_next_unenacted(struct state *state) {
	struct sandbox *first = TAILQ_FIRST(&state->unenacted);
	struct sandbox *member = first ? member_walk_next(first, MEMBERS_UNENACTED) : NULL;
	if (first && !member)
		containment_set_unenacted(state, first, false);
	return member ?: first;
}

void containment_note_enacted(struct sandbox *sandbox) {
	sandbox->enacted.quarantine = sandbox->containment.active;
	sandbox->enacted.cut = is_on_shared_link(sandbox->config) && sandbox->node->containment.active;
}

void containment_clear(struct state *state, struct sandbox *sandbox) {
	if (sandbox->containment.active)
		note_change(state, sandbox);
	containment_set(sandbox, (struct containment){ 0 });
}

void containment_set_ending(struct state *state, struct sandbox *sandbox, bool is_ending) {
	if (sandbox->is_ending)
		TAILQ_REMOVE(&state->ending, sandbox, of_ending);
	if (is_ending)
		TAILQ_INSERT_TAIL(&state->ending, sandbox, of_ending);
	sandbox->is_ending = is_ending;
}

struct sandbox *containment_next_ending(struct state *state) {
	struct sandbox *first = TAILQ_FIRST(&state->ending);
	struct sandbox *member = first ? member_walk_next(first, MEMBERS_ENDING) : NULL;
	if (member && member == first)
		member = member_walk_next(first, MEMBERS_ENDING);
	if (!member)
		return first;
	containment_set_ending(state, member, false);
	TAILQ_INSERT_HEAD(&state->ending, member, of_ending);
	member->is_ending = member->ends_with_node = true;
	flows_begin_review(member);
	return member;
}

static void contain_one(struct state *state, struct sandbox *sandbox, const char *by, enum reason code,
                        const char *host, const char *reason) {
	struct containment *containment = &sandbox->containment;
	containment->lifting = false;
	record_change(state, &sandbox->record);
	/* One of its own takes the place of its pool's, so that the pool's release does not lift it. */
	if (containment->active &&
	    (containment->code != REASON_POOL_QUARANTINED || code == containment->code))
		return;
	containment_set(sandbox, (struct containment){ .active = true,
	                                               .untold = true,
	                                               .code = code,
	                                               .by = must_copy(by),
	                                               .reason = must_copy(reason),
	                                               .host = host ? must_copy(host) : NULL });
	note_change(state, sandbox);
}

void contain(struct state *state, struct sandbox *sandbox, const char *by, enum reason code, const char *host,
             const char *reason) {
	const struct sandbox_config *place = sandbox_place(sandbox);
	bool escalates = !sandbox->containment.active && place && place->node && place->cut_on_quarantine;
	contain_one(state, sandbox, by, code, host, reason);
	if (escalates) {
		AUTO_FREE char *why = must_format("%s was quarantined: %s", sandbox->name, reason);
		contain_one(state, sandbox_get(state, place->node->self.name), by, REASON_QUARANTINED, host,
		            why);
	}
}

enum reason containment_refusal(const struct sandbox *sandbox) {
	if (sandbox->node && sandbox->node->containment.active)
		return REASON_NODE_CUT;
	/* A pool's order takes some steps to reach all its members. */
	bool ordered = sandbox->config && sandbox->member && pool_of(sandbox)->order.quarantine;
	return sandbox->containment.active || ordered ? REASON_QUARANTINED : REASON_NONE;
}

bool trip_cuts(const struct sandbox *node) {
	return node && node->config->node->cut_on_trip && !node->config->audit;
}

void tripwire(struct state *state, struct sandbox *node, const struct event *refusal) {
	const struct tuple *tuple = refusal->tuple;
	bool cuts = trip_cuts(node);
	struct event event = *refusal;
	event.kind = EVENT_TRIPWIRE;
	event.sandbox = node;
	if (node && node->containment.active)
		return;
	if (cuts || may_tell_trip(state, node))
		state->tell(state->listener, &event);
	if (!cuts)
		return;
	AUTO_FREE char *why = must_format(
		"%s started %s to %s port %u: %s", address_text(&tuple->source).text,
		tuple->protocol == IPPROTO_TCP ? "TCP" : "UDP", address_text(&tuple->destination).text,
		tuple->destination_port, reason_text(refusal->refusal));
	contain(state, node, "tripwire", refusal->refusal, refusal->host, why);
}

void contain_as_found(struct state *state, const char *name, bool cut) {
	struct sandbox *sandbox = sandbox_named(state, name);
	if (sandbox && !sandbox->containment.active && sandbox_is_node(sandbox) == cut)
		contain(state, sandbox, "egwd", REASON_NONE, NULL,
		        "it was in force in the kernel; the store does not say why");
}
