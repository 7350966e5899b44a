/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/flows.h"

#include "base/marks.h"
#include "judge/activity.h"
#include "judge/dns_stream.h"
#include "judge/events.h"
#include "judge/fleet.h"
#include "judge/flow_queue.h"
#include "judge/groups.h"
#include "judge/host_stats.h"
#include "judge/progress.h"
#include "judge/proxied.h"
#include "judge/slots.h"

#define LOOKS_SKIPPED 9

_Static_assert(FLOW_LOOK_MS / WHEEL_TICK_MS + 1 < WHEEL_SLOTS, "one turn of the wheel is enough");

static void schedule(struct state *state, struct flow *flow, uint64_t delay_ms) {
	/* From the wheel's own position, which may lag the clock: never into the slot being emptied. */
	flow->wheel_slot = (uint16_t)((state->wheel_tick + 1 + delay_ms / WHEEL_TICK_MS) % WHEEL_SLOTS);
	TAILQ_INSERT_TAIL(&state->wheel[flow->wheel_slot], flow, on_wheel);
}

void flow_look_in(struct state *state, struct flow *flow, uint64_t delay_ms) {
	flow->routine = false;
	TAILQ_REMOVE(&state->wheel[flow->wheel_slot], flow, on_wheel);
	schedule(state, flow, delay_ms);
}

void flow_look_now(struct state *state, struct flow *flow) {
	flow->routine = false;
	TAILQ_REMOVE(&state->wheel[flow->wheel_slot], flow, on_wheel);
	flow->wheel_slot = (uint16_t)(state->wheel_tick % WHEEL_SLOTS);
	TAILQ_INSERT_TAIL(&state->wheel[flow->wheel_slot], flow, on_wheel);
}

/* Events tell of a flow's end. A look is only for lost ones and for fresh counts, so many flows get fewer. */
static bool is_routine(const struct state *state, const struct flow *flow) {
	return flow->routine && flow->state == FLOW_ADMITTED && !flow->handshake && !flow->half_closed &&
	       HASH_COUNT(state->flows) > MANY_FLOWS;
}

struct flow *flow_next_due(struct state *state) {
	uint64_t now = state->now_ms / WHEEL_TICK_MS;
	state->wheel_tick = MAX(state->wheel_tick, less_or_zero(now, WHEEL_SLOTS));
	for (;;) {
		struct flow *flow = TAILQ_FIRST(&state->wheel[state->wheel_tick % WHEEL_SLOTS]);
		if (!flow && state->wheel_tick >= now)
			return NULL;
		if (!flow) {
			state->wheel_tick++;
			continue;
		}
		bool may_wait = is_routine(state, flow) && flow->looks_skipped < LOOKS_SKIPPED;
		uint8_t skipped = may_wait ? flow->looks_skipped + 1 : 0;
		bool by_the_minute = flow->state == FLOW_ADMITTED && !flow->closed &&
		                     HASH_COUNT(state->flows) <= MANY_FLOWS;
		flow_look_in(state, flow,
		             by_the_minute ? activity_next_reading_ms(state, FLOW_LOOK_MS) : FLOW_LOOK_MS);
		flow->looks_skipped = skipped;
		flow->routine = true;
		if (!may_wait)
			return flow;
	}
}

/* The open ones come first, so that one which closes meanwhile is not missed. */
static struct flow *flow_after(const struct flow *flow) {
	return TAILQ_NEXT(flow, of_sandbox) ?: flow->closed ? NULL : TAILQ_FIRST(&flow->sandbox->closed);
}

void flows_begin_review(struct sandbox *sandbox) {
	sandbox->unreviewed = TAILQ_FIRST(&sandbox->open) ?: TAILQ_FIRST(&sandbox->closed);
}

struct flow *flow_next_unreviewed(struct sandbox *sandbox) {
	struct flow *flow = sandbox->unreviewed;
	if (flow)
		sandbox->unreviewed = flow_after(flow);
	return flow;
}

struct flow *flow_new(struct state *state, struct sandbox *sandbox, const struct tuple *tuple) {
	struct flow *flow = must_alloc(sizeof *flow);
	*flow = (struct flow){
		.record.kind = RECORD_FLOW, .tuple = *tuple, .sandbox = sandbox, .since_ms = state->now_ms
	};
	HASH_ADD(hh, state->flows, tuple, sizeof *tuple, flow);
	TAILQ_INSERT_TAIL(&sandbox->open, flow, of_sandbox);
	sandbox->flow_count++;
	sandbox->open_count++;
	schedule(state, flow, FLOW_LOOK_MS);
	return flow;
}

static void set_meter(struct flow *flow, struct meter *meter) {
	if (flow->meter) {
		flow->meter->flow_count--;
		flow->meter->open_count -= !flow->closed;
		groups_update(flow->meter);
		flow->meter->half_closed_count -= flow->half_closed;
	}
	if (meter) {
		meter->flow_count++;
		meter->open_count += !flow->closed;
		groups_update(meter);
		meter->half_closed_count += flow->half_closed;
	}
	flow->meter = meter;
}

