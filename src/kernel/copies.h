/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The headers of packets that the daemon needs to know of, but not to judge. The rules copy them to an NFLOG
 * group and let them pass. Nothing waits for a copy, so they are read only when they are needed.
 */
#pragma once

#include "base/cursor.h"
#include "kernel/netlink.h"

/* Far from the small numbers that firewalls log to. */
static inline uint16_t copies_group(uint16_t queue) {
	return queue | 0xe600;
}

/* -EPERM also where another process has that group. */
int copies_open(struct mnl_socket **socket, uint16_t group);

typedef void copy_reader(struct cursor packet, void *context);
/* Reads all that have come. */
void copies_read(struct mnl_socket *socket, copy_reader *read, void *context);
/* Whether any program in this network namespace has that group open. */
bool copies_are_taken(uint16_t group);
