/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A sandbox's last few flows, lookups and refusals, kept apart so that a flood of one leaves the others. */
#pragma once

#include "judge/state.h"

#define RECENT_EACH 32

enum recent_kind { RECENT_FLOWS, RECENT_LOOKUPS, RECENT_REFUSALS, RECENT_KINDS };

struct recent_event {
	uint64_t at_ms;
	struct tuple tuple;
	uint16_t dns_type;
	uint8_t kind, refusal; /* as in struct event */
	bool audit;
	char host[];
};

void recent_add(const struct state *state, const struct event *event);
/* 0 is the newest. NULL past the oldest. */
const struct recent_event *recent_get(const struct sandbox *sandbox, enum recent_kind kind, size_t age);
void recent_free(struct sandbox *sandbox);
