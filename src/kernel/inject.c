/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "kernel/inject.h"

#include "base/spool.h"

#include <errno.h>
#include <sched.h>
#include <string.h>

static int open_raw(int family, uint32_t mark) {
	/* Packets for a neighbour that does not answer wait in here, and must not crowd out the others. */
	int fd = socket(family, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, IPPROTO_RAW), room = 16 * MIB;
	if (fd < 0)
		return -errno;
	if (setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &room, sizeof room) < 0)
		setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
	if (setsockopt(fd, SOL_SOCKET, SO_MARK, &mark, sizeof mark) == 0)
		return fd;
	int error = -errno;
	release_fd(&fd);
	return error;
}

/* In the spool, only as long as its packet. */
struct parcel {
	struct address to;
	uint16_t length;
	uint8_t packet[1280];
};

/* Whatever else wants this core goes first. On a busy one, each yield costs a whole time slice. */
#define PARCELS_BETWEEN_YIELDS 32

static uint64_t send_parcels(const void *context, const char *bytes, size_t size) {
	const struct injector *injector = context;
	const size_t head = offsetof(struct parcel, packet);
	struct parcel parcel;
	for (size_t at = 0, sent = 0; at < size; at += head + parcel.length) {
		memcpy(&parcel, bytes + at, head);
		inject(injector, &parcel.to, bytes + at + head, parcel.length);
		if (++sent % PARCELS_BETWEEN_YIELDS == 0 && !injector->closing)
			sched_yield();
	}
	return 0;
}

int injector_open(struct injector *injector, uint32_t mark) {
	*injector = (struct injector){ .v4 = open_raw(AF_INET, mark), .v6 = open_raw(AF_INET6, mark) };
	if (injector->v4 < 0)
		return injector->v4;
	return injector->v6 < 0 && injector->v6 != -EAFNOSUPPORT ? injector->v6 : 0;
}

void injector_close(struct injector *injector) {
	injector->closing = true;
	spool_close(injector->aside);
	injector->aside = NULL;
	release_fd(&injector->v4);
	release_fd(&injector->v6);
}

void inject(const struct injector *injector, const struct address *to, const void *packet, size_t length) {
	if (to->family == AF_INET) {
		struct sockaddr_in peer = { .sin_family = AF_INET };
		memcpy(&peer.sin_addr, to->bytes, sizeof peer.sin_addr);
		sendto(injector->v4, packet, length, 0, (struct sockaddr *)&peer, sizeof peer);
	} else {
		struct sockaddr_in6 peer = { .sin6_family = AF_INET6, .sin6_addr = address_in6(to) };
		sendto(injector->v6, packet, length, 0, (struct sockaddr *)&peer, sizeof peer);
	}
}

void inject_aside(struct injector *injector, const struct address *to, const void *packet, size_t length) {
	struct parcel parcel;
	parcel.to = *to;
	parcel.length = (uint16_t)MIN(length, sizeof parcel.packet);
	memcpy(parcel.packet, packet, parcel.length);
	if (!injector->aside)
		injector->aside = spool_open_to(send_parcels, injector);
	if (parcel.length < length ||
	    !spool_put(injector->aside, &parcel, offsetof(struct parcel, packet) + length, true))
		inject(injector, to, packet, length);
}
