/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "parse/first_payload.h"
#include "../wire/support.h"

#define GET "GET / HTTP/1.1\r\n"
/* The server_name extension for "a.io". */
#define SNI "0000 0009 0007 00 0004 612e696f "

static bool wants_more(enum first_payload_result result) {
	return result == FIRST_PAYLOAD_UNSURE || result == FIRST_PAYLOAD_PARTIAL;
}

/* Every prefix asks for more or gives the name, and keeps it from then on. Returns how many bytes it took. */
static size_t expect_name(const char *row, struct cursor bytes, const char *host) {
	size_t needed = 0;
	for (size_t size = 0; size <= bytes.left; size++) {
		struct first_payload first_payload;
		enum first_payload_result result =
			first_payload_read(exactly((struct cursor){ bytes.at, size }), &first_payload);
		if (!needed && size < bytes.left && wants_more(result))
			continue;
		EXPECT(row, result == FIRST_PAYLOAD_NAMED && strcmp(first_payload.host, host) == 0);
		needed = needed ? needed : size;
	}
	return needed;
}

TEST(requests_give_their_host) {
	static const struct {
		const char *request, *host;
	} rows[] = {
		{ GET "Host: a.io\r\n", "a.io" },
		{ GET "Accept: a,\r\n b\r\nX-Host: b.io\r\nhOST:\tA_b-1.IO.:65535 \r\nHostile: x\r\n\r\n",
		  "a_b-1.io" },
		{ "\r\n\r\nPOST /\xc3\xa9 HTTP/1.0\nHost:a.io:\n\nHost: b.io\n", "a.io" },
		{ "PURGE /x HTTP/1.1\r\nHost: 192.0.2.1:80\r\n", "192.0.2.1" },
		{ "OPTIONS * HTTP/1.1\r\nHost: [2001:DB8:0::1]:80\r\n", "2001:db8::1" },
		{ "GET HTTP://A.io:80?@b.io HTTP/1.1\r\nHost: a.io\r\n", "a.io" },
		{ "GET http://a.io/ HTTP/1.0\r\n\r\n", "a.io" },
		{ "CONNECT a.io:443 HTTP/1.1\r\nHost: a.io\r\n", "a.io" },
		{ "CONNECT a.io:443 HTTP/1.0\r\n\r\n", "a.io" },
		{ GET "Host: " NAME_253 ".\r\n", NAME_253 },
	};
	EACH(row, rows, COUNT(rows))
		expect_name(row->request, text_bytes(row->request), row->host);
}

TEST(ambiguous_requests_are_malformed) {
	static const struct cursor rows[] = {
		LITERAL(GET "Host: a.io\r\nHost: a.io\r\n"),
		LITERAL(GET "Host: a.io\r\nX: y\r\nhost:"),
		LITERAL(GET "Host: a.io\r\n .b.io\r\n"),
		LITERAL(GET " X: y\r\n"),
		LITERAL(GET "X: y\r\n Host: b.io\r\n"),
		LITERAL(GET "Host : a.io\r\n"),
		LITERAL(GET "Host\x0b: a.io\r\n"),
		LITERAL(GET "No-Colon\r\n"),
		LITERAL(GET "X: y\rHost: b.io\r\n"),
		LITERAL(GET "Host: a.io\0.b.io\r\n"),
		LITERAL(GET "Host: user@a.io\r\n"),
		LITERAL(GET "Host: a.io b.io\r\n"),
		LITERAL(GET "Host: a.io,b.io\r\n"),
		LITERAL(GET "Host:\r\n"),
		LITERAL(GET "Host: .\r\n"),
		LITERAL(GET "Host: a..io\r\n"),
		LITERAL(GET "Host: a.io..\r\n"),
		LITERAL(GET "Host: a.io:65536\r\n"),
		LITERAL(GET "Host: a.io:80@b.io\r\n"),
		LITERAL(GET "Host: 2001:db8::1\r\n"),
		LITERAL(GET "Host: [192.0.2.1]\r\n"),
		LITERAL(GET "Host: [2001:db8::1\r\n"),
		LITERAL(GET "Host: " LABEL_63 "x.io\r\n"),
		LITERAL(GET "Host: " NAME_253 "x\r\n"),
		LITERAL("GET http://b.io/ HTTP/1.1\r\nHost: a.io\r\n"),
		LITERAL("GET http://a.io@b.io/ HTTP/1.1\r\n"),
		LITERAL("GET http:b.io HTTP/1.1\r\n"),
		LITERAL("CONNECT b.io:443 HTTP/1.1\r\nHost: a.io\r\n"),
		LITERAL("GET  / HTTP/1.1\r\n"),
		LITERAL("GET\t/\tHTTP/1.1\r\n"),
		LITERAL("GET /a b HTTP/1.1\r\n"),
		LITERAL("GET / HTTP/1.1 \r\n"),
		LITERAL("GET / http/1.1\r\n"),
		LITERAL("GET / HTTP/1.10\r\n"),
		LITERAL("GET /\0"),
	};
	EACH(row, rows, COUNT(rows)) {
		struct first_payload first_payload;
		EXPECT((const char *)row->at,
		       first_payload_read(exactly(*row), &first_payload) == FIRST_PAYLOAD_MALFORMED);
		EXPECT((const char *)row->at,
		       first_payload.kind == FIRST_PAYLOAD_HTTP && !first_payload.host[0]);
	}
}

