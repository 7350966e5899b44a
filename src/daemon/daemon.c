/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/daemon.h"

#include "base/privilege.h"
#include "daemon/adoption.h"
#include "daemon/notifier.h"
#include "daemon/output.h"
#include "daemon/quotas.h"
#include "daemon/state.h"

#include <errno.h>
#include <unistd.h>

#define AWAIT_LOCK_MS (5 * SECOND_MS) /* a command that works without the daemon may hold it */

void daemon_init(struct daemon *daemon, struct config *config) {
	*daemon =
		(struct daemon){ .config = config, .injector = { .v4 = -1, .v6 = -1 }, .state.lock_fd = -1 };
	daemon->state.attachments = must(json_object());
	daemon->cluster.facts = must(json_object());
	TAILQ_INIT(&daemon->calls);
	world_init(&daemon->world, output_judged, daemon);
	daemon->world.kernel = &quotas_kernel;
}

void daemon_read_clock(struct daemon *daemon) {
	daemon->parser.waited_ms = 0;
	daemon->world.now_ms = boot_clock_ms() + daemon->state.facts.clock_offset_ms;
}

int daemon_need_privilege(void) {
	bool admin = privilege_held() & CAPABILITY(CAP_NET_ADMIN),
	     raw = privilege_held() & CAPABILITY(CAP_NET_RAW);
	if (admin && raw)
		return 0;
	return fail("this needs %s%s%s\n  fix: run it as root, or through egwd.service",
	            admin ? "" : "CAP_NET_ADMIN", admin || raw ? "" : " and ", raw ? "" : "CAP_NET_RAW");
}

int daemon_open_nft(struct daemon *daemon, int inherited) {
	int error = nft_open(&daemon->nft, inherited);
	if (error == -EPERM)
		return fail("CAP_NET_ADMIN does not reach this network namespace\n  fix: run it as root");
	if (error)
		return fail("the kernel has no nftables: %s\n  fix: load nf_tables (CONFIG_NF_TABLES)",
		            strerror(-error));
	error = machine_open(&daemon->machine);
	return error ? fail("cannot list the interfaces: %s", strerror(-error)) : 0;
}

char *daemon_try_load(struct daemon *daemon) {
	const char *folder = daemon->config->state_dir;
	if (daemon->state.lock_fd == -1)
		daemon->state.lock_fd = store_lock(folder, AWAIT_LOCK_MS);
	if (daemon->state.lock_fd == -EWOULDBLOCK)
		return must_format(
			"another egwd is already running with %s\n  fix: stop it first, or use `egwd reload`",
			folder);
	if (daemon->state.lock_fd < 0)
		return must_format("%s: %s\n  fix: set state_dir to a folder that this user may write",
		                   folder, strerror(-daemon->state.lock_fd));
	char *fault = NULL;
	daemon->state.store = store_open_writer(folder, daemon->state.lock_fd, &fault);
	return fault ? fault : state_load(daemon);
}

int daemon_load(struct daemon *daemon) {
	AUTO_FREE char *fault = daemon_try_load(daemon);
	return fault ? fail("%s", fault) : 0;
}

void daemon_free(struct daemon *daemon) {
	parser_stop(&daemon->parser);
	queue_close(&daemon->judge_queue);
	queue_close(&daemon->lease_queue);
	conntrack_close(&daemon->conntrack);
	injector_close(&daemon->injector);
	machine_close(&daemon->machine);
	nft_close(&daemon->nft);
	elements_free(&daemon->rules.layout);
	elements_free(&daemon->rules.containment);
	store_close(daemon->state.store);
	release_fd(&daemon->state.lock_fd);
	json_decref(daemon->state.attachments);
	adoption_free(daemon);
	json_decref(daemon->cluster.facts);
	json_decref(daemon->cluster.faults);
	free(daemon->state.meters);
	free(daemon->state.fault);
	free(daemon->marks_due);
	notifier_close(daemon);
	output_close(daemon->output);
	world_free(&daemon->world);
	config_free(daemon->config);
}
