/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "parse/http_part.h"
#include "../wire/support.h"

#define POST "POST http://a.io/ HTTP/1.1\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n"

static struct http_part part_of(enum parse_kind kind, const char *text, size_t size) {
	struct http_part part;
	http_part_read(kind, exactly((struct cursor){ (const uint8_t *)text, size }), &part);
	return part;
}

TEST(a_head_tells_its_target_and_what_follows) {
	static const struct {
		enum parse_kind kind;
		const char *text;
		struct http_part want;
	} rows[] = {
		{ PARSE_REQUEST,
		  "CONNECT A.io.:22 HTTP/1.0\r\n\r\n",
		  { .connect = true, .host = "a.io", .port = 22 } },
		{ PARSE_REQUEST,
		  "CONNECT [2001:DB8::1]:443 HTTP/1.1\r\nContent-Length: 0\r\n\r\n",
		  { .connect = true, .host = "2001:db8::1", .port = 443 } },
		{ PARSE_REQUEST,
		  "GET HTTP://[2001:db8::1] HTTP/1.1\r\nhost:\t[2001:db8::1] \r\n\r\n",
		  { .host = "2001:db8::1", .port = 80 } },
		{ PARSE_REQUEST,
		  "GET https://192.0.2.1/a:1@b HTTP/1.1\r\n\r\n",
		  { .host = "192.0.2.1", .port = 443 } },
		{ PARSE_REQUEST,
		  "PUT http://1e100.x1:65535/ HTTP/1.1\r\ncontent-LENGTH: 5000000000\r\n\r\n",
		  { .host = "1e100.x1", .port = 65535, .body = 5000000000 } },
		{ PARSE_REQUEST,
		  POST CHUNKED "\r\n",
		  { .host = "a.io", .port = 80, .next = HTTP_NEXT_CHUNK } },
		{ PARSE_REQUEST, "\r\n", { .host = "" } },
		{ PARSE_REPLY, "HTTP/1.0 200 OK\nContent-Length: 9\n\n", { .status = 200 } },
		{ PARSE_REPLY, "HTTP/1.1 100\r\n\r\n", { .status = 100 } },
		{ PARSE_REPLY, "HTTP/1.1 407 No\r\nContent-Length: 9\r\n\r\n", { .status = 407, .body = 9 } },
		{ PARSE_REPLY,
		  "HTTP/1.1 407 No\r\n" CHUNKED "\r\n",
		  { .status = 407, .next = HTTP_NEXT_CHUNK } },
		{ PARSE_REPLY, "HTTP/1.1 503 No\r\n\r\n", { .status = 503, .body = UINT64_MAX } },
		{ PARSE_CHUNK, "1aF;a=b\r\n", { .body = 0x1af, .next = HTTP_NEXT_CHUNK_END } },
		{ PARSE_CHUNK, "0\r\n", { .next = HTTP_NEXT_TRAILER } },
		{ PARSE_CHUNK_END, "\r\n", { .next = HTTP_NEXT_CHUNK } },
		{ PARSE_TRAILER, "Digest: x\r\n\r\n", { .next = HTTP_NEXT_HEAD } },
	};
	EACH(row, &rows[0], COUNT(rows)) {
		size_t size = strlen(row->text);
		for (size_t fewer = 0; fewer < size; fewer++)
			EXPECT(row->text, part_of(row->kind, row->text, fewer).result == HTTP_PARTIAL);
		const struct http_part got = part_of(row->kind, row->text, size), *want = &row->want;
		EXPECT(row->text, got.result == HTTP_WHOLE && got.size == size && got.body == want->body &&
		                          got.next == want->next);
		EXPECT(row->text, got.status == want->status && got.port == want->port &&
		                          got.connect == want->connect && strcmp(got.host, want->host) == 0);
	}
}

TEST(small_chunks_are_read_together) {
	static const struct {
		const char *text, *unread;
		uint64_t body;
	} rows[] = {
		{ "2\r\nab\r\n1\r\nc\r\n0\r\n\r\n", "\r\n", 0 },
		{ "2\r\nab\r\n5\r\ncd", "cd", 5 },
		{ "2\r\nab\r\n5", "5", 0 },
		{ "2\r\nabc\r\n", "abc\r\n", 2 },
	};
	EACH(row, &rows[0], COUNT(rows)) {
		const struct http_part got = part_of(PARSE_CHUNK, row->text, strlen(row->text));
		EXPECT(row->text, got.body == row->body && strcmp(row->text + got.size, row->unread) == 0);
	}
}

