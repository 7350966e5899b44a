/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "control/pool_json.h"

json_t *limits_json(const uint64_t values[LIMIT_COUNT]) {
	json_t *out = must(json_object());
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		if (values[limit])
			put_number(out, limit_key(limit), values[limit]);
	return out;
}

static void limits_from(const json_t *in, uint64_t values[LIMIT_COUNT]) {
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		values[limit] = MIN(get_number(in, limit_key(limit)), LIMIT_MAX);
}

json_t *measures_json(const uint64_t values[MEASURE_COUNT]) {
	json_t *out = must(json_object());
	for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
		if (values[measure])
			put_number(out, measure_key(measure), values[measure]);
	return out;
}

void measures_from(const json_t *in, uint64_t values[MEASURE_COUNT]) {
	for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
		values[measure] = MIN(get_number(in, measure_key(measure)), LIMIT_MAX);
}

json_t *pool_order_json(const struct pool_order *order) {
	json_t *out = must(json_pack("{sb}", "quarantine", order->quarantine));
	put_number(out, "number", order->number);
	put_text(out, "by", order->by);
	put_text(out, "reason", order->reason);
	return out;
}

struct pool_order pool_order_from(const json_t *in) {
	struct pool_order order = { .number = MIN(get_number(in, "number"), LIMIT_MAX),
		                    .quarantine = json_is_true(json_object_get(in, "quarantine")) };
	text_copy(order.by, sizeof order.by, get_text(in, "by"));
	text_copy(order.reason, sizeof order.reason, get_text(in, "reason"));
	return order;
}

json_t *pool_part_json(const struct pool_part *part) {
	json_t *out = must(json_pack("{sosososososo}", "limits", limits_json(part->limits), "spent",
	                             limits_json(part->spent), "heaviest", limits_json(part->heaviest),
	                             "exceeded", limits_json(part->exceeded), "credit",
	                             measures_json(part->credit), "order", pool_order_json(&part->order)));
	json_t *used = put_object(out, "used");
	for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
		json_object_set_new(used, measure_key(measure), limits_json(part->used[measure]));
	return out;
}

struct pool_part pool_part_from(const json_t *in) {
	struct pool_part part = { .order = pool_order_from(json_object_get(in, "order")) };
	limits_from(json_object_get(in, "limits"), part.limits);
	limits_from(json_object_get(in, "spent"), part.spent);
	limits_from(json_object_get(in, "heaviest"), part.heaviest);
	limits_from(json_object_get(in, "exceeded"), part.exceeded);
	measures_from(json_object_get(in, "credit"), part.credit);
	for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
		limits_from(json_object_get(json_object_get(in, "used"), measure_key(measure)),
		            part.used[measure]);
	return part;
}
