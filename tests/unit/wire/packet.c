/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "wire/packet.h"
#include "support.h"

TEST(headers_are_judged_at_their_edges) {
	static const struct {
		const char *name, *hex;
		size_t uncopied;
		int payload_length; /* -1 if refused */
	} rows[] = {
		{ "IPv4", "4500 002a 0000 4000 4006 0000" ADDRESSES4 TCP("5", "18") "6162", 0, 2 },
		{ "IPv6", "60000000 0016 0640" ADDRESSES6 TCP("5", "18") "6162", 0, 2 },
		{ "copied in part", "4500 0400 0000 4000 4006 0000" ADDRESSES4 TCP("5", "18"), 984, 984 },
		{ "IPv4 aggregate", IPV4("06") TCP("5", "18"), 100000, 100000 },
		{ "IPv6 aggregate", IPV6("06") TCP("5", "18"), 100000, 100000 },
		{ "IPv4 length too small", "4500 0029 0000 4000 4006 0000" ADDRESSES4 TCP("5", "18") "6162",
		  0, -1 },
		{ "IPv4 length too large", "4500 0029 0000 4000 4006 0000" ADDRESSES4 TCP("5", "18"), 0, -1 },
		{ "IPv4 length wrapped", "4500 0028 0000 4000 4006 0000" ADDRESSES4 TCP("5", "18"), 65536,
		  -1 },
		{ "IPv6 length too small", "60000000 0015 0640" ADDRESSES6 TCP("5", "18") "6162", 0, -1 },
		{ "first fragment", "4500 0028 0000 2000 4006 0000" ADDRESSES4 TCP("5", "18"), 0, -1 },
		{ "last fragment", "4500 0028 0000 0001 4006 0000" ADDRESSES4 TCP("5", "18"), 0, -1 },
		{ "IPv4 options", "4600 0000 0000 0000 4001 0000" ADDRESSES4 "01010101 0800", 0, -1 },
		{ "IPv4 header of 16 bytes", "4400 0000 0000 0000 4001 0000" ADDRESSES4 "0800", 0, -1 },
		{ "version 5", "5500 0000 0000 0000 4001 0000" ADDRESSES4 "0800", 0, -1 },
		{ "hop-by-hop header", IPV6("00") "0600010400000000" TCP("5", "18"), 0, -1 },
		{ "routing header", IPV6("2b") "0600000000000000" TCP("5", "18"), 0, -1 },
		{ "IPv6 fragment", IPV6("2c") "0600000000000001" TCP("5", "18"), 0, -1 },
		{ "destination options", IPV6("3c") "0600010400000000" TCP("5", "18"), 0, -1 },
		{ "TCP offset too small", IPV4("06") TCP("4", "18"), 0, -1 },
		{ "TCP offset beyond the end", IPV4("06") TCP("6", "18") "010101", 0, -1 },
		{ "UDP", IPV4("11") "9c40 0035 000a 0000 6162", 0, 2 },
		{ "UDP copied in part", IPV6("11") "9c40 0035 000a 0000", 2, 2 },
		{ "bytes hidden after UDP", IPV4("11") "9c40 0035 0009 0000 6162", 0, -1 },
		{ "UDP length too large", IPV4("11") "9c40 0035 000b 0000 6162", 0, -1 },
		{ "ICMP", IPV4("01") "0800 0000 0001 0001", 0, 8 },
	};
	EACH(row, rows, COUNT(rows)) {
		struct cursor bytes = from_hex(row->hex);
		struct packet packet;
		bool parsed = packet_parse(bytes, bytes.left + row->uncopied, &packet);
		EXPECT(row->name, (parsed ? (int)packet.payload_length : -1) == row->payload_length);
		EXPECT(row->name, !parsed || packet.payload.left + row->uncopied == packet.payload_length);
	}
}

TEST(fields_are_read) {
	struct cursor bytes = from_hex(IPV6("06") TCP("a", "02") LINUX_OPTIONS "6162");
	struct packet packet;
	assert_false(packet_parse(bytes, bytes.left - 1, &packet));
	assert_true(packet_parse(bytes, bytes.left, &packet));
	assert_string_equal(address_text(&packet.tuple.source).text, "2001:db8::10");
	assert_string_equal(address_text(&packet.tuple.destination).text, "2001:db8::1");
	assert_true(packet.tuple.source_port == 40000 && packet.tuple.destination_port == 443);
	assert_true(packet.seq == 0xfffffffe && packet.ack == 0x2000 && packet.flags == TH_SYN);
	assert_true(packet.traffic_class == 0x28 && packet.flow_label == 0xabcde && packet.hop_limit == 0x21);
	assert_true(packet.options.mss == 1460 && packet.options.window_scale == 7);
	assert_true(packet.options.timestamp == 7 && packet.options.timestamp_echo == 9);
	assert_true(packet.length == 82 && same_bytes(packet.payload, BYTES("ab")));
}

