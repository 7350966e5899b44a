/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Input: how many bytes were not copied (one byte), then a packet. */
#include "fuzz.h"
#include "wire/reply.h"

static struct packet read_back(const struct reply *reply) {
	struct packet packet = { 0 };
	if (reply->length) {
		REQUIRE(packet_parse((struct cursor){ reply->bytes, reply->length }, reply->length, &packet));
		REQUIRE(address_equal(&packet.tuple.destination, &reply->to));
	}
	return packet;
}

static void require_answer(const struct reply *reply, const struct packet *cause) {
	struct packet answer = read_back(reply);
	REQUIRE(!reply->length || address_equal(&answer.tuple.destination, &cause->tuple.source));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
	struct cursor input = { data, size };
	struct packet packet;
	struct reply reply;
	uint8_t uncopied;
	if (!cursor_u8(&input, &uncopied))
		return 0;
	if (packet_parse(input, input.left + uncopied, &packet)) {
		REQUIRE(packet.payload.at + packet.payload.left == data + size);
		REQUIRE(packet.payload_length == packet.payload.left + uncopied);
		struct tuple connection;
		if (packet_connection(&packet, &connection))
			REQUIRE(connection.protocol == IPPROTO_TCP &&
			        connection.source.family == packet.tuple.source.family);
		if (packet.flags & TH_SYN) {
			rewrite_syn(&reply, &packet);
			struct packet plain = read_back(&reply);
			REQUIRE(plain.seq == packet.seq && !plain.odd_options && !plain.payload_length);
		}
	}
	reply_reset(&reply, &packet);
	require_answer(&reply, &packet);
	reply_unreachable(&reply, &packet);
	require_answer(&reply, &packet);
	reply_udp(&reply, &packet, packet.payload);
	require_answer(&reply, &packet);
	reply_tls_refusal(&reply, &packet, packet.seq);
	require_answer(&reply, &packet);
	AUTO_FREE char *host = must(strndup((const char *)input.at, input.left));
	reply_http_refusal(&reply, &packet, packet.seq, uncopied % REASON_COUNT, host);
	require_answer(&reply, &packet);
	return 0;
}
