/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "base/hash.h"

#include <sodium.h>

static unsigned char secret[crypto_shorthash_KEYBYTES];

__attribute__((constructor)) static void choose_secret(void) {
	randombytes_buf(secret, sizeof secret);
}

unsigned hash_bytes(const void *key, size_t size) {
	unsigned char digest[crypto_shorthash_BYTES];
	unsigned hash;
	crypto_shorthash(digest, key, size, secret);
	memcpy(&hash, digest, sizeof hash);
	return hash;
}

uint64_t hash_text_unkeyed(const char *text) {
	static const unsigned char zeros[crypto_shorthash_KEYBYTES];
	uint64_t digest;
	crypto_shorthash((unsigned char *)&digest, (const unsigned char *)text, strlen(text), zeros);
	return digest;
}
