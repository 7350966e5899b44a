/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "parse/greeting.h"
#include "../wire/support.h"

#define GET "GET / HTTP/1.1\r\n"
/* The server_name extension for "a.io". */
#define SNI "0000 0009 0007 00 0004 612e696f "

static bool wants_more(enum greeting_result result) {
	return result == GREETING_UNSURE || result == GREETING_PARTIAL;
}

/* Every prefix asks for more or gives the name, and keeps it from then on. Returns how many bytes it took. */
static size_t expect_name(const char *row, struct cursor bytes, const char *host) {
	size_t needed = 0;
	for (size_t size = 0; size <= bytes.left; size++) {
		struct greeting greeting;
		enum greeting_result result =
			greeting_read(exactly((struct cursor){ bytes.at, size }), &greeting);
		if (!needed && size < bytes.left && wants_more(result))
			continue;
		EXPECT(row, result == GREETING_NAMED && strcmp(greeting.host, host) == 0);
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
		struct greeting greeting;
		EXPECT((const char *)row->at, greeting_read(exactly(*row), &greeting) == GREETING_MALFORMED);
		EXPECT((const char *)row->at, greeting.kind == GREETING_HTTP && !greeting.host[0]);
	}
}

TEST(first_bytes_tell_the_kind) {
	static const struct {
		const char *name;
		struct cursor bytes;
		enum greeting_result want;
		enum greeting_kind kind;
	} rows[] = {
		{ "nothing", LITERAL(""), GREETING_UNSURE, GREETING_OTHER },
		{ "a method", LITERAL("GET "), GREETING_UNSURE, GREETING_HTTP },
		{ "a method and a path", LITERAL("PROPFIND /"), GREETING_PARTIAL, GREETING_HTTP },
		{ "a method and a scheme", LITERAL("GET http://"), GREETING_PARTIAL, GREETING_HTTP },
		{ "an unknown method", LITERAL("PURGE / HTTP"), GREETING_UNSURE, GREETING_HTTP },
		{ "Host may go on", LITERAL(GET "Host: a.io\r"), GREETING_PARTIAL, GREETING_HTTP },
		{ "no Host", LITERAL("GET / HTTP/1.0\r\n\r\n"), GREETING_NAMELESS, GREETING_HTTP },
		{ "h2c", LITERAL("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), GREETING_NAMELESS, GREETING_OTHER },
		{ "SSH", LITERAL("SSH-2.0-OpenSSH_9.2p1 Debian-2\r\n"), GREETING_NAMELESS, GREETING_OTHER },
		{ "Redis", LITERAL("*1\r\n$4\r\nPING\r\n"), GREETING_NAMELESS, GREETING_OTHER },
		{ "Redis inline", LITERAL("GET key\r\n"), GREETING_NAMELESS, GREETING_OTHER },
		{ "Redis key like a path", LITERAL("GET /key\r\n"), GREETING_NAMELESS, GREETING_OTHER },
		{ "a third word", LITERAL("SET key v"), GREETING_NAMELESS, GREETING_OTHER },
		{ "Postgres", LITERAL("\0\0\0\x08\x04\xd2\x16\x2f"), GREETING_NAMELESS, GREETING_OTHER },
		{ "MySQL", LITERAL("U\0\0\x01\x8d\xa6"), GREETING_NAMELESS, GREETING_OTHER },
		{ "MySQL, 790 bytes", LITERAL("\x16\x03\0\x01\x8d\xa6"), GREETING_NAMELESS, GREETING_OTHER },
		{ "JSON", LITERAL("{"), GREETING_NAMELESS, GREETING_OTHER },
		{ "0x16, not TLS", LITERAL("\x16\x02"), GREETING_NAMELESS, GREETING_OTHER },
		{ "a record header", LITERAL("\x16\x03\x01\x02\0"), GREETING_UNSURE, GREETING_TLS },
		{ "a hello begins", LITERAL("\x16\x03\x01\x02\0\x01"), GREETING_PARTIAL, GREETING_TLS },
		{ "record too large", LITERAL("\x16\x03\x01\x40\x01\x01"), GREETING_MALFORMED, GREETING_TLS },
		{ "empty record first", LITERAL("\x16\x03\x01\0\0\x16"), GREETING_MALFORMED, GREETING_TLS },
		{ "empty record later", LITERAL("\x16\x03\x01\0\x01\x01\x16\x03\x01\0\0"), GREETING_MALFORMED,
		  GREETING_TLS },
		{ "alert inside the hello", LITERAL("\x16\x03\x01\0\x01\x01\x15"), GREETING_MALFORMED,
		  GREETING_TLS },
		{ "record outlasts the hello", LITERAL("\x16\x03\x01\0\x45\x01\0\0\x40"), GREETING_MALFORMED,
		  GREETING_TLS },
	};
	EACH(row, rows, COUNT(rows)) {
		struct greeting greeting;
		EXPECT(row->name, greeting_read(exactly(row->bytes), &greeting) == row->want);
		EXPECT(row->name, greeting.kind == row->kind);
	}
}

enum { BEFORE_EXTENSIONS = 47 };

/* The handshake message, valid until the next call. */
static struct cursor hello_with(struct cursor extensions) {
	static uint8_t room[4096];
	static const uint8_t random[32];
	struct pen pen = PEN(room);
	pen_u32(&pen, 1U << 24 | (uint32_t)(BEFORE_EXTENSIONS - 4 + extensions.left));
	pen_hex(&pen, "0303");
	pen_bytes(&pen, (struct cursor){ random, sizeof random });
	pen_hex(&pen, "00 0002 1301 01 00");
	pen_u16(&pen, (uint16_t)extensions.left);
	pen_bytes(&pen, extensions);
	return pen_written(&pen);
}

static void pen_record(struct pen *pen, struct cursor content) {
	pen_hex(pen, "160301");
	pen_u16(pen, (uint16_t)content.left);
	pen_bytes(pen, content);
}

TEST(extensions_are_judged) {
	static const struct {
		const char *name, *hex, *host;
		enum greeting_result want;
		bool encrypted;
	} rows[] = {
		{ "a name", SNI, "a.io", GREETING_NAMED, false },
		{ "ECH before", "fe0d 0001 00" SNI, "a.io", GREETING_NAMED, true },
		{ "ECH after", SNI "fe0d 0001 00", "a.io", GREETING_NAMED, true },
		{ "capitals and a dot", "0000 000a 0008 00 0005 412e494f2e", "a.io", GREETING_NAMED, false },
		{ "an address", "0000 0009 0007 00 0004 303a3a31", "::1", GREETING_NAMED, false },
		{ "none", "", "", GREETING_NAMELESS, false },
		{ "a name inside another extension", "0015 000d" SNI, "", GREETING_NAMELESS, false },
		{ "two extensions", SNI "0017 0000" SNI, "", GREETING_MALFORMED, false },
		{ "two names", "0000 000a 0008 00 0001 61 00 0001 62", "", GREETING_MALFORMED, false },
		{ "bytes after the list", "0000 0007 0004 00 0001 61 62", "", GREETING_MALFORMED, false },
		{ "another name type", "0000 0006 0004 01 0001 61", "", GREETING_MALFORMED, false },
		{ "empty name", "0000 0005 0003 00 0000", "", GREETING_MALFORMED, false },
		{ "NUL", "0000 0009 0007 00 0004 3a3a0061", "", GREETING_MALFORMED, false },
		{ "a port", "0000 0009 0007 00 0004 613a3830", "", GREETING_MALFORMED, false },
		{ "name outlasts its list", "0000 0006 0004 00 0002 61 0017 0000", "", GREETING_MALFORMED,
		  false },
		{ "extension outlasts the hello", SNI "0017 0001", "", GREETING_MALFORMED, false },
	};
	EACH(row, rows, COUNT(rows)) {
		uint8_t room[256];
		struct pen pen = PEN(room);
		struct greeting greeting;
		pen_record(&pen, hello_with(from_hex(row->hex)));
		EXPECT(row->name, greeting_read(exactly(pen_written(&pen)), &greeting) == row->want);
		EXPECT(row->name, greeting.kind == GREETING_TLS && strcmp(greeting.host, row->host) == 0);
		EXPECT(row->name, greeting.encrypted_hello == row->encrypted);
	}
}

TEST(a_hello_cut_anywhere_is_named_at_the_last_byte_of_the_name) {
	const struct cursor hello = hello_with(from_hex("0017 0000" SNI "0015 0004 00000000"));
	const size_t name_end = BEFORE_EXTENSIONS + 4 + 13;
	for (size_t cut = 1; cut < hello.left; cut++) {
		uint8_t room[256];
		struct pen pen = PEN(room);
		struct cursor rest = hello;
		pen_record(&pen, cursor_take_up_to(&rest, cut));
		pen_record(&pen, rest);
		pen_hex(&pen, "140303 0001 01 170303 0001 00");
		assert_int_equal(expect_name("two records", pen_written(&pen), "a.io"),
		                 name_end + (cut < name_end ? 10 : 5));
	}
}

static void pen_decoys(struct pen *pen, uint64_t *seed) {
	for (uint32_t count = random_below(seed, 4); count; count--) {
		uint32_t copies = random_below(seed, 20);
		pen_u16(pen, (uint16_t)(1 + random_below(seed, UINT16_MAX)));
		pen_u16(pen, (uint16_t)(13 * copies));
		while (copies--)
			pen_hex(pen, "0000 0009 0007 00 0004 622e696f");
	}
}

TEST(no_framing_gives_another_name) {
	for (uint64_t round = 1; round <= 100; round++) {
		uint8_t extension_room[2048], record_room[16384];
		struct pen extensions = PEN(extension_room), records = PEN(record_room);
		uint64_t seed = round;
		pen_decoys(&extensions, &seed);
		pen_hex(&extensions, SNI);
		pen_decoys(&extensions, &seed);
		size_t longest = (size_t)1 << random_below(&seed, 11);
		for (struct cursor rest = hello_with(pen_written(&extensions)); rest.left;)
			pen_record(&records, cursor_take_up_to(&rest, 1 + random_below(&seed, longest)));
		expect_name("random records", pen_written(&records), "a.io");
	}
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(requests_give_their_host),
		cmocka_unit_test(ambiguous_requests_are_malformed),
		cmocka_unit_test(first_bytes_tell_the_kind),
		cmocka_unit_test(extensions_are_judged),
		cmocka_unit_test(a_hello_cut_anywhere_is_named_at_the_last_byte_of_the_name),
		cmocka_unit_test(no_framing_gives_another_name),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
