/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/flows.h"

#include "base/marks.h"
#include "judge/events.h"
#include "judge/fleet.h"
#include "judge/flow_queue.h"
#include "judge/slots.h"
#include "judge/tally.h"

#define LOOKS_SKIPPED 9

_Static_assert(FLOW_LOOK_MS / WHEEL_TICK_MS + 1 < WHEEL_SLOTS, "one turn of the wheel is enough");

struct flow *flow_find(const struct world *world, const struct tuple *tuple) {
	struct flow *flow;
	HASH_FIND(hh, world->flows, tuple, sizeof *tuple, flow);
	return flow;
}

static void schedule(struct world *world, struct flow *flow, uint64_t delay_ms) {
	/* From the wheel's own position, which may lag the clock: never into the slot being emptied. */
	flow->wheel_slot = (uint16_t)((world->wheel_tick + 1 + delay_ms / WHEEL_TICK_MS) % WHEEL_SLOTS);
	TAILQ_INSERT_TAIL(&world->wheel[flow->wheel_slot], flow, on_wheel);
}

void flow_look_in(struct world *world, struct flow *flow, uint64_t delay_ms) {
	flow->routine = false;
	TAILQ_REMOVE(&world->wheel[flow->wheel_slot], flow, on_wheel);
	schedule(world, flow, delay_ms);
}

void flow_look_now(struct world *world, struct flow *flow) {
	flow->routine = false;
	TAILQ_REMOVE(&world->wheel[flow->wheel_slot], flow, on_wheel);
	flow->wheel_slot = (uint16_t)(world->wheel_tick % WHEEL_SLOTS);
	TAILQ_INSERT_TAIL(&world->wheel[flow->wheel_slot], flow, on_wheel);
}

/* Events tell of a flow's end. A look is only for lost ones and for fresh counts, so many flows get fewer. */
static bool is_routine(const struct world *world, const struct flow *flow) {
	return flow->routine && flow->state == FLOW_ADMITTED && !flow->opening &&
	       HASH_COUNT(world->flows) > MANY_FLOWS;
}

struct flow *flow_next_due(struct world *world) {
	uint64_t now = world->now_ms / WHEEL_TICK_MS;
	world->wheel_tick = MAX(world->wheel_tick, less_or_zero(now, WHEEL_SLOTS));
	for (;;) {
		struct flow *flow = TAILQ_FIRST(&world->wheel[world->wheel_tick % WHEEL_SLOTS]);
		if (!flow && world->wheel_tick >= now)
			return NULL;
		if (!flow) {
			world->wheel_tick++;
			continue;
		}
		bool may_wait = is_routine(world, flow) && flow->looks_skipped < LOOKS_SKIPPED;
		uint8_t skipped = may_wait ? flow->looks_skipped + 1 : 0;
		flow_look_in(world, flow, FLOW_LOOK_MS);
		flow->looks_skipped = skipped;
		flow->routine = true;
		if (!may_wait)
			return flow;
	}
}

struct flow *flow_new(struct world *world, struct sandbox *sandbox, const struct tuple *tuple) {
	struct flow *flow = must_alloc(sizeof *flow);
	*flow = (struct flow){
		.record.kind = RECORD_FLOW, .tuple = *tuple, .sandbox = sandbox, .since_ms = world->now_ms
	};
	HASH_ADD(hh, world->flows, tuple, sizeof *tuple, flow);
	TAILQ_INSERT_TAIL(&sandbox->open, flow, of_sandbox);
	sandbox->flow_count++;
	schedule(world, flow, FLOW_LOOK_MS);
	return flow;
}

static void set_meter(struct flow *flow, struct meter *meter) {
	if (flow->meter) {
		flow->meter->flow_count--;
		flow->meter->open_count -= !flow->closed;
	}
	if (meter) {
		meter->flow_count++;
		meter->open_count += !flow->closed;
	}
	flow->meter = meter;
}

bool flow_assign(struct world *world, struct flow *flow, const char *host) {
	struct meter *meter = NULL;
	if (!flow->lifeline && !meter_for(world, flow->sandbox, host, &meter))
		return false;
	if (meter && !meter_take_slot(meter) && !(meter = meter_twin(world, meter)))
		return false;
	if (meter)
		meter->leases->used_ms = world->now_ms;
	set_meter(flow, meter);
	if (flow->state == FLOW_ADMITTED)
		return true;
	flow->state = FLOW_ADMITTED;
	flow->since_ms = world->now_ms;
	flow->host = must_copy(host);
	flow->tally = tally_get(flow->sandbox, host, &flow->tuple.destination);
	if (!flow->closed)
		record_change(world, &flow->record);
	flow_look_in(world, flow, FLOW_FIRST_LOOK_MS);
	return true;
}

uint8_t flow_mark(const struct flow *flow) {
	if (flow->lifeline)
		return MARK_LIFELINE;
	return (flow->meter ? flow->meter->leases->slot : MARK_FREE) |
	       (flow->unanswered ? MARK_UNANSWERED : 0);
}

