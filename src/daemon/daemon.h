/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The daemon is one loop on one thread. Whatever can block has a thread of its own that shares no state with
 * it: the store, the history, output, and reading a new configuration or an attached sandbox's policy.
 */
#pragma once

#include "control/server.h"
#include "core/recorder.h"
#include "daemon/cluster.h"
#include "daemon/edits.h"
#include "daemon/parser.h"

struct daemon {
	json_t *exec_request; /* what attached the sandbox of an `egwd exec`, or NULL */
	struct core core;
	struct recorder recorder;
	struct parser_process parser;
	struct control_server control;
	struct reload *reload;
	struct edits edits;
	struct cluster_contact cluster;
	json_t *engines; /* see docker.h */
};

/* run.c. Takes the configuration. */
int daemon_run(struct config *config, json_t *exec_request);
/* commands.c */
void daemon_serve(struct daemon *daemon, struct call *call);
/* The same for an edit whose turn has come. */
void daemon_serve_now(struct daemon *daemon, struct call *call);
