/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/enforcer.h"

#include "base/privilege.h"

#include <errno.h>

#define HEADERS_SIZE 128 /* all that a lease needs of a packet */

int need_capabilities(void) {
	bool admin = privilege_held() & CAPABILITY(CAP_NET_ADMIN),
	     raw = privilege_held() & CAPABILITY(CAP_NET_RAW);
	if (admin && raw)
		return 0;
	return fail("this needs %s%s%s\n  fix: run it as root, or through egwd.service",
	            admin ? "" : "CAP_NET_ADMIN", admin || raw ? "" : " and ", raw ? "" : "CAP_NET_RAW");
}

int enforcer_open(struct enforcer *enforcer, int nft_socket) {
	int error = nft_open(&enforcer->nft, nft_socket);
	if (error == -EPERM)
		return fail("CAP_NET_ADMIN does not reach this network namespace\n  fix: run it as root");
	if (error)
		return fail("the kernel has no nftables: %s\n  fix: load nf_tables (CONFIG_NF_TABLES)",
		            strerror(-error));
	error = machine_open(&enforcer->machine);
	return error ? fail("cannot list the interfaces: %s", strerror(-error)) : 0;
}

int enforcer_listen(struct enforcer *enforcer, const struct config *config, int judge_socket,
                    int lease_socket) {
	int error = queue_open(&enforcer->judge_queue, config->queue, QUEUE_WHOLE_PACKETS, judge_socket);
	if (!error)
		error = queue_open(&enforcer->lease_queue, config->queue + 1, HEADERS_SIZE, lease_socket);
	/* Without what a throttle held, its senders would wait for a timeout of up to two minutes. */
	if (!error && lease_socket >= 0)
		queue_rewind(&enforcer->lease_queue);
	if (error == -EPERM || error == -EBUSY)
		return fail("queue %u or %u is taken: is another egwd already running?\n  fix: stop that "
		            "one, or if it is another program, set `queue` in %s",
		            config->queue, config->queue + 1, config->path);
	if (error)
		return fail("the kernel has no NFQUEUE: %s\n  fix: load nfnetlink_queue "
		            "(CONFIG_NETFILTER_NETLINK_QUEUE)",
		            strerror(-error));
	error = copies_open(&enforcer->copies, copies_group(config->queue));
	if (error) {
		netlink_close(&enforcer->copies);
		fail("new connections will be slower without NFLOG group %u: %s\n  fix: load nfnetlink_log, "
		     "or if another "
		     "program has that group, set `queue` in %s",
		     copies_group(config->queue), strerror(-error), config->path);
	}
	error = conntrack_open(&enforcer->conntrack, mnl_socket_get_portid(enforcer->judge_queue.socket));
	if (error)
		return fail(
			"cannot reach conntrack: %s\n  fix: load nf_conntrack_netlink (CONFIG_NF_CT_NETLINK)",
			strerror(-error));
	error = injector_open(&enforcer->injector, config->packet_bit);
	if (error)
		return fail("cannot open a raw socket: %s\n  fix: allow AF_INET, AF_INET6 and CAP_NET_RAW",
		            strerror(-error));
	enforcer->listening = true;
	return 0;
}

void enforcer_close(struct enforcer *enforcer) {
	queue_close(&enforcer->judge_queue);
	queue_close(&enforcer->lease_queue);
	turns_clear(&enforcer->turns);
	netlink_close(&enforcer->copies);
	conntrack_close(&enforcer->conntrack);
	injector_close(&enforcer->injector);
	machine_close(&enforcer->machine);
	nft_close(&enforcer->nft);
	elements_free(&enforcer->rules.layout);
	elements_free(&enforcer->rules.cuts);
	free(enforcer->marks_due.flows);
}

void enforcer_read_clock(struct enforcer *enforcer) {
	enforcer->state->now_ms = boot_clock_ms() + enforcer->state->run.clock_offset_ms;
}

void enforcer_warn(struct enforcer *enforcer, const char *format, ...) {
	FORMAT_ARGUMENTS(text, format);
	enforcer->listener->warn(enforcer->context, text);
}
