/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "core/offline.h"

#include "core/closing.h"
#include "core/containment.h"
#include "enforce/apply.h"
#include "enforce/lockout.h"
#include "enforce/plan.h"
#include "enforce/rules.h"
#include "judge/membership.h"

#include <errno.h>
#include <unistd.h>

int offline_shut(struct core *core, bool in_doubt) {
	const struct config *config = core->config;
	if (nft_count_rules(&core->enforcer.nft))
		return EXIT_SUCCESS;
	core->enforcer.listening = false;
	state_configure(&core->state, config);
	rules_plan(&core->enforcer);
	if (in_doubt) {
		/* Not as cuts, which the next daemon would take for the operator's. */
		size_t kept = 0;
		EACH(element, core->enforcer.rules.layout.items, core->enforcer.rules.layout.count)
			if (element->set != SET_CONTROL_PORTS)
				core->enforcer.rules.layout.items[kept++] = *element;
		core->enforcer.rules.layout.count = kept;
	}
	AUTO_FREE char *fault = rules_load(&core->enforcer);
	return fault ? fail("%s", fault) : EXIT_SUCCESS;
}

static int prepare(struct core *core) {
	if (need_capabilities() || enforcer_open(&core->enforcer, -1))
		return EXIT_FAILURE;
	if (!lockout_check(&core->enforcer, core->config, &(struct report){ .to = stderr }))
		return EXIT_USAGE;
	return EXIT_SUCCESS;
}

int offline_close(struct config *config) {
	AUTO(core_free) struct core own;
	struct core *core = &own;
	core_init(core, config);
	int status = prepare(core);
	if (status || nft_count_rules(&core->enforcer.nft))
		return status;
	AUTO_FREE char *fault = core_load(core);
	status = fault ? fail("%s", fault) : EXIT_SUCCESS;
	/* Then a daemon is running, and has put the rules back while this waited. */
	if (core->saver.lock_fd == -EWOULDBLOCK && nft_count_rules(&core->enforcer.nft))
		return EXIT_SUCCESS;
	return offline_shut(core, status) | status;
}

