/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/slots.h"

#include "base/marks.h"
#include "judge/meter_lists.h"

bool meter_take_slot(struct state *state, struct meter *meter) {
	if (meter->leases->slot)
		return true;
	bool taken[MARK_METERS + 1] = { false };
	const struct meter *other;
	LIST_FOREACH(other, &meter->sandbox->meters_with_slots, with_slot)
		taken[other->leases->slot] = true;
	for (uint8_t slot = 1; !meter->leases->slot && slot <= MARK_METERS; slot++)
		if (!taken[slot])
			meter->leases->slot = slot;
	if (!meter->leases->slot)
		return false;
	LIST_INSERT_HEAD(&meter->sandbox->meters_with_slots, meter, with_slot);
	meter_set_live(state, meter, true);
	return true;
}

void meter_drop_slot(struct meter *meter) {
	if (meter->leases->slot)
		LIST_REMOVE(meter, with_slot);
	meter->leases->slot = 0;
}

struct meter *meter_twin(const struct state *state, const struct meter *meter) {
	struct meter *other;
	EACH_BIT(index, meter->budgets)
		if (meter_budget(state, meter, index)->scope == SCOPE_HOST)
			return NULL;
	LIST_FOREACH(other, &meter->sandbox->meters_with_slots, with_slot)
		if (!other->special && other->budgets == meter->budgets)
			break;
	return other;
}
