/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/published.h"

#include "judge/events.h"

void published_refuse(struct enforcer *enforcer, const struct arrival *arrival) {
	const struct tuple *tuple = &arrival->packet.tuple;
	struct element wanted = { .set = SET_PUBLISHED,
		                  .protocol = (uint8_t)tuple->protocol,
		                  .port = tuple->destination_port };
	const struct element *found = elements_find(&enforcer->rules.layout, &wanted);
	wanted.set = SET_PUBLISHED_AT;
	wanted.address = tuple->destination;
	wanted.bits = range_single(&tuple->destination).bits;
	found = found ?: elements_find(&enforcer->rules.layout, &wanted);
	announce(enforcer->state,
	         &(struct event){ .kind = EVENT_FLOW,
	                          .sandbox = found ? sandbox_named(enforcer->state, found->owner) : NULL,
	                          .interface = arrival->interface,
	                          .tuple = tuple,
	                          .refusal = REASON_INBOUND_NOT_ALLOWED });
	if (!arrival->well_formed || tuple->protocol != IPPROTO_TCP)
		return;
	struct reply reply;
	reply.length = 0;
	reply_reset(&reply, &arrival->packet);
	if (reply.length)
		inject(&enforcer->injector, &reply.to, reply.bytes, reply.length);
}
