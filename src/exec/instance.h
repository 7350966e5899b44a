/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The files by which other commands find an `egwd exec`. Only root can enter either folder.
 *
 *	RUNNING/NAME/egwd.yaml   names the socket and the state; locked while it runs
 *	RUNNING/NAME/control/    holds the socket
 *	RUNNING/NAME/state/      without --name
 *	KEPT/NAME/egwd.yaml      with --name: the same file, for when it has ended
 *	KEPT/NAME/state/
 */
#pragma once

#include "policy/config.h"

#define EXEC_RUNNING "/run/egwd-exec"
#define EXEC_KEPT "/var/lib/egwd-exec"
#define EXEC_DEFAULT_NAME "exec"
#define EXEC_SOCKET_NAME "control.sock"

struct instance {
	char name[NAME_SIZE];
	char *state_dir, *socket_dir, *socket;
	int lock;
};

#define INSTANCE_INIT                                                                                        \
	{ .lock = -1 }

/* Reports a name that no sandbox may have. Every other is safe in a path. */
bool instance_name_is_sound(const char *name, struct report *report);
/* With no name it takes the first free default, and keeps nothing. Returns false once it has said why. */
bool instance_claim(struct instance *instance, const char *name);
/* Call once its daemon has ended. */
void instance_release(struct instance *instance);

/* The configuration of the one that runs under this name, or else ran. NULL if there is none. */
char *instance_find(const char *name, bool *running);
bool instance_owns(const char *socket_path);
/* The names of those that run, sorted. The caller frees the array. */
struct words *instances_running(size_t *count);
