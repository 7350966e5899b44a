/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/recent.h"

struct recent {
	struct ring {
		size_t count;
		struct recent_event **memories; /* grows to RECENT_EACH */
	} rings[RECENT_KINDS];
};

void recent_add(const struct state *state, const struct event *event) {
	struct sandbox *sandbox = event->sandbox;
	if (!sandbox || (event->kind != EVENT_DNS && event->kind != EVENT_FLOW))
		return;
	if (!sandbox->recent)
		sandbox->recent = must_alloc(sizeof *sandbox->recent);
	enum recent_kind kind = event->kind == EVENT_DNS ? RECENT_LOOKUPS : RECENT_FLOWS;
	struct ring *ring = &sandbox->recent->rings[event->refusal ? RECENT_REFUSALS : kind];
	struct recent_event **slot = ring->count < RECENT_EACH ? APPEND(ring->memories, ring->count)
	                                                       : &ring->memories[ring->count++ % RECENT_EACH];
	const char *host = event->host ? event->host : "";
	size_t size = strlen(host) + 1;
	free(*slot);
	*slot = must_alloc(sizeof **slot + size);
	**slot = (struct recent_event){ state->now_ms,        *event->tuple,           event->dns_type,
		                        (uint8_t)event->kind, (uint8_t)event->refusal, event->audit };
	memcpy((*slot)->host, host, size);
}

const struct recent_event *recent_get(const struct sandbox *sandbox, enum recent_kind kind, size_t age) {
	const struct ring *ring = sandbox->recent ? &sandbox->recent->rings[kind] : NULL;
	if (!ring || age >= MIN(ring->count, RECENT_EACH))
		return NULL;
	return ring->memories[(ring->count - 1 - age) % RECENT_EACH];
}

void recent_free(struct sandbox *sandbox) {
	if (!sandbox->recent)
		return;
	EACH(ring, sandbox->recent->rings, RECENT_KINDS) {
		EACH(recent_event, ring->memories, MIN(ring->count, RECENT_EACH))
			free(*recent_event);
		free(ring->memories);
	}
	free(sandbox->recent);
	sandbox->recent = NULL;
}
