/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/standin.h"

#include "daemon/calls.h"
#include "daemon/enact.h"
#include "daemon/lockout.h"
#include "daemon/output.h"
#include "daemon/rules.h"
#include "daemon/state.h"
#include "judge/containment.h"

#include <errno.h>
#include <unistd.h>

static void release_daemon(struct daemon **daemon) {
	daemon_free(*daemon);
	free(*daemon);
}

static struct daemon *new_daemon(struct config *config) {
	struct daemon *daemon = must_alloc(sizeof *daemon);
	daemon_init(daemon, config);
	output_open(daemon);
	return daemon;
}

int standin_shut(struct daemon *daemon, bool in_doubt) {
	const struct config *config = daemon->config;
	if (nft_count_rules(&daemon->nft))
		return EXIT_SUCCESS;
	daemon->serving = false;
	world_configure(&daemon->world, config);
	rules_plan(daemon);
	if (in_doubt) {
		/* Not as cuts, which the next daemon would take for the operator's. */
		size_t kept = 0;
		EACH(element, daemon->rules.layout.items, daemon->rules.layout.count)
			if (element->set != SET_CONTROL_PORTS)
				daemon->rules.layout.items[kept++] = *element;
		daemon->rules.layout.count = kept;
	}
	AUTO_FREE char *fault = rules_load(daemon);
	return fault ? fail("%s", fault) : EXIT_SUCCESS;
}

static int prepare(struct daemon *daemon) {
	if (daemon_need_privilege() || daemon_open_nft(daemon, -1))
		return EXIT_FAILURE;
	if (!lockout_check(daemon, daemon->config, &(struct report){ .to = stderr }))
		return EXIT_USAGE;
	return EXIT_SUCCESS;
}

int standin_close(struct config *config) {
	AUTO(release_daemon) struct daemon *daemon = new_daemon(config);
	int status = prepare(daemon);
	if (status || nft_count_rules(&daemon->nft))
		return status;
	status = daemon_load(daemon);
	/* Then a daemon is running, and has put the rules back while this waited. */
	if (daemon->state.lock_fd == -EWOULDBLOCK && nft_count_rules(&daemon->nft))
		return EXIT_SUCCESS;
	return standin_shut(daemon, status) | status;
}

int standin_close_blind(const char *state_dir) {
	AUTO(nft_close) struct nft nft = { 0 };
	if (nft_open(&nft, -1) < 0 || nft_count_rules(&nft))
		return EXIT_FAILURE;
	/* Damage elsewhere in the store is no reason to leave the links open. */
	struct store *store = store_open_unchecked(state_dir);
	AUTO_FREE char *closing = state_read_closing(store);
	store_close(store);
	if (!closing)
		return fail("nothing is closed: %s has no readable record of what was governed", state_dir);
	AUTO_FREE char *fault = rules_run(closing);
	AUTO(elements_free) struct elements cuts = { 0 };
	elements_read(&nft, SET_CUT_LINKS, &cuts);
	ruleset_sever(&nft, &cuts, false);
	return fault ? fail("%s", fault) : fail("closed what was governed when egwd last ran");
}

struct local_call {
	struct call call;
	json_t *reply;
};

static void keep_reply(struct call *call, json_t *reply) {
	((struct local_call *)call)->reply = reply;
}

/* The subject may be one that only the store knew. The kernel's sets name the owner of each element. */
static bool contain_by_kernel_sets(struct daemon *daemon, const char *name, bool cut) {
	const struct sandbox *known = sandbox_named(&daemon->world, name);
	const struct sandbox_config *config = known ? known->config : NULL;
	AUTO(elements_free) struct elements found = { 0 };
	AUTO(elements_free) struct elements added = { 0 };
	bool shared = cut && config && sandbox_is_node(known) && config->node->shared;
	elements_read(&daemon->nft, cut && !shared ? SET_LINKS : SET_SOURCES, &found);
	EACH(element, found.items, found.count) {
		const struct sandbox *owner = sandbox_named(&daemon->world, element->owner);
		if ((owner && owner->config) || strcmp(shared ? element->interface : element->owner,
		                                       shared ? config->interface.name : name) != 0)
			continue;
		if (shared) { /* there is no telling which node it is behind */
			elements_add(&added, SET_CUT, NULL, &element->address, name);
			if (element->address.family == AF_INET)
				elements_add(&added, SET_ARP_CUT, NULL, &element->address, name);
		} else if (cut) {
			elements_add(&added, SET_CUT_LINKS, element->interface, NULL, name);
			elements_add(&added, SET_ARP_CUT_LINKS, element->interface, NULL, name);
		} else {
			elements_add(&added, SET_QUARANTINED, NULL, &element->address, name);
		}
	}
	elements_finish(&added);
	elements_change(&daemon->nft, &(struct elements){ 0 }, &added);
	return rules_commit(daemon) && added.count && !config;
}

