/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "kernel/queue.h"

/* Before the library's own copy, which is older. */
#include <linux/netfilter/nfnetlink_queue.h>

#include <arpa/inet.h>
#include <errno.h>
#include <libnetfilter_queue/libnetfilter_queue.h>
#include <linux/netfilter.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(QUEUE_DROP == NF_DROP && QUEUE_ACCEPT == NF_ACCEPT && QUEUE_REPEAT == NF_REPEAT, "verdicts");

#define ATTRIBUTES_SIZE 1024
/*
 * Only root can read how many packets were dropped, so they are counted as gaps in the packets' numbers. A
 * packet beyond the queue's length gets no number, so the socket must be the limit. The kernel doubles its
 * size, and takes about a kilobyte for a small packet.
 */
#define SOCKET_SIZE (32 * MIB)
#define QUEUE_LENGTH (1 << 20)

int queue_open(struct queue *queue, uint16_t number, unsigned bytes_to_copy, int fd) {
	queue->number = number;
	queue->slot_size = MNL_ALIGN(bytes_to_copy + ATTRIBUTES_SIZE);
	queue->slots = must_alloc(QUEUE_BATCH * queue->slot_size);
	if (fd >= 0) {
		queue->inherited = true;
		queue->socket = mnl_socket_fdopen(fd);
		return queue->socket ? 0 : -errno;
	}
	queue->socket = netlink_open(NETLINK_NETFILTER, 0);
	if (!queue->socket)
		return -errno;
	netlink_reserve(queue->socket, SO_RCVBUF,
	                bytes_to_copy == QUEUE_WHOLE_PACKETS ? 2 * SOCKET_SIZE : SOCKET_SIZE);

	struct request request = { 0 };
	struct nlmsghdr *message = nfq_nlmsg_put(request.bytes, NFQNL_MSG_CONFIG, number);
	nfq_nlmsg_cfg_put_cmd(message, AF_UNSPEC, NFQNL_CFG_CMD_BIND);
	nfq_nlmsg_cfg_put_params(message, NFQNL_COPY_PACKET, (int)bytes_to_copy);
	nfq_nlmsg_cfg_put_qmaxlen(message, QUEUE_LENGTH);
	mnl_attr_put_u32(message, NFQA_CFG_FLAGS, htonl(NFQA_CFG_F_GSO));
	mnl_attr_put_u32(message, NFQA_CFG_MASK, htonl(NFQA_CFG_F_GSO | NFQA_CFG_F_FAIL_OPEN));
	if (mnl_socket_sendto(queue->socket, message, message->nlmsg_len) < 0)
		return -errno;
	/* Only peek: after a success, what waits here is a packet. */
	struct {
		struct nlmsghdr header;
		int error;
	} reply;
	ssize_t size = recv(mnl_socket_get_fd(queue->socket), &reply, sizeof reply, MSG_PEEK);
	return size == sizeof reply && reply.header.nlmsg_type == NLMSG_ERROR ? reply.error : 0;
}

void queue_close(struct queue *queue) {
	netlink_close(&queue->socket);
	free(queue->slots);
	queue->slots = NULL;
}

static uint32_t number_or_zero(const struct nlattr *attribute) {
	return attribute ? ntohl(mnl_attr_get_u32(attribute)) : 0;
}

static bool parse(const struct nlmsghdr *message, struct queued *out) {
	struct nlattr *attributes[NFQA_MAX + 1] = { 0 };
	/* Errors arrive here too: ENOENT for a packet that vanished with a hook or an interface. */
	if (message->nlmsg_type != (NFNL_SUBSYS_QUEUE << 8 | NFQNL_MSG_PACKET) ||
	    nfq_nlmsg_parse(message, attributes) < 0 || !attributes[NFQA_PACKET_HDR])
		return false;
	const struct nfqnl_msg_packet_hdr *header = mnl_attr_get_payload(attributes[NFQA_PACKET_HDR]);
	const struct nlattr *payload = attributes[NFQA_PAYLOAD];
	*out = (struct queued){
		.id = ntohl(header->packet_id),
		.bytes = payload ? mnl_attr_get_payload(payload) : NULL,
		.copied = payload ? mnl_attr_get_payload_len(payload) : 0,
		.interface = number_or_zero(attributes[NFQA_IFINDEX_INDEV]),
		.port = number_or_zero(attributes[NFQA_IFINDEX_PHYSINDEV]),
		/* The library skips attributes that are newer than it is. */
		.priority =
			number_or_zero(netlink_attribute(message, sizeof(struct nfgenmsg), NFQA_PRIORITY)),
		.aggregate = number_or_zero(attributes[NFQA_SKB_INFO]) & NFQA_SKB_GSO,
		.returning = header->hook == NF_INET_POST_ROUTING,
	};
	if (out->priority & 1 && out->priority > QUEUE_DROPPED(REASON_NONE) &&
	    out->priority < QUEUE_DROPPED(REASON_COUNT))
		out->dropped = (out->priority - QUEUE_DROPPED(REASON_NONE)) / 2;
	out->length = MAX(out->copied, number_or_zero(attributes[NFQA_CAP_LEN]));
	return true;
}

static void verdict_up_to(struct queue *queue, uint32_t last_id, uint32_t verdict) {
	struct request request = { 0 };
	struct nlmsghdr *message = nfq_nlmsg_put(request.bytes, NFQNL_MSG_VERDICT_BATCH, queue->number);
	nfq_nlmsg_verdict_put(message, (int)last_id, (int)verdict);
	mnl_socket_sendto(queue->socket, message, message->nlmsg_len);
}

