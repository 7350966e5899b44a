/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/progress.h"

#include "judge/events.h"
#include "judge/proxied.h"

/* Less than this changes no budget, and is not worth an event. */
#define LEAST_BYTES (64 * KIB)
#define LEAST_MS (10 * SECOND_MS)

uint64_t payload_within(const struct tuple *tuple, uint64_t bytes, uint64_t packets, bool timestamps) {
	uint64_t headers = (tuple->source.family == AF_INET ? 40 : 60) + (timestamps ? 12 : 0);
	return less_or_zero(bytes, packets * headers);
}

static uint64_t untold_for_ms(const struct state *state, const struct flow *flow) {
	return less_or_zero(state->now_ms, MAX(flow->untold_since_ms, flow->since_ms));
}

struct event progress_event(const struct state *state, const struct flow *flow, enum event_kind kind) {
	return (struct event){ .kind = kind,
		               .sandbox = flow->sandbox,
		               .host = flow->host,
		               .tuple = &flow->tuple,
		               .bytes_out = flow->bytes_out,
		               .bytes_in = flow->bytes_in,
		               .payload_out = flow->payload_out,
		               .payload_ms = untold_for_ms(state, flow) };
}

void progress_note(struct state *state, struct flow *flow, uint64_t payload_out) {
	flow->payload_out = less_or_zero(payload_out, flow->proxied ? flow->proxied->earlier_payload : 0);
	if (flow->state != FLOW_ADMITTED || flow->closed)
		return;
	if (flow->payload_out >= flow->payload_told + LEAST_BYTES) {
		if (untold_for_ms(state, flow) < LEAST_MS)
			return;
		const struct event event = progress_event(state, flow, EVENT_FLOW_PROGRESS);
		announce(state, &event);
		flow->payload_told = flow->payload_out;
	}
	flow->untold_since_ms = state->now_ms;
}