static json_t *serve(struct daemon *daemon, json_t *request) {
	struct local_call local = { .call = { .daemon = daemon, .request = request, .answer = keep_reply } };
	call_name_caller(&local.call, getuid());
	call_begin(&local.call);
	while (!local.reply)
		state_save_now(daemon);
	return local.reply;
}

/* The world may lack what the store knew, so this only ever adds to the kernel's sets. */
static int contain_without_store(struct daemon *daemon, json_t *request, const char *fault, json_t **reply) {
	const char *name = get_text(request, "name");
	bool cut = strcmp(get_text(request, "command"), "cut") == 0;
	if (!daemon->state.store) {
		daemon->state.store = store_open_unchecked(daemon->config->state_dir);
		free(state_load(daemon));
	}
	store_refuse_writes(daemon->state.store, fault);
	if (standin_shut(daemon, true))
		return EXIT_FAILURE;
	if (!cut && strcmp(get_text(request, "command"), "quarantine") != 0)
		return fail("%s", fault);

	AUTO(elements_free) struct elements in_kernel = { 0 };
	rules_read_containment(daemon, &in_kernel);
	enact_from_kernel(daemon, &in_kernel);
	HASH_EACH(sandbox, daemon->world.sandboxes) /* these have been announced before */
		if (sandbox->containment.active)
			sandbox->containment.since = MAX(sandbox->containment.since, 1);
	rules_plan(daemon);
	elements_free(&daemon->rules.containment);
	rules_update_containment(daemon);
	if (contain_by_kernel_sets(daemon, name, cut))
		fail("%s is %s, but that is not saved: %s", name, cut ? "cut off" : "quarantined", fault);
	else
		*reply = serve(daemon, request);
	elements_free(&daemon->rules.containment);
	rules_read_containment(daemon, &daemon->rules.containment);
	rules_sever(daemon);
	return *reply ? EXIT_SUCCESS : EXIT_FAILURE;
}

int standin_call(struct config *config, int lock_fd, json_t *request, json_t **reply) {
	AUTO(release_daemon) struct daemon *daemon = new_daemon(config);
	daemon->state.lock_fd = lock_fd;
	int status = prepare(daemon);
	if (status)
		return status;
	AUTO_FREE char *fault = daemon_try_load(daemon);
	if (fault)
		return contain_without_store(daemon, request, fault, reply);
	if (standin_shut(daemon, false))
		return EXIT_FAILURE;
	/* Only elements change, so that others' open connections keep their leases. */
	rules_plan(daemon);
	elements_free(&daemon->rules.containment);
	rules_read_containment(daemon, &daemon->rules.containment);
	enact_from_kernel(daemon, &daemon->rules.containment);
	enact_pending(daemon);
	rules_update_containment(daemon);
	rules_sever(daemon);
	*reply = serve(daemon, request);
	return EXIT_SUCCESS;
}

int standin_teardown(void) {
	AUTO(release_daemon) struct daemon *daemon = new_daemon(NULL);
	if (daemon_need_privilege() || daemon_open_nft(daemon, -1))
		return EXIT_FAILURE;
	/* A running daemon owns the guard table, so this fails as a whole. */
	int error = ruleset_remove(&daemon->nft);
	if (error == -EPERM)
		return fail("egwd is running, and would put its rules back\n  fix: stop it first: systemctl "
		            "stop egwd");
	return error ? fail("cannot remove the rules: %s", strerror(-error)) : EXIT_SUCCESS;
}
