/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a run of events says about where sandboxes went. Events are input: none of their text is trusted. */
#pragma once

#include "base/hash.h"
#include "base/json.h"
#include "learn/peak.h"

#define OBSERVED_HOSTS 2048
#define OBSERVED_NOTES 200

struct visited {
	UT_hash_handle hh;
	struct visited_port {
		uint16_t number;
		bool nameless;
	} * ports;
	size_t port_count;
	uint64_t connections, bytes_out, bytes_in;
	bool unresolved; /* reached by name, at an address that no lookup gave */
	struct visitor {
		char *sandbox;
		struct timeline timeline;
	} * visitors;
	size_t visitor_count;
	char host[HOST_SIZE];
};

/* Something that was tried, and that a learned policy leaves out. */
struct note {
	UT_hash_handle hh;
	uint64_t count;
	bool passed; /* in audit mode */
	char text[]; /* printable ASCII */
};

struct observed {
	struct visited *hosts;
	struct note *notes;
	struct open_flow *open;
	uint64_t first_ms, last_ms;
	uint64_t events, unfinished, dropped, left_out;
};

/* `context` is the record. */
void observed_add(const json_t *event, void *context);
/* Gives the last counts of a connection that has had no flow_end event. */
void observed_end_flow(struct observed *observed, const char *sandbox, const struct tuple *tuple,
                       uint64_t bytes_out, uint64_t bytes_in, uint64_t payload_out);
/* Call after the last event. Sorts the hosts by name; one with no port was only looked up. */
void observed_finish(struct observed *observed);
void observed_free(struct observed *observed);

/* The most that any one sandbox sent to the host. */
struct peak observed_peak(const struct visited *host);
bool observed_reached_any(const struct observed *observed);