TEST(what_a_proxy_could_read_differently_is_malformed) {
	static const struct {
		enum parse_kind kind;
		const char *text;
	} rows[] = {
		{ PARSE_REQUEST, "\x16\x03\x01" },
		{ PARSE_REQUEST, "GET / HTTP/1.1\r\n" },
		{ PARSE_REQUEST, "GET http://a.io/ HTTP/1.1\n" },
		{ PARSE_REQUEST, "GET http://a.io/\r\n" },
		{ PARSE_REQUEST, "GET  http://a.io/ HTTP/1.1\r\n" },
		{ PARSE_REQUEST, "GET ftp://a.io/ HTTP/1.1\r\n" },
		{ PARSE_REQUEST, "GET http://a.io@b.io/ HTTP/1.1\r\n" },
		{ PARSE_REQUEST, "GET http://a.io#@b.io/ HTTP/1.1\r\n" },
		{ PARSE_REQUEST, "GET http://a.io:/ HTTP/1.1\r\n" },
		{ PARSE_REQUEST, "connect http://a.io/ HTTP/1.1\r\n" },
		{ PARSE_REQUEST, "CONNECT a.io HTTP/1.1\r\n" },
		{ PARSE_REQUEST, "CONNECT a.io:0443 HTTP/1.1\r\n" },
		{ PARSE_REQUEST, "CONNECT a.io:65979 HTTP/1.1\r\n" },
		{ PARSE_REQUEST, "CONNECT 192.0.513:443 HTTP/1.1\r\n" },
		{ PARSE_REQUEST, "CONNECT 0xC0000201:443 HTTP/1.1\r\n" },
		{ PARSE_REQUEST, "CONNECT 0300.0.2.1:443 HTTP/1.1\r\n" },
		{ PARSE_REQUEST, "CONNECT a.io:443 HTTP/1.1\r\nContent-Length: 1\r\n" },
		{ PARSE_REQUEST, "GET http://a.io/ HTTP/1.1\r\n" CHUNKED },
		{ PARSE_REQUEST, "POST http://a.io/ HTTP/1.0\r\n" CHUNKED },
		{ PARSE_REQUEST, POST "Host: b.io\r\n" },
		{ PARSE_REQUEST, POST "Host: a.io\r\nHost: a.io\r\n" },
		{ PARSE_REQUEST, POST "Content-Length: 1\r\n" CHUNKED },
		{ PARSE_REQUEST, POST CHUNKED "Content-Length: 1\r\n" },
		{ PARSE_REQUEST, POST "Content-Length: 1\r\nContent-Length: 1\r\n" },
		{ PARSE_REQUEST, POST "Content-Length: +1\r\n" },
		{ PARSE_REQUEST, POST "Content-Length: 1, 2\r\n" },
		{ PARSE_REQUEST, POST "Content-Length : 1\r\n" },
		{ PARSE_REQUEST, POST "Content-Length: 18446744073709551617\r\n" },
		{ PARSE_REQUEST, POST "Transfer-Encoding: gzip, chunked\r\n" },
		{ PARSE_REQUEST, POST "A: b\r\n Content-Length: 1\r\n" },
		{ PARSE_REQUEST, POST "A: b\rContent-Length: 1\r\n" },
		{ PARSE_REPLY, "SSH-2.0-x\r\n" },
		{ PARSE_REPLY, "HTTP/1.1 2000 OK\r\n" },
		{ PARSE_CHUNK, "\r\n" },
		{ PARSE_CHUNK, "0x1\r\n" },
		{ PARSE_CHUNK, "1 \r\n" },
		{ PARSE_CHUNK, "1;a=\"\r\n" },
		{ PARSE_CHUNK, "1;a\n" },
		{ PARSE_CHUNK, "10000000000000001\r\n" },
		{ PARSE_CHUNK_END, "x\r\n" },
		{ PARSE_TRAILER, "Content-Length: 1\r\n\r\n" },
		{ PARSE_TRAILER, POST },
	};
	EACH(row, &rows[0], COUNT(rows))
		EXPECT(row->text, part_of(row->kind, row->text, strlen(row->text)).result == HTTP_MALFORMED);
}

int main(void) {
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_head_tells_its_target_and_what_follows),
		cmocka_unit_test(small_chunks_are_read_together),
		cmocka_unit_test(what_a_proxy_could_read_differently_is_malformed),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