/* With a sign of -1, takes its bytes out again. */
static void count_if_open(const struct flow *flow, int sign) {
	if (!flow->stats || flow->closed)
		return;
	flow->stats->open_out += (uint64_t)sign * flow->bytes_out;
	flow->stats->open_in += (uint64_t)sign * flow->bytes_in;
}

static void set_host(struct flow *flow, const char *host) {
	flow->stats = host_stats_get(flow->sandbox, host, &flow->tuple.destination);
	flow->host = strcmp(flow->stats->host, host) == 0 ? flow->stats->host : must_copy(host);
	count_if_open(flow, 1);
}

static void drop_host(struct flow *flow) {
	if (flow->stats && flow->host != flow->stats->host)
		free(flow->host);
}

bool flow_assign(struct state *state, struct flow *flow, const char *host) {
	struct meter *meter = NULL;
	if (!flow->lifeline && !meter_for(state, flow->sandbox, host, &meter))
		return false;
	if (meter && !meter_take_slot(state, meter) && !(meter = meter_twin(state, meter)))
		return false;
	if (meter)
		meter->leases->used_ms = state->now_ms;
	set_meter(flow, meter);
	if (flow->state == FLOW_ADMITTED)
		return true;
	flow->state = FLOW_ADMITTED;
	flow->since_ms = flow->counted_ms = state->now_ms;
	set_host(flow, host);
	activity_count(state, flow->sandbox, host, (struct counts){ .connections = !flow->taken_over },
	               state->now_ms);
	if (!flow->closed)
		record_change(state, &flow->record);
	flow_look_in(state, flow, FLOW_FIRST_LOOK_MS);
	return true;
}

uint8_t flow_mark(const struct flow *flow) {
	if (flow->lifeline)
		return MARK_LIFELINE;
	return (flow->meter ? flow->meter->leases->slot : MARK_FREE) |
	       (flow->unanswered ? MARK_UNANSWERED : 0);
}

static void add_to_host_stats(struct state *state, const struct flow *flow, uint64_t bytes_out,
                              uint64_t bytes_in) {
	if (!flow->stats || (!bytes_out && !bytes_in))
		return;
	flow->stats->bytes_out += bytes_out;
	flow->stats->bytes_in += bytes_in;
	record_change(state, &flow->stats->record);
}

void flow_count(struct state *state, struct flow *flow, uint64_t bytes_out, uint64_t bytes_in,
                uint64_t packets_in) {
	if (flow->proxied) {
		bytes_out = less_or_zero(bytes_out, flow->proxied->earlier_out);
		bytes_in = less_or_zero(bytes_in, flow->proxied->earlier_in);
	}
	uint64_t more_out = less_or_zero(bytes_out, flow->bytes_out);
	uint64_t more_in = less_or_zero(bytes_in, flow->bytes_in);
	if (flow->meter)
		fleet_note_received(state, flow->meter, more_in);
	if (flow->closed)
		add_to_host_stats(state, flow, more_out, more_in);
	if (flow->host && !flow->taken_over)
		activity_count(state, flow->sandbox, flow->host,
		               (struct counts){ .bytes_out = more_out, .bytes_in = more_in },
		               flow->counted_ms);
	flow->taken_over = false;
	flow->counted_ms = state->now_ms;
	count_if_open(flow, -1);
	flow->bytes_out = bytes_out;
	flow->bytes_in = bytes_in;
	count_if_open(flow, 1);
	flow->packets_in = packets_in;
}

void flow_half_close(struct state *state, struct flow *flow) {
	if (flow->half_closed || flow->closed || flow->state == FLOW_DNS)
		return;
	flow->half_closed = true;
	if (flow->meter)
		flow->meter->half_closed_count++;
	TAILQ_INSERT_TAIL(&flow->sandbox->half_closed, flow, of_half_closed);
	/* Most have closed by then. One that holds packets is due sooner. */
	if (!flow->handshake || !flow->handshake->held_count)
		flow_look_in(state, flow, FLOW_FIRST_LOOK_MS);
}

bool flow_needs_keeping(struct flow *flow) {
	uint64_t before = flow->bytes_when_kept;
	if (flow->half_closed)
		flow->bytes_when_kept = flow->bytes_out + flow->bytes_in;
	return flow->bytes_when_kept != before;
}

static void end_half_close(struct flow *flow) {
	if (!flow->half_closed)
		return;
	flow->half_closed = false;
	if (flow->meter)
		flow->meter->half_closed_count--;
	TAILQ_REMOVE(&flow->sandbox->half_closed, flow, of_half_closed);
}

static void report_end(struct state *state, const struct flow *flow) {
	flow->stats->connections++;
	add_to_host_stats(state, flow, flow->bytes_out, flow->bytes_in);
	const struct event event = progress_event(state, flow, EVENT_FLOW_END);
	announce(state, &event);
}

