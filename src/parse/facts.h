/* SPDX-License-Identifier: GPL-2.0-or-later */
/* All that the parser says about a sandbox's bytes. It crosses a process boundary, so it holds no pointer. */
#pragma once

#include "base/address.h"
#include "base/cursor.h"

#define FIRST_PAYLOAD_SIZE 16384 /* a name must lie within so many bytes */
#define DNS_QUERY_SIZE 512
#define DNS_ADDRESSES 256
#define DNS_TARGETS 64
#define PARSE_SIZE 65535 /* the most bytes that it is given at once */

enum first_payload_kind { FIRST_PAYLOAD_OTHER, FIRST_PAYLOAD_TLS, FIRST_PAYLOAD_HTTP, FIRST_PAYLOAD_HTTP2 };

enum first_payload_result {
	FIRST_PAYLOAD_NAMED,     /* as soon as the name is whole, even if the message is not */
	FIRST_PAYLOAD_NAMELESS,  /* another protocol, or a whole hello or head with no name */
	FIRST_PAYLOAD_UNSURE,    /* too few bytes to tell the kind */
	FIRST_PAYLOAD_PARTIAL,   /* TLS or HTTP, and the name may yet come */
	FIRST_PAYLOAD_MALFORMED, /* includes two names in the bytes given, and a name that no host can have */
};

struct first_payload {
	enum first_payload_kind kind; /* the likeliest, while unsure */
	bool encrypted_hello;         /* has the ECH extension, real or GREASE */
	char host[HOST_SIZE]; /* less case, port, brackets and a final dot; an address is made canonical */
};

enum {
	DNS_HEADER_SIZE = 12,
	DNS_OPT_SIZE = 11,
	DNS_CLASS_IN = 1,
	DNS_POINTER = 0xc0,
	DNS_POINTERS_MAX = 127
};

enum dns_type {
	DNS_TYPE_A = 1,
	DNS_TYPE_NS = 2,
	DNS_TYPE_CNAME = 5,
	DNS_TYPE_SOA = 6,
	DNS_TYPE_MX = 15,
	DNS_TYPE_TXT = 16,
	DNS_TYPE_AAAA = 28,
	DNS_TYPE_SRV = 33,
	DNS_TYPE_OPT = 41,
	DNS_TYPE_DS = 43,
	DNS_TYPE_DNSKEY = 48,
	DNS_TYPE_SVCB = 64,
	DNS_TYPE_HTTPS = 65,
};

struct dns_question {
	uint16_t id, type;
	/* False for the root, and for a label with more than letters, digits, '-' and '_'. */
	bool is_host;
	char name[HOST_SIZE]; /* lower case, no final dot; other bytes are shown as '?' */
};

/* A name that an answer refers the client to. */
struct dns_target {
	uint32_t ttl;
	uint16_t at;   /* where the message spells it */
	uint16_t port; /* of an SRV or MX record; otherwise 0 */
	char name[HOST_SIZE];
};

struct dns_answer {
	struct dns_question question;
	bool only_id;   /* an error that repeats no question */
	bool dnssec_ok; /* the client asked for signatures */
	size_t count;   /* addresses beyond DNS_ADDRESSES are left out */
	/* The first `alias_count` targets are the CNAME chain, in order. The rest serve its last name. */
	size_t target_count, alias_count;
	struct {
		struct address address;
		uint32_t ttl; /* seconds */
	} records[DNS_ADDRESSES];
	struct dns_target targets[DNS_TARGETS];
};

enum http_result { HTTP_WHOLE, HTTP_PARTIAL, HTTP_MALFORMED };
/* The store keeps these numbers. */
enum http_next { HTTP_NEXT_HEAD, HTTP_NEXT_CHUNK, HTTP_NEXT_CHUNK_END, HTTP_NEXT_TRAILER };

/* A head, or some lines of a chunked body, between a client and its proxy. All else is zero unless it is
 * whole. */
struct http_part {
	enum http_result result;
	uint32_t size;
	uint64_t body;       /* so many bytes follow it, and may hold anything */
	enum http_next next; /* what follows those */
	uint16_t status;     /* a reply's */
	uint16_t port;       /* these three are a request's */
	bool connect;
	char host[HOST_SIZE];
};

enum parse_kind {
	PARSE_FIRST_PAYLOAD,
	PARSE_QUERY,
	PARSE_ANSWER,
	PARSE_FIRST_PAYLOADS, /* of several connections, each behind two bytes with its length */
	/* The rest give an HTTP part. */
	PARSE_REQUEST,
	PARSE_REPLY,
	PARSE_CHUNK,
	PARSE_CHUNK_END,
	PARSE_TRAILER,
};

#define PAYLOADS_AT_ONCE 16

union facts {
	struct first_payload_facts {
		enum first_payload_result result;
		struct first_payload first_payload;
	} first_payload;
	struct first_payload_facts first_payloads[PAYLOADS_AT_ONCE];
	struct query_facts {
		bool readable;
		struct dns_question question;
		size_t refusal_size;             /* 0 if it deserves no answer */
		size_t edns_size;                /* of the OPT record that ends it, or 0 */
		uint8_t refusal[DNS_QUERY_SIZE]; /* an answer with no records, which lacks only its rcode */
	} query;
	struct answer_facts {
		bool readable;
		struct dns_answer answer;
	} answer;
	struct http_part http;
};

enum parse_outcome {
	PARSE_DONE,
	PARSE_FAILED,    /* it died of these bytes, or was late */
	PARSE_NOT_TRIED, /* through no fault of theirs */
};

/* parse() itself, or the process that runs it. */
struct parser {
	enum parse_outcome (*parse)(void *context, enum parse_kind kind, struct cursor bytes,
	                            union facts *out);
	/* Is told that the last facts were impossible. May be NULL. */
	void (*distrust)(void *context);
	void *context;
};

/*
 * The process's first message is this text, or else why it cannot start. After that it answers each message,
 * a byte for the kind and then the bytes, with as much of `union facts` as is in use.
 */
#define PARSER_READY "egwd-parser " EGWD_VERSION

static inline size_t facts_size(enum parse_kind kind, const union facts *facts) {
	if (kind >= PARSE_REQUEST)
		return sizeof facts->http;
	if (kind == PARSE_FIRST_PAYLOADS)
		return sizeof facts->first_payloads;
	if (kind != PARSE_ANSWER)
		return kind == PARSE_QUERY ? sizeof facts->query : sizeof facts->first_payload;
	if (facts->answer.answer.target_count)
		return offsetof(struct answer_facts, answer.targets) +
		       MIN(facts->answer.answer.target_count, DNS_TARGETS) * sizeof(struct dns_target);
	return offsetof(struct answer_facts, answer.records) +
	       MIN(facts->answer.answer.count, DNS_ADDRESSES) * sizeof *facts->answer.answer.records;
}
