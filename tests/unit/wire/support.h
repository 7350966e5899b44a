/* SPDX-License-Identifier: GPL-2.0-or-later */
#pragma once

#include "base/writer.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define TEST(name) static void name(void **fixture __attribute__((unused)))
#define LITERAL(text)                                                                                        \
	{ (const uint8_t *)(text), sizeof(text) - 1 }
#define BYTES(text) ((struct cursor)LITERAL(text))
#define WRITER(array) ((struct writer){ .start = (array), .size = sizeof(array) })

static inline void expect(bool holds, const char *row, const char *what) {
	if (!holds)
		fail_msg("%s: %s", row, what);
}
#define EXPECT(row, condition) expect(condition, row, #condition)

static inline struct cursor text_bytes(const char *text) {
	return (struct cursor){ (const uint8_t *)text, strlen(text) };
}

static inline bool same_bytes(struct cursor a, struct cursor b) {
	return a.left == b.left && (!a.left || memcmp(a.at, b.at, a.left) == 0);
}

/* Spaces are skipped. */
static inline void writer_hex(struct writer *writer, const char *hex) {
	for (hex += strspn(hex, " "); hex[0] && hex[1]; hex += 2 + strspn(hex + 2, " "))
		writer_u8(writer, (uint8_t)strtoul((char[]){ hex[0], hex[1], '\0' }, NULL, 16));
}

/* Valid until the next call. Allocated to the byte, so that the sanitizers see a read beyond it. */
static inline struct cursor exactly(struct cursor bytes) {
	static uint8_t *last;
	uint8_t *copy = must_alloc(bytes.left);
	if (bytes.left)
		memcpy(copy, bytes.at, bytes.left);
	free(last);
	last = copy;
	return (struct cursor){ copy, bytes.left };
}

static inline struct cursor from_hex(const char *hex) {
	uint8_t room[2048];
	struct writer writer = WRITER(room);
	writer_hex(&writer, hex);
	return exactly(writer_written(&writer));
}

/* The same series on every machine. */
static inline uint32_t random_below(uint64_t *seed, size_t bound) {
	*seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
	return (uint32_t)((*seed >> 32) % bound);
}

/* 192.0.2.10 to 198.51.100.1, and 2001:db8::10 to 2001:db8::1. */
#define ADDRESSES4 " c000020a c6336401 "
#define ADDRESSES6 " 20010db8000000000000000000000010 20010db8000000000000000000000001 "
/* A length of 0 stands for the packet's own. */
#define IPV4(protocol) "4528 0000 1234 4000 21" protocol "0000" ADDRESSES4
#define IPV6(protocol) "628abcde 0000" protocol "21" ADDRESSES6
/* Port 40000 to 443, sequence number 0xfffffffe, acknowledging 0x2000, window 0x1234. */
#define TCP(words, flags) " 9c40 01bb fffffffe 00002000 " words "0" flags " 1234 0000 0000 "
#define LINUX_OPTIONS " 020405b4 0402 080a0000000700000009 01 030307 "

#define TEN "abcdefghij"
#define LABEL_61 TEN TEN TEN TEN TEN TEN "k"
#define LABEL_63 LABEL_61 "lm"
#define NAME_253 LABEL_63 "." LABEL_63 "." LABEL_63 "." LABEL_61
