/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "core/grant_status.h"

uint64_t grant_seconds_left(const struct state *state, const struct grant *grant) {
	return less_or_zero(grant->until_ms, state->now_ms) / SECOND_MS;
}

void grants_append(json_t *list, const struct state *state, const struct sandbox *sandbox) {
	const struct grant *grant;
	TAILQ_FOREACH(grant, &sandbox->grants, of_sandbox) {
		json_t *out = append_object(list);
		put_text(out, "sandbox", sandbox->name);
		put_text(out, "host", grant->host);
		if (grant->port)
			put_number(out, "port", grant->port);
		json_object_set_new(out, "allows", json_boolean(grant->allows));
		if (grant->bytes) {
			put_number(out, "bytes", grant->bytes);
			put_number(out, "used",
			           sandbox->requests ? grant->used_by_requests
			           : grant->spent    ? grant->bytes
			                             : MIN(grant->used, grant->bytes));
		}
		put_number(out, "until", grant->until);
		put_number(out, "seconds_left", grant_seconds_left(state, grant));
		put_text(out, "by", grant->by);
		put_text(out, "reason", grant->reason);
	}
}