TEST(http2_gives_the_authority_of_its_first_request) {
#define START "505249202a20485454502f322e300d0a0d0a534d0d0a0d0a 000000 04 00 00000000 "
#define A_IO "4104 612e696f "
	static const struct {
		const char *name, *hex, *host;
		enum first_payload_result want;
	} rows[] = {
		{ "plain", START "000009 01 05 00000001 828684" A_IO, "a.io", FIRST_PAYLOAD_NAMED },
		{ "Huffman", START "00000e 01 05 00000001 418c f1e3c2e5f23a6ba0ab90f4ff", "www.example.com",
		  FIRST_PAYLOAD_NAMED },
		{ "padded, with a priority", START "00000e 01 2d 00000001 02 0000000010" A_IO "0000", "a.io",
		  FIRST_PAYLOAD_NAMED },
		{ "continued", START "000003 01 01 00000001 410461 000003 09 04 00000001 2e696f", "a.io",
		  FIRST_PAYLOAD_NAMED },
		{ "Host agrees", START "00000c 01 05 00000001" A_IO "6604 412e696f", "a.io",
		  FIRST_PAYLOAD_NAMED },
		{ "Host differs", START "00000c 01 05 00000001" A_IO "6604 622e696f", NULL,
		  FIRST_PAYLOAD_MALFORMED },
		{ "no name", START "000003 01 05 00000001 828684", NULL, FIRST_PAYLOAD_NAMELESS },
		{ "to be continued", START "000006 01 01 00000001" A_IO, NULL, FIRST_PAYLOAD_PARTIAL },
		{ "interrupted", START "000006 01 01 00000001" A_IO "000000 04 00 00000000", NULL,
		  FIRST_PAYLOAD_MALFORMED },
		{ "field cut short", START "000008 01 05 00000001" A_IO "6604", NULL,
		  FIRST_PAYLOAD_MALFORMED },
		{ "too much padding", START "000007 01 0d 00000001 07" A_IO, NULL, FIRST_PAYLOAD_MALFORMED },
		{ "unknown index", START "000001 01 05 00000001 be", NULL, FIRST_PAYLOAD_MALFORMED },
	};
	EACH(row, rows, COUNT(rows)) {
		struct first_payload first_payload;
		uint8_t room[128];
		struct writer writer = WRITER(room);
		writer_hex(&writer, row->hex);
		struct cursor bytes = writer_written(&writer);
		EXPECT(row->name, first_payload_read(exactly(bytes), &first_payload) == row->want);
		if (row->host)
			expect_name(row->name, bytes, row->host);
	}
}

