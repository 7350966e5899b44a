/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What `egwd exec` says while its command runs: each thing once, and at a pace that a person can read. */
#pragma once

#include "base/json.h"

struct notices {
	const char *name; /* the sandbox's */
	bool quiet;       /* only the summary is wanted */
	char *quarantine; /* its reason, while there is one */

	/* Private. */
	struct notice *all;
	uint64_t quiet_until_ms, left_out;
	bool holding_back;
};

void notices_take(struct notices *notices, const json_t *event, uint64_t now_ms);
/* For a quarantine that an earlier run left. `entry` is the sandbox's status. */
void notices_take_status(struct notices *notices, const json_t *entry);
/* Everything but the refusals, which learn/observed.h counts. */
void notices_summarize(const struct notices *notices);
void notices_free(struct notices *notices);
