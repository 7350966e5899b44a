/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The JSON Web Tokens that OpenShell's gateway signs for calls to a middleware. No I/O, no clock. */
#pragma once

#include "base/cursor.h"

#define TOKEN_AUDIENCE "urn:openshell:extension:middleware:egress-watchdog"
#define TOKEN_SIZE 4096
#define TOKEN_KEY_SIZE 32

struct caller {
	bool supervisor;      /* otherwise the gateway */
	char sandbox_id[129]; /* "" if the token names none */
};

/* `key` is a raw Ed25519 public key. */
struct verifier *verifier_new(const uint8_t key[TOKEN_KEY_SIZE], const char *gateway_id);
void verifier_free(struct verifier *verifier);

/* Takes the value of an `authorization` header and Unix time. Returns what is wrong with it, or NULL. */
const char *token_check(struct verifier *verifier, struct cursor authorization, double now,
                        struct caller *caller);
