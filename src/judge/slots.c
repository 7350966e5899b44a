/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/slots.h"

#include "base/marks.h"

bool meter_take_slot(struct meter *meter) {
	if (meter->leases->slot)
		return true;
	bool taken[MARK_METERS + 1] = { false };
	const struct meter *other;
	TAILQ_FOREACH(other, &meter->sandbox->meters, link)
		taken[other->leases->slot] = true;
	for (uint8_t slot = 1; !meter->leases->slot && slot <= MARK_METERS; slot++)
		if (!taken[slot])
			meter->leases->slot = slot;
	return meter->leases->slot;
}

struct meter *meter_twin(const struct state *state, const struct meter *meter) {
	struct meter *other;
	EACH_BIT(index, meter->budgets)
		if (meter_budget(state, meter, index)->scope == SCOPE_HOST)
			return NULL;
	TAILQ_FOREACH(other, &meter->sandbox->meters, link)
		if (other->leases->slot && !other->retired && !other->granted &&
		    other->budgets == meter->budgets)
			break;
	return other;
}
