/* SPDX-License-Identifier: GPL-2.0-or-later */
/* One NFQUEUE. It never fails open: what does not fit, the kernel drops. */
#pragma once

#include "base/reason.h"
#include "kernel/netlink.h"

#define QUEUE_BATCH NETLINK_BATCH
#define QUEUE_WHOLE_PACKETS 0xffff

/* Packet priorities, which no sandbox can set. These are odd, like a carrier's; a counter's tag is even. */
#define QUEUE_GRANTED 0xe63d0001U      /* from the daemon: it needs no mark */
#define QUEUE_FLOW_CONTROL 0xe63d0003U /* to the daemon: it is a download's small payload */
#define QUEUE_QUOTAS_RESET 0xe63d0005U /* to the daemon: someone has run `nft reset quotas` */
/* To the daemon: the rules have dropped it for this reason, and it comes only to be logged. */
#define QUEUE_DROPPED(reason) (0xe63e0001U + 2 * (uint32_t)(reason))

struct queued {
	uint32_t id;
	const uint8_t *bytes; /* valid until the next read */
	size_t copied, length;
	unsigned interface; /* that it came in on */
	unsigned port;      /* of that bridge, or 0 */
	uint32_t priority;
	enum reason dropped; /* if its priority is QUEUE_DROPPED() */
	bool aggregate;      /* will leave as several packets */
	bool returning;      /* on its way to a sandbox */
};

enum queue_verdict { QUEUE_DROP = 0, QUEUE_ACCEPT = 1, QUEUE_REPEAT = 4 };

struct queue {
	struct mnl_socket *socket;
	uint16_t number;
	uint32_t last_id;
	bool inherited; /* and not yet read from, so that last_id is not known */
	uint64_t overflows;
	uint64_t drops; /* packets that found no room, up to the last that was read */
	size_t slot_size;
	char *slots;
	size_t verdicts_size;
	_Alignas(struct nlmsghdr) char verdicts[16384];
};

/*
 * `fd` is -1, or a socket on which an earlier daemon had opened the queue in the same way. -EPERM also where
 * another process has that queue.
 */
int queue_open(struct queue *queue, uint16_t number, unsigned bytes_to_copy, int fd);
/* Has the packets that an earlier daemon read, and gave no verdict, come again. */
void queue_rewind(struct queue *queue);
void queue_close(struct queue *queue);
size_t queue_read(struct queue *queue, struct queued packets[static QUEUE_BATCH]);

/* Verdicts take effect, in order, at the next flush at the latest. */
void queue_verdict(struct queue *queue, uint32_t id, enum queue_verdict verdict);
/* With a length, other bytes leave in its place. In a user namespace the kernel drops such a packet. */
void queue_accept_as(struct queue *queue, uint32_t id, uint32_t priority, const void *bytes, size_t length);
/* Also sets the packet's priority, unless that is 0. */
void queue_verdict_with(struct queue *queue, uint32_t id, enum queue_verdict verdict, uint32_t priority);
/* Any other request to netfilter can go in order with them, at no call of its own. Its failure goes unseen.
 */
void queue_request(struct queue *queue, const struct nlmsghdr *request);
/* For every packet that has been read and has had none. */
void queue_verdict_on_all(struct queue *queue, enum queue_verdict verdict);
/* Has an aggregate queued again as its segments. */
void queue_split(struct queue *queue, uint32_t id);
void queue_flush(struct queue *queue);
bool queue_is_empty(const struct queue *queue);