void flow_change_host(struct state *state, struct flow *flow, const char *host) {
	report_end(state, flow);
	count_if_open(flow, -1);
	flow->proxied->earlier_out += flow->bytes_out;
	flow->proxied->earlier_in += flow->bytes_in;
	flow->proxied->earlier_payload += flow->payload_out;
	flow->bytes_out = flow->bytes_in = flow->payload_out = flow->payload_told = 0;
	flow->untold_since_ms = state->now_ms;
	drop_host(flow);
	set_host(flow, host);
}

void flow_close(struct state *state, struct flow *flow) {
	if (flow->closed)
		return;
	end_half_close(flow);
	if (flow->sandbox->unreviewed == flow)
		flow->sandbox->unreviewed = flow_after(flow) ?: flow;
	count_if_open(flow, -1);
	flow->sandbox->open_count--;
	flow->closed = true;
	if (flow->meter) {
		flow->meter->open_count--;
		groups_update(flow->meter);
	}
	TAILQ_REMOVE(&flow->sandbox->open, flow, of_sandbox);
	TAILQ_INSERT_TAIL(&flow->sandbox->closed, flow, of_sandbox);
	record_drop(state, &flow->record);
	if (flow->state == FLOW_DNS) {
		/* It no longer counts towards the cap that bounds these. */
		flow->sandbox->dns_flow_count--;
		if (flow->handshake->dns)
			dns_stream_clear(flow->handshake->dns);
	}
	if (flow->state != FLOW_ADMITTED)
		return;
	flow_drop_handshake(flow);
	report_end(state, flow);
}

void flow_refuse(struct state *state, struct flow *flow) {
	flow_close(state, flow);
	flow_drop_handshake(flow);
	flow_queues_free(state, flow);
	set_meter(flow, NULL);
	flow->state = FLOW_REFUSED;
	flow->since_ms = state->now_ms;
	flow_look_in(state, flow, SECOND_MS);
}

void flow_free(struct state *state, struct flow *flow) {
	struct sandbox *sandbox = flow->sandbox;
	if (!flow->closed && flow->state == FLOW_DNS)
		sandbox->dns_flow_count--;
	end_half_close(flow);
	flow_drop_handshake(flow);
	flow_queues_free(state, flow);
	set_meter(flow, NULL);
	record_drop(state, &flow->record);
	if (sandbox->unreviewed == flow)
		flow_next_unreviewed(sandbox);
	TAILQ_REMOVE(flow->closed ? &sandbox->closed : &sandbox->open, flow, of_sandbox);
	TAILQ_REMOVE(&state->wheel[flow->wheel_slot], flow, on_wheel);
	HASH_DEL(state->flows, flow);
	sandbox->flow_count--;
	sandbox->open_count -= !flow->closed;
	count_if_open(flow, -1);
	free(flow->proxied);
	drop_host(flow);
	free(flow);
}

enum reason flow_receive(struct flow *flow, uint32_t seq, struct cursor payload) {
	struct stream *stream = &flow->handshake->stream;
	if (flow->sandbox->stream_bytes >= STREAM_BYTES_PER_SANDBOX)
		return REASON_LIMIT_REACHED;
	flow->sandbox->stream_bytes -= stream->capacity;
	enum stream_result result = stream_add(stream, seq, payload);
	flow->sandbox->stream_bytes += stream->capacity;
	if (result == STREAM_SHREDDED)
		return REASON_LIMIT_REACHED;
	return result == STREAM_CONFLICT ? REASON_STREAM_CONFLICT : REASON_NONE;
}

bool flow_hold(struct state *state, struct flow *flow, uint32_t id) {
	struct handshake *handshake = flow->handshake;
	if (handshake->held_count >= HELD_PER_FLOW || flow->sandbox->held_packets >= HELD_PER_SANDBOX)
		return false;
	if (!handshake->held_count) {
		handshake->held_since_ms = state->now_ms;
		flow_look_in(state, flow, WHEEL_TICK_MS);
	}
	*APPEND(handshake->held, handshake->held_count) = id;
	flow->sandbox->held_packets++;
	return true;
}

uint32_t *flow_take_held(struct flow *flow, size_t *count) {
	struct handshake *handshake = flow->handshake;
	*count = handshake ? handshake->held_count : 0;
	if (!*count)
		return NULL;
	uint32_t *held = handshake->held;
	handshake->held = NULL;
	handshake->held_count = 0;
	flow->sandbox->held_packets -= *count;
	return held;
}

void flow_drop_handshake(struct flow *flow) {
	struct handshake *handshake = flow->handshake;
	proxied_drop_bytes(flow);
	if (!handshake)
		return;
	flow->sandbox->held_packets -= handshake->held_count;
	flow->sandbox->stream_bytes -= handshake->stream.capacity;
	stream_free(&handshake->stream);
	free(handshake->held);
	if (handshake->dns)
		dns_stream_clear(handshake->dns);
	free(handshake->dns);
	free(handshake);
	flow->handshake = NULL;
}
