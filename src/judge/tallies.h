/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A tally is a running sum over the meters of one sandbox that share a budget, so that a decision costs the
 * same however many they are. It leaves the special meters out. It is made when it is first needed, and is
 * never saved.
 */
#pragma once

#include "judge/groups.h"

struct tally {
	struct tally *next;
	uint64_t bit; /* of the budget */
	bool of_requests;
	struct group sums;
};

static inline bool tally_covers(const struct tally *tally, const struct meter *meter) {
	return meter->budgets & tally->bit && meter->of_requests == tally->of_requests && !meter->special;
}

const struct group *tally_of(struct sandbox *sandbox, uint64_t bit, bool of_requests);
/* Call before any change to its meters, other than a charge or what groups_update() takes in. */
void tallies_clear(struct sandbox *sandbox);
