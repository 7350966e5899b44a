/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/events.h"

#include "judge/activity.h"
#include "judge/pending.h"
#include "judge/proxied.h"
#include "judge/recent.h"

#define REFUSAL_EVERY_MS 10
#define REFUSAL_BURST 200
#define REPLY_EVERY_MS 1
#define REPLY_BURST 2000
#define TRIP_EVERY_MS SECOND_MS
#define TRIP_BURST 100

bool keeps_pace(const struct state *state, uint64_t *quiet_until_ms, uint64_t every_ms, uint64_t burst) {
	if (*quiet_until_ms >= state->now_ms + burst * every_ms)
		return false;
	*quiet_until_ms = MAX(*quiet_until_ms, state->now_ms) + every_ms;
	return true;
}

bool may_tell(struct state *state, uint64_t *quiet_until_ms, uint64_t every_ms, uint64_t burst) {
	bool may = keeps_pace(state, quiet_until_ms, every_ms, burst);
	state->events_suppressed += !may;
	return may;
}

bool is_flooding(const struct state *state, struct sandbox *sandbox) {
	return !keeps_pace(state, &sandbox->replies_quiet_until_ms, REPLY_EVERY_MS, REPLY_BURST);
}

static bool may_speak(struct state *state, struct sandbox *sandbox) {
	return may_tell(state, sandbox ? &sandbox->quiet_until_ms : &state->quiet_until_ms, REFUSAL_EVERY_MS,
	                REFUSAL_BURST);
}

bool may_tell_trip(struct state *state, struct sandbox *node) {
	return may_tell(state, node ? &node->trips_quiet_until_ms : &state->trips_quiet_until_ms,
	                TRIP_EVERY_MS, TRIP_BURST);
}

/* An event of a connection to a proxy tells where that connection leads. */
static struct event seen_through_proxy(const struct state *state, struct event event) {
	const struct flow *flow = state->config->proxy_count && event.tuple && !event.proxy
	                                  ? flow_find(state, event.tuple)
	                                  : NULL;
	if (flow && flow->proxied && flow->state == FLOW_ADMITTED && flow->proxied->target.destination_port) {
		event.proxy = &flow->tuple;
		event.tuple = &flow->proxied->target;
	}
	return event;
}

/* What it tries once it is contained must not push out what came before. */
static bool awaits_evidence(const struct sandbox *sandbox) {
	return sandbox && (sandbox->is_ending || (sandbox->node && sandbox->node->is_ending));
}

void announce(struct state *state, const struct event *given) {
	const struct event whole = seen_through_proxy(state, *given), *event = &whole;
	if (!awaits_evidence(event->sandbox))
		recent_add(state, event);
	activity_note(state, event);
	pending_note(state, event);
	if (event->refusal) {
		state->refusals[event->refusal]++;
		if (event->sandbox)
			event->sandbox->refusals[event->refusal]++;
	}
	/* `egwd learn` needs every name that audit mode saw, but nothing of unknown sources. */
	if (!event->refusal || (event->audit && !event->interface) || may_speak(state, event->sandbox))
		state->tell(state->listener, event);
}
