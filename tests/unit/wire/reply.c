/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "wire/reply.h"
#include "support.h"

static struct packet cause_from(const char *hex) {
	struct cursor bytes = from_hex(hex);
	struct packet packet;
	assert_true(packet_parse(bytes, bytes.left, &packet));
	return packet;
}

/* Bytes with a right checksum, read as one number, are a multiple of 65535. */
static uint32_t remainder_of(const uint8_t *bytes, size_t size) {
	uint32_t remainder = 0;
	for (size_t i = 0; i < size + size % 2; i++)
		remainder = (remainder * 256 + (i < size ? bytes[i] : 0)) % 65535;
	return remainder;
}

/* Checks the lengths and checksums as a receiver would. */
static struct packet received(const struct reply *reply) {
	const uint8_t *bytes = reply->bytes;
	struct packet packet;
	assert_true(packet_parse((struct cursor){ bytes, reply->length }, reply->length, &packet));
	assert_true(address_equal(&reply->to, &packet.tuple.destination));
	bool four = reply->to.family == AF_INET;
	size_t header = four ? 20 : 40, size = reply->length - header, addresses = four ? 8 : 32;
	size_t sum = remainder_of(bytes + header, size);
	if (packet.tuple.protocol != IPPROTO_ICMP)
		sum += remainder_of(bytes + header - addresses, addresses) + packet.tuple.protocol + size;
	assert_int_equal(sum % 65535, 0);
	assert_true(!four || remainder_of(bytes, header) == 0);
	assert_int_equal(bytes[four ? 2 : 4] << 8 | bytes[four ? 3 : 5], four ? reply->length : size);
	return packet;
}

static bool answers(const struct packet *answer, const struct packet *cause) {
	struct tuple back = tuple_reversed(&cause->tuple);
	return memcmp(&answer->tuple, &back, sizeof back) == 0;
}

TEST(a_reset_lands_where_the_sender_expects) {
	static const struct {
		const char *name, *hex;
		uint32_t seq, ack;
		uint8_t flags;
	} rows[] = {
		{ "SYN", IPV4("06") TCP("5", "02"), 0, 0xffffffff, TH_RST | TH_ACK },
		{ "SYN with data, wrapping", IPV6("06") TCP("5", "02") "616263", 0, 2, TH_RST | TH_ACK },
		{ "bare FIN", IPV4("06") TCP("5", "01"), 0, 0xffffffff, TH_RST | TH_ACK },
		{ "data", IPV6("06") TCP("5", "18") "61", 0x2000, 0, TH_RST },
	};
	EACH(row, rows, COUNT(rows)) {
		struct packet cause = cause_from(row->hex);
		struct reply reply;
		reply_reset(&reply, &cause);
		struct packet reset = received(&reply);
		EXPECT(row->name, answers(&reset, &cause) && reset.payload_length == 0);
		EXPECT(row->name,
		       reset.seq == row->seq && reset.ack == row->ack && reset.flags == row->flags);
	}
}

TEST(some_packets_get_no_answer) {
	static const struct {
		const char *name, *hex;
		void (*reply)(struct reply *, const struct packet *);
	} rows[] = {
		{ "reset", IPV4("06") TCP("5", "14"), reply_reset },
		{ "not TCP", IPV4("11") "9c40 0035 0008 0000", reply_reset },
		{ "ICMP error", IPV4("01") "0303 0000 0000 0000", reply_unreachable },
		{ "ICMPv6 error", IPV6("3a") "0104 0000 0000 0000", reply_unreachable },
		{ "empty ICMP", IPV4("01"), reply_unreachable },
		{ "multicast", "4500 0000 0000 0000 0111 0000 c000020a e9fc0001 9c40 0035 0008 0000",
		  reply_unreachable },
		{ "no source", "4500 0000 0000 0000 0111 0000 00000000 c6336401 9c40 0035 0008 0000",
		  reply_unreachable },
	};
	EACH(row, rows, COUNT(rows)) {
		struct packet cause = cause_from(row->hex);
		struct reply reply = { .length = 1 };
		row->reply(&reply, &cause);
		EXPECT(row->name, reply.length == 0);
	}
}

TEST(an_icmp_error_quotes_only_what_finds_the_socket) {
	static const struct {
		const char *name, *hex;
		uint8_t type, code, quoted;
	} rows[] = {
		{ "UDP", IPV4("11") "9c40 01bb 000a 0000 6162", 3, 3, 28 },
		{ "UDP, IPv6", IPV6("11") "9c40 01bb 000a 0000 6162", 1, 4, 48 },
		{ "TCP", IPV4("06") TCP("5", "02"), 3, 13, 28 },
		{ "ping", IPV4("01") "0800 0000 0001 0001 6162", 3, 13, 28 },
		{ "ping, IPv6", IPV6("3a") "8000 0000 0001 0001 6162", 1, 1, 48 },
		{ "three bytes of GRE", IPV4("2f") "000008", 3, 13, 23 },
	};
	EACH(row, rows, COUNT(rows)) {
		struct packet cause = cause_from(row->hex);
		struct reply reply;
		reply_unreachable(&reply, &cause);
		struct cursor message = received(&reply).payload;
		EXPECT(row->name, address_equal(&reply.to, &cause.tuple.source));
		EXPECT(row->name, message.at[0] == row->type && message.at[1] == row->code);
		EXPECT(row->name,
		       cursor_skip(&message, 8) &&
		               same_bytes(message, (struct cursor){ cause.bytes.at, row->quoted }));
	}
}

