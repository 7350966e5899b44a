/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The signature is checked first, and always as Ed25519, so only what the gateway wrote reaches the JSON
 * parser. A caller sends one token for up to an hour, so sound ones are remembered by their hash.
 */
#include "openshell/middleware/token.h"

#include "base/json.h"

#include <sodium.h>
#include <stdlib.h>

#define REMEMBERED 1024

struct verified {
	uint8_t digest[crypto_generichash_BYTES];
	double from, until;
	struct caller caller;
};

struct verifier {
	uint8_t key[TOKEN_KEY_SIZE];
	char *issuer;
	struct verified remembered[REMEMBERED];
};

struct verifier *verifier_new(const uint8_t key[TOKEN_KEY_SIZE], const char *gateway_id) {
	struct verifier *verifier = must(sodium_init() < 0 ? NULL : calloc(1, sizeof *verifier));
	memcpy(verifier->key, key, sizeof verifier->key);
	verifier->issuer = must_format("openshell-gateway:%s", gateway_id);
	return verifier;
}

void verifier_free(struct verifier *verifier) {
	if (verifier)
		free(verifier->issuer);
	free(verifier);
}

static bool is_not_dot(uint8_t byte) {
	return byte != '.';
}

/* Returns the decoded size; 0 if it is not base64url, or does not fit. */
static size_t decode(struct cursor text, uint8_t *to, size_t room) {
	size_t size = 0;
	int error = sodium_base642bin(to, room, (const char *)text.at, text.left, NULL, &size, NULL,
	                              sodium_base64_VARIANT_URLSAFE_NO_PADDING);
	return error ? 0 : size;
}

static json_t *decode_json(struct cursor text) {
	uint8_t bytes[TOKEN_SIZE];
	size_t size = decode(text, bytes, sizeof bytes);
	return json_loadb((const char *)bytes, size, JSON_REJECT_DUPLICATES, NULL);
}

static bool is_text(const json_t *value, const char *text) {
	return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

static bool names_audience(json_t *audience) {
	JSON_EACH(item, audience)
		if (is_text(item, TOKEN_AUDIENCE))
			return true;
	return is_text(audience, TOKEN_AUDIENCE);
}

static bool read_times(const json_t *claims, struct verified *verified) {
	const json_t *issued = json_object_get(claims, "iat"), *start = json_object_get(claims, "nbf");
	const json_t *end = json_object_get(claims, "exp");
	verified->from = MAX(json_number_value(issued), json_number_value(start));
	verified->until = json_number_value(end);
	return json_is_number(end) && (!issued || json_is_number(issued)) &&
	       (!start || json_is_number(start));
}

static const char *read_claims(const struct verifier *verifier, const json_t *claims,
                               struct verified *verified) {
	const json_t *kind = json_object_get(claims, "caller_kind");
	const char *sandbox_id = get_text(claims, "sandbox_id");
	if (!is_text(json_object_get(claims, "iss"), verifier->issuer))
		return "the token is from another gateway than --gateway-id names";
	if (!names_audience(json_object_get(claims, "aud")))
		return "the token's audience is not " TOKEN_AUDIENCE;
	if (!read_times(claims, verified))
		return "the token has no expiry, or a time that is not a number";
	verified->caller.supervisor = is_text(kind, "supervisor");
	if (!verified->caller.supervisor && !is_text(kind, "gateway"))
		return "the token is neither a gateway's nor a supervisor's";
	if (strlen(sandbox_id) >= sizeof verified->caller.sandbox_id)
		return "the token's sandbox_id is too long";
	text_copy(verified->caller.sandbox_id, sizeof verified->caller.sandbox_id, sandbox_id);
	return NULL;
}

static const char *verify(const struct verifier *verifier, struct cursor token, struct verified *verified) {
	struct cursor rest = token, header_text = cursor_take_while(&rest, is_not_dot);
	cursor_skip_text(&rest, ".");
	struct cursor claims_text = cursor_take_while(&rest, is_not_dot);
	size_t signed_size = token.left - rest.left;
	uint8_t signature[crypto_sign_BYTES];
	if (!cursor_skip_text(&rest, ".") || decode(rest, signature, sizeof signature) != sizeof signature)
		return "the token is malformed";
	if (crypto_sign_verify_detached(signature, token.at, signed_size, verifier->key) != 0)
		return "the token is not signed with the gateway's key";

	AUTO_JSON json_t *header = decode_json(header_text);
	AUTO_JSON json_t *claims = decode_json(claims_text);
	/* The gateway signs tokens for other purposes with the same key. */
	if (!is_text(json_object_get(header, "alg"), "EdDSA") ||
	    !is_text(json_object_get(header, "typ"), "openshell-ext+jwt"))
		return "the token is not an OpenShell extension token";
	return read_claims(verifier, claims, verified);
}

const char *token_check(struct verifier *verifier, struct cursor authorization, double now,
                        struct caller *caller) {
	struct cursor token = authorization, scheme;
	if (!cursor_take(&token, strlen("bearer "), &scheme) ||
	    strncasecmp((const char *)scheme.at, "bearer ", scheme.left) != 0)
		return "the authorization is not a bearer token";
	if (token.left > TOKEN_SIZE)
		return "the token is too long";

	struct verified fresh = { 0 };
	crypto_generichash(fresh.digest, sizeof fresh.digest, token.at, token.left, NULL, 0);
	struct verified *verified =
		&verifier->remembered[(fresh.digest[0] << 8 | fresh.digest[1]) % REMEMBERED];
	if (sodium_memcmp(verified->digest, fresh.digest, sizeof fresh.digest) != 0) {
		const char *fault = verify(verifier, token, &fresh);
		if (fault)
			return fault;
		*verified = fresh;
	}
	if (now < verified->from)
		return "the token is not valid yet";
	if (now >= verified->until)
		return "the token has expired";
	*caller = verified->caller;
	return NULL;
}