void queue_verdict_on_all(struct queue *queue, enum queue_verdict verdict) {
	queue_flush(queue);
	if (!queue->inherited)
		verdict_up_to(queue, queue->last_id, verdict);
}

static void count_gap(struct queue *queue, uint32_t id) {
	/* A daemon that crashed may have left some that it had read. */
	if (queue->inherited) {
		queue->inherited = false;
		queue->last_id = id - 1;
		queue_verdict_on_all(queue, QUEUE_DROP);
	}
	int32_t ahead = (int32_t)(id - queue->last_id);
	if (ahead <= 0)
		return;
	queue->drops += (uint32_t)ahead - 1;
	queue->last_id = id;
}

static size_t receive(struct queue *queue, struct queued packets[static QUEUE_BATCH]) {
	int lengths[QUEUE_BATCH];
	int received = netlink_receive(queue->socket, queue->slots, queue->slot_size, lengths);
	if (received == -ENOBUFS)
		queue->overflows++;
	size_t count = 0;
	for (int i = 0; i < received; i++) {
		const struct nlmsghdr *message = (const void *)(queue->slots + (size_t)i * queue->slot_size);
		count += mnl_nlmsg_ok(message, lengths[i]) && parse(message, &packets[count]);
	}
	return count;
}

size_t queue_read(struct queue *queue, struct queued packets[static QUEUE_BATCH]) {
	size_t count = receive(queue, packets);
	EACH(packet, packets, count)
		count_gap(queue, packet->id);
	return count;
}

static void skip_unread(struct queue *queue) {
	struct queued packets[QUEUE_BATCH];
	for (size_t reads = 0; reads < QUEUE_LENGTH / QUEUE_BATCH && !queue_is_empty(queue); reads++) {
		size_t count = receive(queue, packets);
		if (count) {
			queue->inherited = false;
			queue->last_id = packets[count - 1].id;
		}
	}
}

/* A packet that is queued again gets a new number, so none may stay unread under its old one. */
void queue_rewind(struct queue *queue) {
	uint32_t again = NF_QUEUE_NR((uint32_t)queue->number);
	skip_unread(queue);
	if (queue->inherited) { /* No number is known. They wrap, so each verdict covers half of them. */
		verdict_up_to(queue, INT32_MAX, again);
		verdict_up_to(queue, UINT32_MAX, again);
		skip_unread(queue);
	}
	if (!queue->inherited)
		verdict_up_to(queue, queue->last_id, again);
}

static void add_verdict(struct queue *queue, uint32_t id, uint32_t verdict, uint32_t priority,
                        const void *bytes, size_t length) {
	if (queue->verdicts_size + length + 64 > sizeof queue->verdicts)
		queue_flush(queue);
	struct nlmsghdr *message =
		nfq_nlmsg_put(queue->verdicts + queue->verdicts_size, NFQNL_MSG_VERDICT, queue->number);
	nfq_nlmsg_verdict_put(message, (int)id, (int)verdict);
	if (priority)
		mnl_attr_put_u32(message, NFQA_PRIORITY, htonl(priority));
	if (length)
		nfq_nlmsg_verdict_put_pkt(message, bytes, (uint32_t)length);
	queue->verdicts_size += message->nlmsg_len;
}

void queue_verdict(struct queue *queue, uint32_t id, enum queue_verdict verdict) {
	add_verdict(queue, id, verdict, 0, NULL, 0);
}

void queue_accept_as(struct queue *queue, uint32_t id, uint32_t priority, const void *bytes, size_t length) {
	add_verdict(queue, id, QUEUE_ACCEPT, priority, bytes, length);
}

void queue_verdict_with(struct queue *queue, uint32_t id, enum queue_verdict verdict, uint32_t priority) {
	add_verdict(queue, id, verdict, priority, NULL, 0);
}

void queue_request(struct queue *queue, const struct nlmsghdr *request) {
	if (queue->verdicts_size + request->nlmsg_len > sizeof queue->verdicts)
		queue_flush(queue);
	memcpy(queue->verdicts + queue->verdicts_size, request, request->nlmsg_len);
	queue->verdicts_size += request->nlmsg_len;
}

static void take_aggregates(struct queue *queue, bool whole) {
	struct nlmsghdr *message =
		nfq_nlmsg_put(queue->verdicts + queue->verdicts_size, NFQNL_MSG_CONFIG, queue->number);
	mnl_attr_put_u32(message, NFQA_CFG_FLAGS, htonl(whole ? NFQA_CFG_F_GSO : 0));
	mnl_attr_put_u32(message, NFQA_CFG_MASK, htonl(NFQA_CFG_F_GSO));
	queue->verdicts_size += message->nlmsg_len;
}

/* The kernel carries these out in turn, within one call, so hardly any other packet is split as well. */
void queue_split(struct queue *queue, uint32_t id) {
	queue_flush(queue);
	take_aggregates(queue, false);
	add_verdict(queue, id, NF_QUEUE_NR((uint32_t)queue->number), 0, NULL, 0);
	take_aggregates(queue, true);
	queue_flush(queue);
}

bool queue_is_empty(const struct queue *queue) {
	return netlink_is_empty(queue->socket);
}

void queue_flush(struct queue *queue) {
	if (queue->verdicts_size && queue->socket)
		mnl_socket_sendto(queue->socket, queue->verdicts, queue->verdicts_size);
	queue->verdicts_size = 0;
}
