/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "policy/pattern.h"

#include "policy/address_class.h"
#include "policy/number.h"
#include "policy/spelling.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define LABEL_LENGTH 63
#define DIGITS "0123456789"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz-_" DIGITS

/* The end of the text if this is the last label. */
static const char *next_label(const char *label) {
	const char *end = strchrnul(label, '.');
	return *end ? end + 1 : end;
}

static bool is_many(const char *label) {
	return label[0] == '*' && label[1] == '*' && (!label[2] || label[2] == '.');
}

static bool parse_literal(const char *text, char out[HOST_SIZE]) {
	char bare[HOST_SIZE];
	size_t length = strlen(text);
	bool bracketed = length > 2 && text[0] == '[' && text[length - 1] == ']' && strchr(text, ':');
	text_copy(bare, bracketed ? length - 1 : sizeof bare, text + bracketed);
	struct address address;
	if (!address_parse(bare, &address))
		return false;
	address = address_unmapped(&address);
	text_copy(out, HOST_SIZE, address_text(&address).text);
	return true;
}

static const char *check_characters(const char *text, enum pattern_kind kind) {
	static const char *const legal[] = {
		[PATTERN_NAME] = NAME_CHARACTERS ".",
		[PATTERN_ENDPOINT] = NAME_CHARACTERS ".*",
		[PATTERN_SELECTOR] = NAME_CHARACTERS ".*?[]!^",
	};
	unsigned char stray = (unsigned char)text[strspn(text, legal[kind])];
	if (!stray)
		return NULL;
	if (stray == ':')
		return "give the host alone, with no scheme or port";
	if (stray == '/')
		return "give the host alone, with no path; a range belongs in an endpoint's allowed_ips";
	if (stray == '*')
		return "name one host, with no wildcard";
	if (stray > 127)
		return "use ASCII only; write an international name in its xn-- form";
	return "use only letters, digits, '-', '_' and '.', and one host to an item";
}

static bool brackets_are_closed(const char *label, size_t length) {
	const char *open = NULL;
	for (const char *at = label; at < label + length; at++) {
		if (*at == '[' && !open)
			open = at + (at[1] == '!' || at[1] == '^');
		else if (*at == ']' && open && at > open + 1)
			open = NULL;
		else if (*at == '[' || *at == ']' || ((*at == '!' || *at == '^') && at != open))
			return false;
	}
	return !open;
}

static const char *check_labels(const char *text, enum pattern_kind kind) {
	size_t count = 0;
	for (const char *label = text; *label; label = next_label(label), count++) {
		size_t length = strcspn(label, ".");
		if (!length || length > LABEL_LENGTH)
			return "give each label between dots 1 to 63 characters";
		const char *stars = strstr(label, "**");
		if (stars && stars < label + length && !is_many(label))
			return "use ** only as a whole label";
		if (!brackets_are_closed(label, length))
			return "write a class of characters as in [a-c] or [!a-c]";
		if (kind == PATTERN_SELECTOR)
			continue;
		if (count && length > 1 && memchr(label, '*', length))
			return "after the first label, a wildcard can only be a label of one *";
		if (!label[length] && strspn(label, DIGITS) == length)
			return "write an address as four numbers up to 255, with no wildcard or leading zero";
	}
	if (kind == PATTERN_ENDPOINT && strchr(text, '*') && count < 3 && strcmp(text, "*") != 0)
		return "give a wildcard three labels or more, as in *.example.com";
	return NULL;
}

const char *pattern_parse(const char *text, enum pattern_kind kind, char out[HOST_SIZE]) {
	size_t length = strlen(text);
	if (length && text[length - 1] == '.')
		length--;
	if (!length || length >= HOST_SIZE || text[length - 1] == '.')
		return "use 1 to 253 characters, with no empty label";
	for (size_t i = 0; i < length; i++)
		out[i] = (char)tolower((unsigned char)text[i]);
	out[length] = '\0';
	if (parse_literal(out, out))
		return NULL;
	const char *remedy = check_characters(out, kind);
	return remedy ? remedy : check_labels(out, kind);
}

const char *pattern_parse_with_port(const char *text, enum pattern_kind kind, char out[HOST_SIZE],
                                    uint16_t *port) {
	const char *colon = strrchr(text, ':');
	uint64_t number;
	if (!colon || !number_parse(colon + 1, &number) || !number || number > UINT16_MAX)
		return "write HOST:PORT, with a port from 1 to 65535";
	AUTO_FREE char *host = must(strndup(text, (size_t)(colon - text)));
	if (strchr(host, ':') && host[0] != '[')
		return "write HOST:PORT with no scheme, and an IPv6 address as [2001:db8::1]:443";
	*port = (uint16_t)number;
	return pattern_parse(host, kind, out);
}

static bool is_literal(const char *label) {
	return strcspn(label, "*?[") >= strcspn(label, ".");
}

