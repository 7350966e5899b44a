/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/containment.h"

#include "judge/fleet.h"
#include "judge/recent.h"

#include <inttypes.h>

#define REFUSAL_EVERY_MS 10
#define REFUSAL_BURST 200
#define REPLY_EVERY_MS 1
#define REPLY_BURST 2000
#define TRIP_EVERY_MS SECOND_MS
#define TRIP_BURST 100
#define THROTTLED_FOR_MS (5 * SECOND_MS)

static bool keeps_pace(const struct world *world, uint64_t *quiet_until_ms, uint64_t every_ms,
                       uint64_t burst) {
	if (*quiet_until_ms >= world->now_ms + burst * every_ms)
		return false;
	*quiet_until_ms = MAX(*quiet_until_ms, world->now_ms) + every_ms;
	return true;
}

static bool may_tell(struct world *world, uint64_t *quiet_until_ms, uint64_t every_ms, uint64_t burst) {
	bool may = keeps_pace(world, quiet_until_ms, every_ms, burst);
	world->events_suppressed += !may;
	return may;
}

bool is_flooding(const struct world *world, struct sandbox *sandbox) {
	return !keeps_pace(world, &sandbox->replies_quiet_until_ms, REPLY_EVERY_MS, REPLY_BURST);
}

static bool may_speak(struct world *world, struct sandbox *sandbox) {
	return may_tell(world, sandbox ? &sandbox->quiet_until_ms : &world->quiet_until_ms, REFUSAL_EVERY_MS,
	                REFUSAL_BURST);
}

/* Apart from refusals, or a stream of pings would silence the tripwire. */
static bool may_tell_trip(struct world *world, struct sandbox *node) {
	return may_tell(world, node ? &node->trips_quiet_until_ms : &world->trips_quiet_until_ms,
	                TRIP_EVERY_MS, TRIP_BURST);
}

void announce(struct world *world, const struct event *event) {
	recent_add(world, event);
	if (event->refusal) {
		world->refusals[event->refusal]++;
		if (event->sandbox)
			event->sandbox->refusals[event->refusal]++;
	}
	/* `egwd learn` needs every name that audit mode saw, but nothing of strangers. */
	if (!event->refusal || (event->audit && !event->interface) || may_speak(world, event->sandbox))
		world->tell(world->listener, event);
}

void containment_clear(struct containment *containment) {
	free(containment->by);
	free(containment->reason);
	free(containment->host);
	*containment = (struct containment){ 0 };
}

static void contain_one(struct world *world, struct sandbox *sandbox, const char *by, enum reason code,
                        const char *host, const char *reason) {
	struct containment *containment = &sandbox->containment;
	containment->lifting = false;
	record_change(world, &sandbox->record);
	if (containment->active)
		return;
	*containment = (struct containment){ .active = true,
		                             .code = code,
		                             .by = must_copy(by),
		                             .reason = must_copy(reason),
		                             .host = host ? must_copy(host) : NULL };
	world->containment_pending = true;
}

void contain(struct world *world, struct sandbox *sandbox, const char *by, enum reason code, const char *host,
             const char *reason) {
	bool escalates = !sandbox->containment.active && sandbox->node && sandbox->config->cut_on_quarantine;
	contain_one(world, sandbox, by, code, host, reason);
	if (escalates) {
		AUTO_FREE char *why = must_format("%s was quarantined: %s", sandbox->name, reason);
		contain_one(world, sandbox->node, by, REASON_QUARANTINED, host, why);
	}
}

enum reason containment_refusal(const struct sandbox *sandbox) {
	if (sandbox->node && sandbox->node->containment.active)
		return REASON_NODE_CUT;
	return sandbox->containment.active ? REASON_QUARANTINED : REASON_NONE;
}

static struct words amount_text(enum limit limit, uint64_t amount) {
	struct words out;
	if (limit_counts_bytes(limit))
		return size_text(amount);
	snprintf(out.text, sizeof out.text, "%" PRIu64, amount);
	return out;
}

static void contain_for(struct world *world, const struct meter *meter, const char *host,
                        const struct overrun *overrun) {
	const struct budget *budget = overrun->budget;
	struct sandbox *sandbox = meter->sandbox;
	AUTO_FREE char *why =
		must_format("%s tried to send more to %s with %s used; %s allows %s (%s)", sandbox->name,
	                    host, amount_text(overrun->limit, overrun->used).text, budget->name,
	                    amount_text(overrun->limit, overrun->value).text, limit_key(overrun->limit));
	contain(world, budget->scope == SCOPE_NODE ? sandbox->node : sandbox, "budget",
	        REASON_BUDGET_EXCEEDED, host, why);
}

static void report(struct world *world, struct meter *meter, enum event_kind kind, const char *host,
                   const struct overrun *overrun) {
	uint64_t *quiet_until_ms = &meter->quiet_until_ms[kind - EVENT_FINDING];
	if (!overrun->budget || world->now_ms < *quiet_until_ms)
		return;
	bool slow = kind == EVENT_WARNING && limit_period_ms(overrun->limit) > MINUTE_MS;
	*quiet_until_ms = world->now_ms + (slow ? HOUR_MS : MINUTE_MS);
	announce(world, &(struct event){
				.kind = kind, .sandbox = meter->sandbox, .host = host, .overrun = overrun });
}

void budget_act(struct world *world, struct meter *meter, const char *host,
                const struct assessment *assessment) {
	report(world, meter, EVENT_WARNING, host, &assessment->warning);
	report(world, meter, EVENT_FINDING, host, &assessment->finding);
	if (assessment->spend == SPEND_DENY)
		contain_for(world, meter, host, &assessment->overrun);
	if ((assessment->spend != SPEND_THROTTLE && assessment->spend != SPEND_DELAY) ||
	    !assessment->overrun.budget)
		return;
	meter->sandbox->throttled_until_ms = world->now_ms + THROTTLED_FOR_MS;
	report(world, meter, EVENT_THROTTLE, host, &assessment->overrun);
	if (assessment->overrun.budget->scope == SCOPE_FLEET)
		fleet_note_held_back(world, meter);
}

void budget_watch(struct world *world, struct meter *meter) {
	struct assessment assessment =
		ledger_assess(world, meter, (struct cost){ .bytes = 1, .connections = 1 });
	report(world, meter, EVENT_WARNING, meter->name, &assessment.warning);
	/* Packets that were granted one by one can pass a reporting budget together. */
	struct overrun passed = ledger_assess(world, meter, (struct cost){ .bytes = 1 }).finding;
	if (passed.used > passed.value)
		report(world, meter, EVENT_FINDING, meter->name, &passed);
}

bool trip_cuts(const struct sandbox *node) {
	return node && node->config->node->cut_on_trip && !node->config->audit;
}

void tripwire(struct world *world, struct sandbox *node, const struct event *refusal) {
	const struct tuple *tuple = refusal->tuple;
	bool cuts = trip_cuts(node);
	struct event event = *refusal;
	event.kind = EVENT_TRIPWIRE;
	event.sandbox = node;
	if (node && node->containment.active)
		return;
	if (cuts || may_tell_trip(world, node))
		world->tell(world->listener, &event);
	if (!cuts)
		return;
	AUTO_FREE char *why = must_format(
		"%s started %s to %s port %u: %s", address_text(&tuple->source).text,
		tuple->protocol == IPPROTO_TCP ? "TCP" : "UDP", address_text(&tuple->destination).text,
		tuple->destination_port, reason_text(refusal->refusal));
	contain(world, node, "tripwire", refusal->refusal, refusal->host, why);
}
