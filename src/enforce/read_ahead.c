/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/read_ahead.h"

#include "base/writer.h"
#include "judge/facts.h"
#include "judge/judge.h"

#define PACKETS_AT_ONCE ((size_t)2 * PAYLOADS_AT_ONCE)

/* The flow whose first payload it holds, or NULL. */
static const struct flow *flow_begun_by(const struct state *state, const struct queued *queued,
                                        struct packet *packet) {
	if (queued->returning || queued->dropped ||
	    !packet_parse((struct cursor){ queued->bytes, queued->copied }, queued->length, packet) ||
	    !packet->payload.left)
		return NULL;
	const struct flow *flow = flow_find(state, &packet->tuple);
	return flow && judge_will_parse(flow, packet) ? flow : NULL;
}

void read_ahead(struct state *state, const void *owner, struct kept_packet *first) {
	if (first->looked_at || !STAILQ_NEXT(first, link))
		return;
	struct kept_packet *chosen[PAYLOADS_AT_ONCE], *kept = first;
	struct sandbox *sender = NULL;
	uint8_t bytes[PARSE_SIZE];
	struct writer message = { .start = bytes, .size = sizeof bytes };
	size_t count = 0;
	for (size_t seen = 0; kept && count < COUNT(chosen) && seen < PACKETS_AT_ONCE;
	     seen++, kept = STAILQ_NEXT(kept, link)) {
		struct packet packet;
		const struct flow *flow = flow_begun_by(state, &kept->queued, &packet);
		kept->looked_at = true;
		if (!flow || flow->sandbox != owner || message.used + 2 + packet.payload.left > message.size)
			continue;
		sender = flow->sandbox;
		writer_u16(&message, (uint16_t)packet.payload.left);
		writer_bytes(&message, packet.payload);
		chosen[count++] = kept;
	}
	union facts facts;
	if (count < 2 || !facts_read(state, sender, PARSE_FIRST_PAYLOADS, writer_written(&message), &facts))
		return;
	for (size_t i = 0; i < count; i++) {
		chosen[i]->facts = must(malloc(sizeof *chosen[i]->facts));
		*chosen[i]->facts = facts.first_payloads[i];
	}
}
