/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/inheritance.h"

#include <systemd/sd-daemon.h>
#include <unistd.h>

#define QUEUE_NAME "queue"
#define DISCARD_WITHIN_US 5000000

struct inherited {
	int nft, judge_queue, lease_queue;
};

static char *lease_queue_name(const struct config *config) {
	return must_format(QUEUE_NAME "%u-leases", config->queue);
}

static void unstore(const char *name) {
	sd_notifyf(0, "FDSTOREREMOVE=1\nFDNAME=%s", name);
	sd_notify_barrier(0, DISCARD_WITHIN_US);
}

/* systemd has closed it too when this returns, so whatever it held is free. */
static void discard(int fd, const char *name) {
	close(fd);
	unstore(name);
}

/* A socket unit's come first, so egwd-guard.socket wins over a stored one. */
static struct inherited take_sockets(const char *judge_name, const char *lease_name) {
	struct inherited inherited = { -1, -1, -1 };
	AUTO_FREE char **names = NULL;
	int count = sd_listen_fds_with_names(true, &names);
	for (int i = 0; i < count; i++) {
		int fd = SD_LISTEN_FDS_START + i;
		if (strcmp(names[i], judge_name) == 0)
			inherited.judge_queue = fd;
		else if (strcmp(names[i], lease_name) == 0)
			inherited.lease_queue = fd;
		else if (inherited.nft < 0 && strncmp(names[i], QUEUE_NAME, strlen(QUEUE_NAME)) != 0 &&
		         sd_is_socket(fd, AF_NETLINK, 0, -1) > 0)
			inherited.nft = fd;
		else
			discard(fd, names[i]);
		free(names[i]);
	}
	return inherited;
}

static bool store(const struct mnl_socket *socket, const char *name) {
	AUTO_FREE char *message = must_format("FDSTORE=1\nFDNAME=%s\nFDPOLL=0", name);
	return sd_pid_notify_with_fds(0, 0, message, &(int){ mnl_socket_get_fd(socket) }, 1) > 0;
}

int inheritance_open(struct enforcer *enforcer, const struct config *config) {
	AUTO_FREE char *judge_name = must_format(QUEUE_NAME "%u", config->queue);
	AUTO_FREE char *lease_name = lease_queue_name(config);
	const struct inherited inherited = take_sockets(judge_name, lease_name);
	if (enforcer_open(enforcer, inherited.nft))
		return EXIT_FAILURE;
	if (inherited.nft < 0)
		store(enforcer->nft.socket, "nftables");
	if (enforcer_listen(enforcer, config, inherited.judge_queue, inherited.lease_queue))
		return EXIT_FAILURE;
	enforcer->nft.keeping_hooks = inherited.judge_queue >= 0;
	enforcer->queue_is_kept =
		inherited.judge_queue >= 0 || store(enforcer->judge_queue.socket, judge_name);
	if (inherited.lease_queue < 0)
		store(enforcer->lease_queue.socket, lease_name);
	return 0;
}

void inheritance_give_up(const struct config *config) {
	AUTO_FREE char *name = lease_queue_name(config);
	unstore(name);
}
