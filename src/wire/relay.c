/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "wire/relay.h"

static size_t unacknowledged(const struct relay_end *end) {
	return end->out.size + (end->state == RELAY_CLOSING);
}

static void take_ack(struct relay_end *end, uint32_t ack) {
	uint32_t taken = ack - end->first;
	if (taken > unacknowledged(end))
		return;
	if (taken > end->out.size)
		end->state = RELAY_CLOSED;
	buffer_drop(&end->out, MIN(taken, end->out.size));
	end->first = ack;
	end->sent = (uint32_t)less_or_zero(end->sent, taken);
}

struct cursor relay_receive(struct relay_end *end, const struct packet *segment, size_t room,
                            bool *repeated) {
	bool fin = segment->flags & TH_FIN;
	uint32_t seen = end->received - segment->seq;
	struct cursor rest = segment->payload, fresh = { 0 };
	if (segment->flags & TH_ACK)
		take_ack(end, segment->ack);
	bool is_old = seen <= INT32_MAX && seen >= segment->payload_length + fin;
	*repeated = is_old && seen;
	end->ack_due |= *repeated;
	if (is_old || end->finished || !cursor_skip(&rest, seen))
		return fresh;
	fresh = cursor_take_up_to(&rest, room);
	end->finished = fin && seen + fresh.left == segment->payload_length;
	end->received += (uint32_t)fresh.left + end->finished;
	return fresh;
}

void relay_acknowledge(struct relay_end *end) {
	end->ack_due |= end->acknowledged != end->received;
	end->acknowledged = end->received;
}

void relay_close(struct relay_end *end) {
	if (end->state == RELAY_OPEN)
		end->state = RELAY_CLOSING;
}

bool relay_is_drained(const struct relay_end *end) {
	return !unacknowledged(end);
}

bool relay_has_news(const struct relay_end *end) {
	return end->ack_due || end->sent < unacknowledged(end);
}

void relay_next(const struct relay_end *end, struct packet *segment) {
	struct cursor unsent = buffer_bytes(&end->out);
	cursor_take_up_to(&unsent, end->sent);
	segment->payload = cursor_take_up_to(&unsent, RELAY_SEGMENT_SIZE);
	segment->payload_length = (uint32_t)segment->payload.left;
	segment->seq = end->first + end->sent;
	segment->ack = end->acknowledged;
	segment->flags = segment->payload_length ? TH_ACK | TH_PUSH : TH_ACK;
	if (end->state == RELAY_CLOSING && end->sent + segment->payload_length == end->out.size)
		segment->flags |= TH_FIN;
}

void relay_sent(struct relay_end *end, const struct packet *segment) {
	end->sent += segment->payload_length + !!(segment->flags & TH_FIN);
	end->ack_due = false;
}

void relay_keepalive(struct relay_end *end, struct packet *segment) {
	static const uint8_t ignored;
	segment->seq = end->first - 1;
	segment->payload = (struct cursor){ &ignored, 1 };
	segment->payload_length = 1;
	end->ack_due = false;
}