static bool label_matches(const char *pattern, const char *label) {
	size_t pattern_length = strcspn(pattern, "."), length = strcspn(label, ".");
	if (is_literal(pattern))
		return pattern_length == length && memcmp(pattern, label, length) == 0;
	if (pattern_length > LABEL_LENGTH || length > LABEL_LENGTH)
		return false;
	char glob[LABEL_LENGTH + 1], text[LABEL_LENGTH + 1];
	text_copy(glob, pattern_length + 1, pattern);
	text_copy(text, length + 1, label);
	return fnmatch(glob, text, FNM_NOESCAPE) == 0;
}

/* Settles most misses at a glance. */
static bool endings_differ(const char *pattern, const char *host) {
	const char *p = strchr(pattern, '\0'), *h = strchr(host, '\0');
	for (; p > pattern && h > host && p[-1] != '*' && p[-1] != '?' && p[-1] != ']'; p--, h--)
		if (p[-1] != h[-1])
			return true;
	return false;
}

typedef bool label_test(const char *pattern, const char *label);

static bool labels_match(const char *pattern, const char *host, label_test *fits) {
	/* Only the latest ** ever needs to take more labels, so the work is at most quadratic. */
	const char *retry_pattern = NULL, *retry_host = NULL;
	while (*host) {
		bool many = is_many(pattern);
		if (many || (*pattern && fits(pattern, host))) {
			pattern = next_label(pattern);
			host = next_label(host);
			if (many) {
				retry_pattern = pattern;
				retry_host = host;
			}
		} else if (retry_pattern) {
			pattern = retry_pattern;
			host = retry_host = next_label(retry_host);
		} else {
			return false;
		}
	}
	return !*pattern;
}

bool pattern_matches(const char *pattern, const char *host) {
	return !endings_differ(pattern, host) && *host && *host != '.' && !strstr(host, "..") &&
	       strchr(host, '\0')[-1] != '.' && labels_match(pattern, host, label_matches);
}

static bool label_contains(const char *outer, const char *inner) {
	size_t length = strcspn(outer, ".");
	if (is_literal(inner))
		return label_matches(outer, inner);
	return !is_many(inner) && ((length == 1 && *outer == '*') ||
	                           (length == strcspn(inner, ".") && memcmp(outer, inner, length) == 0));
}

bool pattern_contains(const char *outer, const char *inner) {
	return labels_match(outer, inner, label_contains);
}

/* `end` is where a label ends. */
static const char *label_start(const char *text, const char *end) {
	const char *dot = memrchr(text, '.', (size_t)(end - text));
	return dot ? dot + 1 : text;
}

bool patterns_overlap(const char *a, const char *b) {
	const char *x = label_start(a, strchr(a, '\0')), *y = label_start(b, strchr(b, '\0'));
	for (; !is_many(x) && !is_many(y); x = label_start(a, x - 1), y = label_start(b, y - 1)) {
		if ((is_literal(y) && !label_matches(x, y)) || (is_literal(x) && !label_matches(y, x)))
			return false;
		if (x == a || y == b)
			return x == a && y == b;
	}
	return true;
}

bool pattern_is_open_to_all(const char *pattern) {
	/* A `*` stands for a label that varies, such as a region. */
	static const char *const tenanted[] = {
		"ac.??",
		"co.??",
		"com.??",
		"ne.??",
		"net.??",
		"or.??",
		"org.??",
		"amazonaws.com",
		"**.amazonaws.com",
		"appspot.com",
		"atlassian.net",
		"azurecr.io",
		"azureedge.net",
		"azurewebsites.net",
		"blob.core.windows.net",
		"blogspot.com",
		"cloudfront.net",
		"cloudfunctions.net",
		"deno.dev",
		"duckdns.org",
		"firebaseapp.com",
		"firebaseio.com",
		"fly.dev",
		"github.io",
		"githubusercontent.com",
		"gitlab.io",
		"googleapis.com",
		"storage.googleapis.com",
		"googleusercontent.com",
		"herokuapp.com",
		"hf.space",
		"ingest.sentry.io",
		"ingest.*.sentry.io",
		"modal.run",
		"netlify.app",
		"ngrok.io",
		"ngrok*.app",
		"nip.io",
		"onrender.com",
		"openai.azure.com",
		"pages.dev",
		"r2.dev",
		"r2.cloudflarestorage.com",
		"readthedocs.io",
		"run.app",
		"**.run.app",
		"sharepoint.com",
		"slack.com",
		"sslip.io",
		"supabase.co",
		"trycloudflare.com",
		"vercel.app",
		"web.app",
		"workers.dev",
		"*.workers.dev",
	};
	const char *parent = next_label(pattern), *fixed = next_label(strrchr(pattern, '*'));
	if (!strchr(fixed, '.'))
		return true;
	EACH(domain, tenanted, COUNT(tenanted))
		if (pattern_matches(*domain, fixed) &&
		    (fixed != parent || pattern[1] == '.' || is_many(pattern)))
			return true;
	return false;
}