TEST(a_plain_syn_keeps_what_the_handshake_needs) {
	static const char *const syns[] = { IPV4("06") TCP("b", "c2") "22046162" LINUX_OPTIONS "6364",
		                            IPV6("06") TCP("b", "c2") LINUX_OPTIONS "02040001 6364" };
	for (size_t i = 0; i < COUNT(syns); i++) {
		struct packet syn = cause_from(syns[i]);
		struct reply reply;
		rewrite_syn(&reply, &syn);
		struct packet plain = received(&reply);
		assert_memory_equal(&plain.tuple, &syn.tuple, sizeof syn.tuple);
		assert_true(syn.odd_options && !plain.odd_options && plain.payload_length == 0);
		assert_true(plain.seq == syn.seq && plain.flags == 0xc2 && plain.window == 0x1234);
		assert_true(plain.hop_limit == 0x21 && plain.traffic_class == 0x28);
		assert_int_equal(plain.flow_label, i ? 0xabcde : 0);
		assert_true(plain.options.mss == 1460 && plain.options.window_scale == 7);
		assert_true(plain.options.sack_permitted && plain.options.timestamp == 7);
		assert_true(plain.ack == 0 && plain.options.timestamp_echo == 0);
	}
}

TEST(replies_of_every_size_have_right_checksums) {
	static const char *const queries[] = { IPV4("11") "9c40 0035 0008 0000",
		                               IPV6("11") "9c40 0035 0008 0000" };
	uint8_t payload[REPLY_SIZE];
	uint64_t seed = 1;
	struct reply reply;
	for (size_t i = 0; i < COUNT(queries); i++) {
		struct packet query = cause_from(queries[i]);
		size_t size = 0;
		for (; query.length + size <= REPLY_SIZE; size++) {
			payload[size] = (uint8_t)random_below(&seed, 256);
			reply_udp(&reply, &query, (struct cursor){ payload, size });
			struct packet answer = received(&reply);
			assert_true(answers(&answer, &query) &&
			            same_bytes(answer.payload, (struct cursor){ payload, size }));
		}
		reply_udp(&reply, &query, (struct cursor){ payload, size });
		assert_int_equal(reply.length, 0);
	}
}

TEST(a_udp_checksum_is_never_zero) {
	struct packet query = cause_from(IPV6("11") "9c40 0035 0008 0000");
	struct reply reply;
	for (uint32_t word = 0; word <= UINT16_MAX; word++) {
		reply_udp(&reply, &query, (struct cursor){ (const uint8_t *)&word, sizeof word });
		assert_true(reply.bytes[46] || reply.bytes[47]);
	}
}

TEST(a_tls_refusal_is_an_alert_in_sequence) {
	struct packet cause = cause_from(IPV6("06") TCP("8", "18") "0101080a0000000700000009 16");
	struct reply reply;
	reply_tls_refusal(&reply, &cause, 77);
	struct packet last = received(&reply);
	assert_true(answers(&last, &cause) && last.seq == 0x2000 && last.ack == 77);
	assert_int_equal(last.flags, TH_FIN | TH_PUSH | TH_ACK);
	assert_true(last.options.timestamp == 9 && last.options.timestamp_echo == 7);
	assert_true(same_bytes(last.payload, BYTES("\x15\x03\x03\x00\x02\x02\x31")));

	cause = cause_from(IPV4("06") TCP("5", "02") "16");
	reply_tls_refusal(&reply, &cause, 77);
	assert_int_equal(received(&reply).flags, TH_RST | TH_ACK);
}

TEST(an_http_refusal_explains_itself) {
	static const struct {
		const char *host, *member;
	} rows[] = {
		{ "", "" },
		{ "2001:db8::1", ",\"host\":\"2001:db8::1\"" },
		{ "a\"\\\r\n", ",\"host\":\"a????\"" },
		{ NAME_253, ",\"host\":\"" NAME_253 "\"" },
	};
	struct packet cause = cause_from(IPV6("06") TCP("5", "18") "47");
	EACH(row, rows, COUNT(rows)) {
		for (enum reason reason = REASON_NONE; reason < REASON_COUNT; reason++) {
			AUTO_FREE char *body = must_format(
				"{\"error\":\"egress_denied\",\"reason_code\":\"%s\",\"detail\":\"%s\"%s,"
				"\"see\":\"http://egwd.internal/\"}\n",
				reason_code(reason), reason_text(reason), row->member);
			AUTO_FREE char *want =
				must_format("HTTP/1.1 403 Forbidden\r\nContent-Type: application/json\r\n"
			                    "Content-Length: %zu\r\nConnection: close\r\n\r\n%s",
			                    strlen(body), body);
			struct reply reply;
			reply_http_refusal(&reply, &cause, 1, reason, row->host);
			struct packet last = received(&reply);
			EXPECT(row->host, cursor_is_text(last.payload, want) && !last.options.has_timestamp);
		}
	}
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_reset_lands_where_the_sender_expects),
		cmocka_unit_test(some_packets_get_no_answer),
		cmocka_unit_test(an_icmp_error_quotes_only_what_finds_the_socket),
		cmocka_unit_test(a_plain_syn_keeps_what_the_handshake_needs),
		cmocka_unit_test(replies_of_every_size_have_right_checksums),
		cmocka_unit_test(a_udp_checksum_is_never_zero),
		cmocka_unit_test(a_tls_refusal_is_an_alert_in_sequence),
		cmocka_unit_test(an_http_refusal_explains_itself),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