TEST(first_bytes_tell_the_kind) {
	static const struct {
		const char *name;
		struct cursor bytes;
		enum first_payload_result want;
		enum first_payload_kind kind;
	} rows[] = {
		{ "nothing", LITERAL(""), FIRST_PAYLOAD_UNSURE, FIRST_PAYLOAD_OTHER },
		{ "a method", LITERAL("GET "), FIRST_PAYLOAD_UNSURE, FIRST_PAYLOAD_HTTP },
		{ "a method and a path", LITERAL("PROPFIND /"), FIRST_PAYLOAD_PARTIAL, FIRST_PAYLOAD_HTTP },
		{ "a method and a scheme", LITERAL("GET http://"), FIRST_PAYLOAD_PARTIAL,
		  FIRST_PAYLOAD_HTTP },
		{ "an unknown method", LITERAL("PURGE / HTTP"), FIRST_PAYLOAD_UNSURE, FIRST_PAYLOAD_HTTP },
		{ "Host may go on", LITERAL(GET "Host: a.io\r"), FIRST_PAYLOAD_PARTIAL, FIRST_PAYLOAD_HTTP },
		{ "no Host", LITERAL("GET / HTTP/1.0\r\n\r\n"), FIRST_PAYLOAD_NAMELESS, FIRST_PAYLOAD_HTTP },
		{ "h2c", LITERAL("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), FIRST_PAYLOAD_PARTIAL,
		  FIRST_PAYLOAD_HTTP2 },
		{ "SSH", LITERAL("SSH-2.0-OpenSSH_9.2p1 Debian-2\r\n"), FIRST_PAYLOAD_NAMELESS,
		  FIRST_PAYLOAD_OTHER },
		{ "Redis", LITERAL("*1\r\n$4\r\nPING\r\n"), FIRST_PAYLOAD_NAMELESS, FIRST_PAYLOAD_OTHER },
		{ "Redis inline", LITERAL("GET key\r\n"), FIRST_PAYLOAD_NAMELESS, FIRST_PAYLOAD_OTHER },
		{ "Redis key like a path", LITERAL("GET /key\r\n"), FIRST_PAYLOAD_NAMELESS,
		  FIRST_PAYLOAD_OTHER },
		{ "a third word", LITERAL("SET key v"), FIRST_PAYLOAD_NAMELESS, FIRST_PAYLOAD_OTHER },
		{ "Postgres", LITERAL("\0\0\0\x08\x04\xd2\x16\x2f"), FIRST_PAYLOAD_NAMELESS,
		  FIRST_PAYLOAD_OTHER },
		{ "MySQL", LITERAL("U\0\0\x01\x8d\xa6"), FIRST_PAYLOAD_NAMELESS, FIRST_PAYLOAD_OTHER },
		{ "MySQL, 790 bytes", LITERAL("\x16\x03\0\x01\x8d\xa6"), FIRST_PAYLOAD_NAMELESS,
		  FIRST_PAYLOAD_OTHER },
		{ "JSON", LITERAL("{"), FIRST_PAYLOAD_NAMELESS, FIRST_PAYLOAD_OTHER },
		{ "0x16, not TLS", LITERAL("\x16\x02"), FIRST_PAYLOAD_NAMELESS, FIRST_PAYLOAD_OTHER },
		{ "a record header", LITERAL("\x16\x03\x01\x02\0"), FIRST_PAYLOAD_UNSURE, FIRST_PAYLOAD_TLS },
		{ "a hello begins", LITERAL("\x16\x03\x01\x02\0\x01"), FIRST_PAYLOAD_PARTIAL,
		  FIRST_PAYLOAD_TLS },
		{ "record too large", LITERAL("\x16\x03\x01\x40\x01\x01"), FIRST_PAYLOAD_MALFORMED,
		  FIRST_PAYLOAD_TLS },
		{ "empty record first", LITERAL("\x16\x03\x01\0\0\x16"), FIRST_PAYLOAD_MALFORMED,
		  FIRST_PAYLOAD_TLS },
		{ "empty record later", LITERAL("\x16\x03\x01\0\x01\x01\x16\x03\x01\0\0"),
		  FIRST_PAYLOAD_MALFORMED, FIRST_PAYLOAD_TLS },
		{ "alert inside the hello", LITERAL("\x16\x03\x01\0\x01\x01\x15"), FIRST_PAYLOAD_MALFORMED,
		  FIRST_PAYLOAD_TLS },
		{ "record outlasts the hello", LITERAL("\x16\x03\x01\0\x45\x01\0\0\x40"),
		  FIRST_PAYLOAD_MALFORMED, FIRST_PAYLOAD_TLS },
	};
	EACH(row, rows, COUNT(rows)) {
		struct first_payload first_payload;
		EXPECT(row->name, first_payload_read(exactly(row->bytes), &first_payload) == row->want);
		EXPECT(row->name, first_payload.kind == row->kind);
	}
}

enum { BEFORE_EXTENSIONS = 47 };

/* The handshake message, valid until the next call. */
static struct cursor hello_with(struct cursor extensions) {
	static uint8_t room[4096];
	static const uint8_t random[32];
	struct writer writer = WRITER(room);
	writer_u32(&writer, 1U << 24 | (uint32_t)(BEFORE_EXTENSIONS - 4 + extensions.left));
	writer_hex(&writer, "0303");
	writer_bytes(&writer, (struct cursor){ random, sizeof random });
	writer_hex(&writer, "00 0002 1301 01 00");
	writer_u16(&writer, (uint16_t)extensions.left);
	writer_bytes(&writer, extensions);
	return writer_written(&writer);
}

static void writer_record(struct writer *writer, struct cursor content) {
	writer_hex(writer, "160301");
	writer_u16(writer, (uint16_t)content.left);
	writer_bytes(writer, content);
}

TEST(extensions_are_judged) {
	static const struct {
		const char *name, *hex, *host;
		enum first_payload_result want;
		bool encrypted;
	} rows[] = {
		{ "a name", SNI, "a.io", FIRST_PAYLOAD_NAMED, false },
		{ "ECH before", "fe0d 0001 00" SNI, "a.io", FIRST_PAYLOAD_NAMED, true },
		{ "ECH after", SNI "fe0d 0001 00", "a.io", FIRST_PAYLOAD_NAMED, true },
		{ "capitals and a dot", "0000 000a 0008 00 0005 412e494f2e", "a.io", FIRST_PAYLOAD_NAMED,
		  false },
		{ "an address", "0000 0009 0007 00 0004 303a3a31", "::1", FIRST_PAYLOAD_NAMED, false },
		{ "none", "", "", FIRST_PAYLOAD_NAMELESS, false },
		{ "a name inside another extension", "0015 000d" SNI, "", FIRST_PAYLOAD_NAMELESS, false },
		{ "two extensions", SNI "0017 0000" SNI, "", FIRST_PAYLOAD_MALFORMED, false },
		{ "two names", "0000 000a 0008 00 0001 61 00 0001 62", "", FIRST_PAYLOAD_MALFORMED, false },
		{ "bytes after the list", "0000 0007 0004 00 0001 61 62", "", FIRST_PAYLOAD_MALFORMED,
		  false },
		{ "another name type", "0000 0006 0004 01 0001 61", "", FIRST_PAYLOAD_MALFORMED, false },
		{ "empty name", "0000 0005 0003 00 0000", "", FIRST_PAYLOAD_MALFORMED, false },
		{ "NUL", "0000 0009 0007 00 0004 3a3a0061", "", FIRST_PAYLOAD_MALFORMED, false },
		{ "a port", "0000 0009 0007 00 0004 613a3830", "", FIRST_PAYLOAD_MALFORMED, false },
		{ "name outlasts its list", "0000 0006 0004 00 0002 61 0017 0000", "",
		  FIRST_PAYLOAD_MALFORMED, false },
		{ "extension outlasts the hello", SNI "0017 0001", "", FIRST_PAYLOAD_MALFORMED, false },
	};
	EACH(row, rows, COUNT(rows)) {
		uint8_t room[256];
		struct writer writer = WRITER(room);
		struct first_payload first_payload;
		writer_record(&writer, hello_with(from_hex(row->hex)));
		EXPECT(row->name,
		       first_payload_read(exactly(writer_written(&writer)), &first_payload) == row->want);
		EXPECT(row->name,
		       first_payload.kind == FIRST_PAYLOAD_TLS && strcmp(first_payload.host, row->host) == 0);
		EXPECT(row->name, first_payload.encrypted_hello == row->encrypted);
	}
}

TEST(a_hello_cut_anywhere_is_named_at_the_last_byte_of_the_name) {
	const struct cursor hello = hello_with(from_hex("0017 0000" SNI "0015 0004 00000000"));
	const size_t name_end = BEFORE_EXTENSIONS + 4 + 13;
	for (size_t cut = 1; cut < hello.left; cut++) {
		uint8_t room[256];
		struct writer writer = WRITER(room);
		struct cursor rest = hello;
		writer_record(&writer, cursor_take_up_to(&rest, cut));
		writer_record(&writer, rest);
		writer_hex(&writer, "140303 0001 01 170303 0001 00");
		assert_int_equal(expect_name("two records", writer_written(&writer), "a.io"),
		                 name_end + (cut < name_end ? 10 : 5));
	}
}

static void writer_decoys(struct writer *writer, uint64_t *seed) {
	for (uint32_t count = random_below(seed, 4); count; count--) {
		uint32_t copies = random_below(seed, 20);
		writer_u16(writer, (uint16_t)(1 + random_below(seed, UINT16_MAX)));
		writer_u16(writer, (uint16_t)(13 * copies));
		while (copies--)
			writer_hex(writer, "0000 0009 0007 00 0004 622e696f");
	}
}

TEST(no_framing_gives_another_name) {
	for (uint64_t round = 1; round <= 100; round++) {
		uint8_t extension_room[2048], record_room[16384];
		struct writer extensions = WRITER(extension_room), records = WRITER(record_room);
		uint64_t seed = round;
		writer_decoys(&extensions, &seed);
		writer_hex(&extensions, SNI);
		writer_decoys(&extensions, &seed);
		size_t longest = (size_t)1 << random_below(&seed, 11);
		for (struct cursor rest = hello_with(writer_written(&extensions)); rest.left;)
			writer_record(&records, cursor_take_up_to(&rest, 1 + random_below(&seed, longest)));
		expect_name("random records", writer_written(&records), "a.io");
	}
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(requests_give_their_host),
		cmocka_unit_test(ambiguous_requests_are_malformed),
		cmocka_unit_test(http2_gives_the_authority_of_its_first_request),
		cmocka_unit_test(first_bytes_tell_the_kind),
		cmocka_unit_test(extensions_are_judged),
		cmocka_unit_test(a_hello_cut_anywhere_is_named_at_the_last_byte_of_the_name),
		cmocka_unit_test(no_framing_gives_another_name),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
