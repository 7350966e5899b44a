/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Counters, quotas and the queue of leases. */
#include "model_kernel.h"

static struct object *object_of(const struct model *model, uint64_t meter, enum account account) {
	EACH(object, model->machinery->objects, model->machinery->object_count)
		if (object->meter == meter && object->account == account)
			return object;
	return NULL;
}

void leave(struct model *model, struct sent packet, struct object *counted_by) {
	if (counted_by) {
		counted_by->counter.bytes += packet.bytes;
		counted_by->counter.packets++;
	}
	if (counted_by && counted_by->granted && packet.account != ACCOUNT_OVERHEAD) {
		assert_in_range(packet.bytes, 0, model->machinery->granted[packet.channel]);
		model->machinery->granted[packet.channel] -= packet.bytes;
		packet.account = ACCOUNT_GRANTED;
	}
	packet.at_ms = model->now_ms;
	*APPEND(model->log, model->log_count) = packet;
}

/* Like the kernel's quota, which also counts what it refuses. */
bool pass_on_lease(struct model *model, struct sent packet) {
	struct object *object = object_of(
		model, model->machinery->streams[packet.channel][packet.stream].meter, packet.account);
	if (!object || !object->quota || (object->consumed += packet.bytes) > object->quota)
		return false;
	leave(model, packet, object);
	return true;
}

static void add_counter(void *context, struct meter *meter, enum account account) {
	struct machinery *kernel = ((struct model *)context)->machinery;
	struct object *object = APPEND(kernel->objects, kernel->object_count);
	*object = (struct object){ .meter = meter->id,
		                   .account = account,
		                   .counter.packets = FIRST_PACKET,
		                   .granted = meter->granted };
	text_copy(object->sandbox, sizeof object->sandbox, meter->sandbox->name);
	meter->leases->of[account].tag = (uint32_t)kernel->object_count;
	meter->leases->of[account].packets = FIRST_PACKET;
}

static void set_quota(void *context, const struct meter *meter, enum account account, uint64_t bytes) {
	struct object *object = must(object_of(context, meter->id, account));
	assert_int_equal(object->quota, meter->leases->of[account].size);
	object->quota = bytes;
	object->consumed = bytes ? object->consumed : 0;
}

static bool is_sound(void *context) {
	return !((struct model *)context)->machinery->broken;
}

static bool read_counter(void *context, struct meter *meter, enum account account) {
	struct model *model = context;
	const struct object *object = must(object_of(model, meter->id, account));
	model->machinery->broken |= !leases_count(&model->state, meter, account, object->counter);
	return is_sound(model);
}

static bool read_quota(void *context, const struct meter *meter, enum account account, uint64_t *used) {
	*used = ((struct object *)must(object_of(context, meter->id, account)))->consumed;
	return true;
}

static void verdict(void *context, uint32_t id, enum passage passage, uint32_t tag) {
	struct model *model = context;
	if (id < model->machinery->first_alive)
		return;
	if (passage == PASSAGE_CHARGED)
		leave(model, model->machinery->queued[id], &model->machinery->objects[tag - 1]);
	else if (passage == PASSAGE_RETRY)
		pass_on_lease(model, model->machinery->queued[id]);
}

struct stream_state *state_of(struct model *model, const struct flow *flow) {
	EACH(link,
	     &model->machinery->streams[flow->tuple.destination.bytes[3] +
	                                HOSTS * (flow->tuple.source.bytes[3] - 10)][0],
	     STREAMS)
		if (link->port == flow->tuple.source_port)
			return link;
	fail_msg("a flow that the model never opened");
	abort();
}

void end_flow(void *context, struct flow *flow) {
	struct model *model = context;
	state_of(model, flow)->meter = 0;
	flow_close(&model->state, flow);
	flow_free(&model->state, flow);
}

const struct kernel model_kernel = { add_counter, set_quota, is_sound, read_counter,
	                             read_quota,  is_sound,  verdict,  end_flow };