TEST(a_cut_header_fails_but_keeps_its_addresses) {
	for (size_t size = 0; size < 60; size++) {
		struct cursor whole = from_hex(IPV4("06") TCP("a", "02") LINUX_OPTIONS);
		struct packet packet;
		assert_false(packet_parse(exactly((struct cursor){ whole.at, size }), 60, &packet));
		assert_string_equal(address_text(&packet.tuple.source).text, size < 20 ? "" : "192.0.2.10");
	}
}

TEST(odd_options_are_noticed) {
	static const struct {
		const char *name, *hex;
		bool odd;
	} rows[] = {
		{ "none", IPV4("06") TCP("5", "02"), false },
		{ "Linux", IPV4("06") TCP("a", "02") LINUX_OPTIONS, false },
		{ "padded with zeros", IPV4("06") TCP("6", "02") "04020000", false },
		{ "data after the end", IPV4("06") TCP("6", "02") "04020061", true },
		{ "Fast Open", IPV4("06") TCP("6", "02") "22020101", true },
		{ "Multipath TCP", IPV4("06") TCP("6", "02") "1e040101", true },
		{ "ECN", IPV4("06") "9c40 01bb 00000001 00000000 50c2 ffff 0000 0000", false },
		{ "Accurate ECN", IPV4("06") "9c40 01bb 00000001 00000000 51c2 ffff 0000 0000", true },
		{ "two MSS", IPV4("06") TCP("7", "02") "020405b4 020405b4", true },
		{ "long MSS", IPV4("06") TCP("7", "02") "020805b4 61626364", true },
		{ "length of zero", IPV4("06") TCP("6", "02") "02000000", true },
		{ "runs over", IPV4("06") TCP("6", "02") "0101080a", true },
		{ "SACK on an ACK", IPV4("06") TCP("8", "10") "0101050a 00000001 00000002", false },
	};
	EACH(row, rows, COUNT(rows)) {
		struct cursor bytes = from_hex(row->hex);
		struct packet packet;
		EXPECT(row->name, packet_parse(bytes, bytes.left, &packet) && packet.odd_options == row->odd);
	}
}

TEST(an_icmp_error_names_the_connection_that_it_quotes) {
#define QUOTING4(quote) IPV4("01") "0304 0000 0000 0500" quote
	static const struct {
		const char *name, *hex;
		int source_port; /* 0 if there is no connection */
	} rows[] = {
		{ "a segment", IPV4("06") TCP("5", "18"), 40000 },
		{ "IPv4", QUOTING4("4500 05dc 0000 4000 4006 0000" ADDRESSES4 "01bb 1234"), 0x1234 },
		{ "IPv6", IPV6("3a") "0200 0000 0000 0500 60000000 05b4 0640" ADDRESSES6 "01bb 1234",
		  0x1234 },
		{ "no ports", QUOTING4(IPV4("06") "01bb"), 0 },
		{ "about UDP", QUOTING4(IPV4("11") "01bb 1234"), 0 },
		{ "about the other family", QUOTING4(IPV6("06") "01bb 1234"), 0 },
		{ "options in the quote",
		  QUOTING4("4600 05dc 0000 4000 4006 0000" ADDRESSES4 "01010101 01bb 1234"), 0 },
		{ "a datagram", IPV4("11") "9c40 0035 000a 0000 6162", 0 },
	};
	EACH(row, rows, COUNT(rows)) {
		struct cursor bytes = from_hex(row->hex);
		struct packet packet;
		struct tuple tuple;
		EXPECT(row->name, packet_parse(bytes, bytes.left, &packet));
		EXPECT(row->name,
		       (packet_connection(&packet, &tuple) ? tuple.source_port : 0) == row->source_port);
	}
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(headers_are_judged_at_their_edges),
		cmocka_unit_test(fields_are_read),
		cmocka_unit_test(a_cut_header_fails_but_keeps_its_addresses),
		cmocka_unit_test(odd_options_are_noticed),
		cmocka_unit_test(an_icmp_error_names_the_connection_that_it_quotes),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
