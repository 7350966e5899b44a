/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * An OpenShell sandbox policy, and what it allows. Hosts are as HOST_SIZE describes. Nothing here has global
 * state, and nothing changes a policy once it is read, so a thread may read one while another judges.
 */
#pragma once

#include "base/address.h"
#include "base/reason.h"
#include "policy/budget.h"

#define POLICY_BUDGETS 32 /* over all the files of one policy */

/* Where faults go, as "FILE:LINE:COLUMN: error: CAUSE\n  fix: REMEDY\n". */
struct report {
	FILE *to;
	unsigned errors, warnings;
	unsigned notes_given; /* those of the warnings that are no fault of the file */
	struct said **said;   /* if set, no message is written twice */
	bool notes;           /* also tell what packets cannot enforce, which is no fault of the file */
	char **first_error;   /* if set, takes the first error as a line to be freed */

	/* Private. */
	struct message_count {
		unsigned shown, left_out;
	} error_count, warning_count;
};

struct policy_file {
	char *path, *text;
	size_t size;
};

struct endpoint {
	const char *rule; /* its key in network_policies */
	const struct policy_file *file;
	size_t line;
	char *host; /* a name, a pattern or an address; "" for any name inside `allowed_ips` */
	uint16_t *ports;
	size_t port_count;
	struct range *allowed_ips;
	size_t allowed_ip_count;
	bool raw_tcp;     /* `protocol: tcp`: needs no name on ports 80 and 443 */
	bool tls_skip;    /* a supervisor relays the agent's own bytes, which may hold no name */
	bool no_binaries; /* its rule names none */
	bool read_only;   /* `access: read-only`, or `rules` that allow only GET, HEAD and OPTIONS */
	bool udp;         /* from a node's `udp` list, and then not for TCP */
};

struct policy {
	struct policy_file *files; /* as read, for evidence */
	size_t file_count;
	char sha256[65]; /* of the files' bytes, one after the other */
	struct endpoint *endpoints;
	size_t endpoint_count;
	struct budget *budgets;
	size_t budget_count;
	char *fault; /* if set, this stands in for a policy that could not be read, and allows nothing */

	/* Private. */
	char **rules;
	size_t rule_count;
	struct policy_file origin; /* of the endpoints that no file has */
	bool supervised;
	const struct endpoint **exact, **wild; /* sorted by host; in the order written */
	size_t exact_count, wild_count;
	struct pattern_index *wild_index;
};

/* Several files add up; none gives a policy that allows nothing. NULL once an error has been reported. */
struct policy *policy_load(const char *const *paths, size_t count, struct report *report);
struct policy *policy_parse(const struct policy_file *files, size_t count, struct report *report);
void policy_free(struct policy *policy);

struct destination {
	const char *host;              /* NULL asks whether the policy allows the address itself */
	const struct address *address; /* NULL leaves the address checks out; family 0 is a proxy's choice */
	uint16_t port;
	bool udp;
	/* The address is the control node's. Only an endpoint that spells out its host may reach it. */
	bool control_node;
};

struct policy_answer {
	enum reason refusal;             /* REASON_NONE if allowed; otherwise that of the nearest miss */
	const struct endpoint *endpoint; /* set if allowed */
	bool needs_name;                 /* a stream with no SNI or Host must be refused */
};

struct policy_answer policy_ask(const struct policy *policy, const struct destination *destination);

/* Whether the name may be looked up: some endpoint matches it, on whatever port. */
bool policy_lists(const struct policy *policy, const char *host);

/*
 * The name under which a host is metered: itself if an endpoint spells it out, otherwise the first wildcard
 * that matches, otherwise "*". Lives as long as the policy.
 */
const char *policy_meter_name(const struct policy *policy, const char *host);
/* Whether an endpoint names just this host. */
bool policy_spells_out(const struct policy *policy, const char *host);
/* Whether every endpoint that matches the host limits it to reading. */
bool policy_only_reads(const struct policy *policy, const char *host);
