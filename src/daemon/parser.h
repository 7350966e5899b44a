/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Starts egwd-parser, asks it, and replaces it when it fails. */
#pragma once

#include "control/event_log.h"
#include "parse/facts.h"

#include <sys/types.h>

struct parser_process {
	pid_t pid; /* 0 while there is none */
	int core;  /* to which it is tied, or -1 */
	int socket;
	uint64_t waited_ms;     /* since the daemon last looked at anything else; the caller zeroes it */
	uint64_t next_start_ms; /* after a start that failed */
	struct event_log *log;
};

/* Returns NULL, or why it failed, which the caller frees. */
char *parser_start(struct parser_process *process);
void parser_stop(struct parser_process *process);
struct parser parser_of(struct parser_process *process);