int offline_close_blind(const char *state_dir) {
	AUTO(nft_close) struct nft nft = { 0 };
	if (nft_open(&nft, -1) < 0 || nft_count_rules(&nft))
		return EXIT_FAILURE;
	AUTO_FREE char *closing = closing_read(state_dir);
	if (!closing)
		return fail("nothing is closed: %s has no readable record of what was governed", state_dir);
	AUTO_FREE char *fault = rules_run(closing);
	AUTO(elements_free) struct elements cuts = { 0 };
	elements_read(&nft, SET_CUT_LINKS, &cuts);
	ruleset_cut_devices(&nft, &cuts, false);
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
static bool contain_by_kernel_sets(struct core *core, const char *name, bool cut) {
	const struct sandbox *known = sandbox_named(&core->state, name);
	const struct sandbox_config *config = known ? known->config : NULL;
	AUTO(elements_free) struct elements found = { 0 };
	AUTO(elements_free) struct elements added = { 0 };
	bool shared = cut && is_on_shared_link(config) && sandbox_is_node(known);
	if (cut && !shared)
		elements_read(&core->enforcer.nft, SET_LINKS, &found);
	else
		rules_read_sources(&core->enforcer, &found);
	EACH(element, found.items, found.count) {
		const struct sandbox *owner = sandbox_named(&core->state, element->owner);
		if ((owner && owner->config) || strcmp(shared ? element->interface : element->owner,
		                                       shared ? config->interface.name : name) != 0)
			continue;
		if (shared) { /* there is no telling which node it is behind */
			plan_contained_range(&added, SET_CUT, element_range(element), name);
		} else if (cut) {
			elements_add(&added, SET_CUT_LINKS, element->interface, NULL, name);
			elements_add(&added, SET_ARP_CUT_LINKS, element->interface, NULL, name);
		} else {
			plan_contained_range(&added, SET_QUARANTINED, element_range(element), name);
		}
	}
	elements_finish(&added);
	elements_change(&core->enforcer.nft, &(struct elements){ 0 }, &added);
	return rules_commit(&core->enforcer) == 0 && added.count && !config;
}

static json_t *serve(struct core *core, json_t *request) {
	struct local_call local = { .call = { .request = request, .answer = keep_reply } };
	call_name_caller(&local.call, getuid());
	bool contains = call_asks(&local.call, "quarantine") || call_asks(&local.call, "cut");
	(contains ? serve_contain : serve_lift)(core, &local.call);
	while (!local.reply)
		core_save_now(core);
	return local.reply;
}

static void apply_again(struct core *core, const struct elements *in_kernel) {
	rules_replace_containment(&core->enforcer, in_kernel);
	core->state.containment_pending = true;
	apply_containment(&core->enforcer);
}

/* The state may lack what the store knew, so this only ever adds to the kernel's sets. */
static int contain_without_store(struct core *core, json_t *request, const char *fault, json_t **reply) {
	const char *name = get_text(request, "name");
	bool cut = strcmp(get_text(request, "command"), "cut") == 0;
	if (!core->saver.store) {
		core->saver.store = store_open_unchecked(core->config->state_dir);
		free(core_load(core));
	}
	store_refuse_writes(core->saver.store, fault);
	if (offline_shut(core, true))
		return EXIT_FAILURE;
	if (!cut && strcmp(get_text(request, "command"), "quarantine") != 0)
		return fail("%s", fault);

	AUTO(elements_free) struct elements in_kernel = { 0 };
	rules_read_containment(&core->enforcer, &in_kernel);
	apply_found_containment(&core->enforcer, &in_kernel);
	HASH_EACH(sandbox, core->state.sandboxes) /* these have been announced before */
		sandbox->containment.untold = false;
	apply_again(core, &(struct elements){ 0 });
	if (contain_by_kernel_sets(core, name, cut))
		fail("%s is %s, but that is not saved: %s", name, cut ? "cut off" : "quarantined", fault);
	else
		*reply = serve(core, request);
	elements_free(&core->enforcer.rules.cuts);
	rules_read_containment(&core->enforcer, &core->enforcer.rules.cuts);
	rules_cut_devices(&core->enforcer);
	return *reply ? EXIT_SUCCESS : EXIT_FAILURE;
}

int offline_call(struct config *config, int lock_fd, json_t *request, json_t **reply) {
	AUTO(core_free) struct core own;
	struct core *core = &own;
	core_init(core, config);
	core->saver.lock_fd = lock_fd;
	int status = prepare(core);
	if (status)
		return status;
	AUTO_FREE char *fault = core_load(core);
	if (fault)
		return contain_without_store(core, request, fault, reply);
	if (offline_shut(core, false))
		return EXIT_FAILURE;
	/* Only elements change, so that others' open connections keep their leases. */
	AUTO(elements_free) struct elements in_kernel = { 0 };
	rules_read_containment(&core->enforcer, &in_kernel);
	apply_found_containment(&core->enforcer, &in_kernel);
	apply_again(core, &in_kernel);
	rules_cut_devices(&core->enforcer);
	*reply = serve(core, request);
	return EXIT_SUCCESS;
}

int offline_teardown(void) {
	AUTO(enforcer_close) struct enforcer enforcer = { ENFORCER_INIT };
	if (need_capabilities() || enforcer_open(&enforcer, -1))
		return EXIT_FAILURE;
	/* A running daemon owns the guard table, so this fails as a whole. */
	int error = ruleset_remove(&enforcer.nft);
	if (error == -EPERM)
		return fail("egwd is running, and would put its rules back\n  fix: stop it first: systemctl "
		            "stop egwd");
	return error ? fail("cannot remove the rules: %s", strerror(-error)) : EXIT_SUCCESS;
}
