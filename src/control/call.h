/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A call is one request on the control socket: a JSON object with a "command". Its reply has "status", an
 * exit status, and a "message" for people or a "result".
 */
#pragma once

#include "base/json.h"

#include <sys/queue.h>

#define REASON_SIZE 1024
#define PAGE_PLACE_SIZE 96 /* of the text that says where the next page of a reply begins */

/* Which socket it came through. */
enum caller_role { ROLE_OPERATOR, ROLE_MIDDLEWARE, ROLE_CLUSTER, ROLE_SHARE, ROLE_DOCKER, ROLE_COUNT };

struct core;
struct policy;

struct call {
	enum caller_role role;
	json_t *request;
	char by[64]; /* who is asking */
	/* Takes the reply. It is called once, and the call is not touched afterwards. */
	void (*answer)(struct call *call, json_t *reply);

	/* For whoever serves it. */
	TAILQ_ENTRY(call) link;
	struct policy **policy; /* while an edit is served: its request's, parsed ahead, or NULL */
	const char *policy_warnings;
	bool unapplied;  /* the kernel has not taken what it changed */
	uint64_t commit; /* that it waits for */
	void (*resume)(struct core *core, struct call *call, const char *fault);
};

/* Sets `by`, as in "alice (uid 0)". */
void call_name_caller(struct call *call, unsigned uid);
bool call_asks(const struct call *call, const char *command);
/* The name of the sandbox or node that it is about. */
const char *call_subject(const struct call *call);
void call_finish(struct call *call, int status, const char *format, ...) PRINTF(3, 4);
/* Succeeds, and takes the result. */
void call_return(struct call *call, json_t *result);
