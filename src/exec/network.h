/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The network that `egwd exec` puts around a command.
 *
 *	inner namespace           middle namespace              the caller's namespace
 *	command ── eth0 ── exec0 ── a daemon of its own ── tap0 ── slirp4netns ── ordinary sockets
 *
 * The caller's namespace gets no interface, rule or sysctl. The other two have no name, so they go with
 * the processes, however those end. instance.h says where the daemon's files are.
 */
#pragma once

#include "base/json.h"
#include "exec/instance.h"
#include "kernel/conntrack.h"

#include <sys/types.h>

/* From 192.0.0.0/24, which no network routes, so they hide no real host. */
#define UPLINK_NET4 "192.0.0.128/25"
#define UPLINK_HOST4 "192.0.0.130" /* the caller's 127.0.0.1 */
#define UPLINK_RESOLVER4 "192.0.0.131"
#define UPLINK_RESOLVER6 "fd00::3"
#define INNER_ADDRESS4 "192.0.0.66"
#define INNER_ADDRESS6 "fd65:6777:64::2"

struct exec_network {
	int outer, middle, inner; /* network namespaces */
	int events;               /* the daemon's stdout */
	int uplink_tether;        /* slirp4netns ends when this closes */
	pid_t daemon, uplink;
	struct conntrack conntrack; /* the middle's */
};

#define EXEC_NETWORK_INIT                                                                                    \
	{ .outer = -1, .middle = -1, .inner = -1, .events = -1, .uplink_tether = -1 }

/* network.c. Returns false once it has said what failed. */
bool exec_network_open(struct exec_network *exec_network, const json_t *setup,
                       const struct instance *instance);
void exec_network_close(struct exec_network *exec_network);

/* names.c */
/*
 * The setup: the daemon's "config", with this machine's resolvers and /etc/hosts, the "request" that attaches
 * the command's sandbox, and the "loopback_ports" of loopback.h. NULL after a reported fault.
 */
json_t *exec_network_configure(const char *const *policy_paths, size_t policy_count, bool audit,
                               char **resolv_conf);
/* Gives this process its own resolv.conf and hosts, and hides the services that would send for it. */
bool exec_network_mount_names(const json_t *setup, const char *resolv_conf);
/* So that nothing mounted from now on shows elsewhere. */
bool unshare_mounts(void);

/* sockets.c. Needs a mount namespace of its own. Returns false once it has said what failed. */
bool exec_network_hide_sockets(void);
