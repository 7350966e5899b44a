/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The request layer's decisions: one for each HTTP request that an OpenShell supervisor is about to send. */
#pragma once

#include "judge/ledger.h"

#define REQUESTS_REMEMBERED 64
#define REQUEST_SANDBOXES (2 * CONFIG_SANDBOXES)

struct requests {
	char alias[NAME_SIZE];
	/* A supervisor asks once for each policy entry that covers a request, and it must be charged only
	 * once. */
	size_t count;
	struct asked {
		unsigned request, budget;
		bool granted; /* a grant paid for its body */
	} asked[REQUESTS_REMEMBERED];
};

struct http_request {
	const char *sandbox_id, *alias, *id, *method, *host;
	uint16_t port;
	uint64_t bytes;
	const struct budget *budget; /* may be NULL */
};

struct request_decision {
	struct sandbox *sandbox; /* NULL if there is no room for another */
	bool allow, finding;
	bool await_disk; /* nothing has changed; ask again after the next commit */
	bool save_soon;  /* no counter in the kernel would tell of its bytes after a crash */
	enum reason reason;
	uint64_t window_bytes;
};

struct request_decision judge_request(struct state *state, const struct http_request *request);