static void add_to_tally(struct world *world, const struct flow *flow, uint64_t bytes_out,
                         uint64_t bytes_in) {
	if (!flow->tally || (!bytes_out && !bytes_in))
		return;
	flow->tally->bytes_out += bytes_out;
	flow->tally->bytes_in += bytes_in;
	record_change(world, &flow->tally->record);
}

void flow_count(struct world *world, struct flow *flow, uint64_t bytes_out, uint64_t bytes_in,
                uint64_t packets_in) {
	uint64_t more_in = less_or_zero(bytes_in, flow->bytes_in);
	if (flow->meter)
		fleet_note_received(world, flow->meter, more_in);
	if (flow->closed)
		add_to_tally(world, flow, less_or_zero(bytes_out, flow->bytes_out), more_in);
	flow->bytes_out = bytes_out;
	flow->bytes_in = bytes_in;
	flow->packets_in = packets_in;
}

void flow_close(struct world *world, struct flow *flow) {
	if (flow->closed)
		return;
	flow->closed = true;
	if (flow->meter)
		flow->meter->open_count--;
	TAILQ_REMOVE(&flow->sandbox->open, flow, of_sandbox);
	TAILQ_INSERT_TAIL(&flow->sandbox->closed, flow, of_sandbox);
	record_drop(world, &flow->record);
	if (flow->state == FLOW_DNS) {
		/* It no longer counts towards the cap that bounds these. */
		flow->sandbox->dns_flow_count--;
		free(flow->opening->answers.bytes);
		flow->opening->answers.bytes = NULL;
		flow->opening->answers.size = 0;
	}
	if (flow->state != FLOW_ADMITTED)
		return;
	flow_drop_opening(flow);
	flow->tally->connections++;
	add_to_tally(world, flow, flow->bytes_out, flow->bytes_in);
	announce(world, &(struct event){ .kind = EVENT_FLOW_END,
	                                 .sandbox = flow->sandbox,
	                                 .host = flow->host,
	                                 .tuple = &flow->tuple,
	                                 .bytes_out = flow->bytes_out,
	                                 .bytes_in = flow->bytes_in });
}

void flow_refuse(struct world *world, struct flow *flow) {
	flow_close(world, flow);
	flow_drop_opening(flow);
	flow_queues_free(world, flow);
	set_meter(flow, NULL);
	flow->state = FLOW_REFUSED;
	flow->since_ms = world->now_ms;
	flow_look_in(world, flow, SECOND_MS);
}

void flow_free(struct world *world, struct flow *flow) {
	struct sandbox *sandbox = flow->sandbox;
	if (!flow->closed && flow->state == FLOW_DNS)
		sandbox->dns_flow_count--;
	flow_drop_opening(flow);
	flow_queues_free(world, flow);
	set_meter(flow, NULL);
	record_drop(world, &flow->record);
	TAILQ_REMOVE(flow->closed ? &sandbox->closed : &sandbox->open, flow, of_sandbox);
	TAILQ_REMOVE(&world->wheel[flow->wheel_slot], flow, on_wheel);
	HASH_DEL(world->flows, flow);
	sandbox->flow_count--;
	free(flow->host);
	free(flow);
}

enum reason flow_receive(struct flow *flow, uint32_t seq, struct cursor payload) {
	struct stream *stream = &flow->opening->stream;
	if (flow->sandbox->stream_bytes >= STREAM_BYTES_PER_SANDBOX)
		return REASON_LIMIT_REACHED;
	flow->sandbox->stream_bytes -= stream->capacity;
	enum stream_result result = stream_add(stream, seq, payload);
	flow->sandbox->stream_bytes += stream->capacity;
	if (result == STREAM_SHREDDED)
		return REASON_LIMIT_REACHED;
	return result == STREAM_CONFLICT ? REASON_STREAM_CONFLICT : REASON_NONE;
}

bool flow_hold(struct world *world, struct flow *flow, uint32_t id, uint32_t length) {
	struct opening *opening = flow->opening;
	if (opening->held_count >= HELD_PER_FLOW || flow->sandbox->held_packets >= HELD_PER_SANDBOX)
		return false;
	if (!opening->held_count) {
		opening->held_since_ms = world->now_ms;
		flow_look_in(world, flow, WHEEL_TICK_MS);
	}
	*APPEND(opening->held, opening->held_count) = id;
	opening->held_bytes += length;
	flow->sandbox->held_packets++;
	return true;
}

uint32_t *flow_take_held(struct flow *flow, size_t *count) {
	struct opening *opening = flow->opening;
	*count = opening ? opening->held_count : 0;
	if (!*count)
		return NULL;
	uint32_t *held = opening->held;
	opening->held = NULL;
	opening->held_count = opening->held_bytes = 0;
	flow->sandbox->held_packets -= *count;
	return held;
}

void flow_drop_opening(struct flow *flow) {
	struct opening *opening = flow->opening;
	if (!opening)
		return;
	flow->sandbox->held_packets -= opening->held_count;
	flow->sandbox->stream_bytes -= opening->stream.capacity;
	stream_free(&opening->stream);
	free(opening->held);
	free(opening->answers.bytes);
	free(opening);
	flow->opening = NULL;
}
