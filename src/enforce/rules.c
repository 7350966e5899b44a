/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/rules.h"

#include "enforce/links.h"
#include "enforce/plan.h"
#include "enforce/ports.h"
#include "judge/containment.h"

#include <errno.h>

static void replace(struct elements *current, struct elements next) {
	elements_free(current);
	*current = next;
}

void rules_plan(struct enforcer *enforcer) {
	AUTO(elements_free) struct elements followed = { 0 };
	links_read(enforcer, &followed);
	if (enforcer->state->config->bridge_count)
		elements_read(&enforcer->nft, SET_TIES, &followed);
	HASH_EACH(sandbox, enforcer->state->sandboxes)
		containment_note_enacted(sandbox);
	replace(&enforcer->rules.cuts, plan_cuts(enforcer->state));
	replace(&enforcer->rules.layout, plan_layout(enforcer->state));
	links_plan(enforcer, &enforcer->rules.layout, &followed);
	ports_plan(enforcer, &enforcer->rules.layout, &followed);
}

static struct elements with_all_sandboxes(const struct enforcer *enforcer) {
	struct elements all = { 0 };
	elements_append(&all, &enforcer->rules.layout);
	HASH_EACH(sandbox, enforcer->state->sandboxes)
		plan_sandbox(&all, sandbox);
	elements_finish(&all);
	return all;
}

int rules_install_guard(struct enforcer *enforcer) {
	AUTO(elements_free) struct elements all = with_all_sandboxes(enforcer);
	return guard_install(&enforcer->nft, enforcer->state->config->packet_bit, &all);
}

static char *script_for(struct enforcer *enforcer, const struct elements *layout, const char *epoch_counter) {
	const struct ruleset_options options = {
		enforcer->state->config->conntrack_mask, enforcer->state->config->packet_bit, epoch_counter,
		epoch_counter && enforcer->copies ? copies_group(enforcer->state->config->queue) : 0,
		epoch_counter && enforcer->nft.keeping_hooks ? &enforcer->nft : NULL
	};
	const struct elements *const lists[] = { layout, &enforcer->rules.cuts };
	return ruleset_script(&options, lists, COUNT(lists));
}

static void save_closing(struct enforcer *enforcer) {
	AUTO(elements_free) struct elements closing = plan_closing(&enforcer->rules.layout);
	AUTO_FREE char *script = script_for(enforcer, &closing, NULL);
	enforcer->listener->closing_changed(enforcer->context, script);
}

static void save_closing_part(struct enforcer *enforcer, const struct sandbox *sandbox) {
	AUTO(elements_free) struct elements planned = { 0 };
	plan_sandbox(&planned, sandbox);
	AUTO(elements_free) struct elements closing = plan_closing(&planned);
	enforcer->listener->closing_part_changed(enforcer->context, sandbox->name, &closing);
}

static void save_all_closing(struct enforcer *enforcer) {
	save_closing(enforcer);
	HASH_EACH(sandbox, enforcer->state->sandboxes)
		save_closing_part(enforcer, sandbox);
}

void rules_cut_devices(struct enforcer *enforcer) {
	enforcer->rules.cut_digest = links_digest(enforcer);
	links_hang_chains(enforcer);
}

char *rules_run(const char *script) {
	AUTO_FREE char *complaint = NULL;
	int error = ruleset_run(script, &complaint);
	if (error == -ENOENT)
		return must_copy("cannot find nft\n  fix: install the package nftables");
	if (error)
		return must_format("the kernel refused the ruleset: %s\n%s  fix: egwd(8) lists the kernel "
		                   "features that it needs",
		                   strerror(-error), complaint);
	return NULL;
}

static void check_bridging(struct enforcer *enforcer) {
	/* What `egwd exec` lists as a bridge is a veth. */
	if (enforcer->state->config->bridge_count && !enforcer->state->config->of_exec &&
	    (strcmp(file_words("/proc/sys/net/bridge/bridge-nf-call-iptables").text, "1") != 0 ||
	     strcmp(file_words("/proc/sys/net/bridge/bridge-nf-call-ip6tables").text, "1") != 0))
		enforcer_warn(enforcer,
		              "what stays on a bridge is not governed, DNS to a resolver there included\n"
		              "  fix: load br_netfilter, and set net.bridge.bridge-nf-call-iptables and "
		              "-ip6tables to 1");
}

char *rules_load(struct enforcer *enforcer) {
	AUTO(elements_free) struct elements all = with_all_sandboxes(enforcer);
	AUTO_FREE char *script = script_for(
		enforcer, &all, enforcer->listening ? enforcer->state->run.epoch_counter.text : NULL);
	char *fault = enforcer->nft.refused_renewal ? must_copy("the tables hold what is not egwd's")
	                                            : rules_run(script);
	if (fault)
		return fault;
	/* That was nft's doing. If another change is hidden in with it, the next step fails. */
	nft_read_changes(&enforcer->nft);
	int error = enforcer->listening ? ruleset_connect(&enforcer->nft, enforcer->state->config->queue) : 0;
	if (error)
		return must_format("the kernel cannot queue packets: %s\n  fix: load nft_queue, or "
		                   "nft_compat and xt_NFQUEUE",
		                   strerror(-error));
	rules_cut_devices(enforcer);
	enforcer->rules.count = nft_count_rules(&enforcer->nft);
	enforcer->rules.needs_repair = false;
	if (enforcer->listening) {
		save_all_closing(enforcer);
		check_bridging(enforcer);
	}
	return NULL;
}

int rules_commit(struct enforcer *enforcer) {
	int error = nft_commit(&enforcer->nft);
	enforcer->rules.needs_repair |= error != 0;
	return error;
}

static void note_departures(struct enforcer *enforcer, const struct elements *from,
                            const struct elements *to) {
	EACH(element, from->items, from->count)
		if ((element->set == SET_SOURCES || element->set == SET_SUBNETS) &&
		    !elements_hold(to, element))
			enforcer->listener->departed(enforcer->context, element->interface,
			                             element_range(element));
}

static void change_elements(struct enforcer *enforcer, struct elements *from, struct elements *to) {
	elements_append(from, &enforcer->rules.cuts);
	replace(&enforcer->rules.cuts, plan_cuts(enforcer->state));
	elements_append(to, &enforcer->rules.cuts);
	elements_finish(from);
	elements_finish(to);
	elements_change(&enforcer->nft, from, to);
}

static int commit_change(struct enforcer *enforcer, struct sandbox *const *sandboxes, size_t count) {
	int error = rules_commit(enforcer);
	if (!error && links_digest(enforcer) != enforcer->rules.cut_digest)
		rules_cut_devices(enforcer);
	save_closing(enforcer);
	EACH(sandbox, sandboxes, count)
		save_closing_part(enforcer, *sandbox);
	return error;
}

static void append_others(struct elements *out, const struct elements *elements,
                          const struct elements *except) {
	EACH(element, elements->items, elements->count)
		if (!elements_hold(except, element))
			*APPEND(out->items, out->count) = *element;
}

int rules_change_layout(struct enforcer *enforcer, struct sandbox *const *sandboxes, size_t count,
                        struct elements *before) {
	AUTO(elements_free) struct elements after = { 0 };
	EACH(sandbox, sandboxes, count) {
		containment_note_enacted(*sandbox);
		plan_sandbox(&after, *sandbox);
	}
	struct elements layout = plan_layout(enforcer->state);
	links_plan(enforcer, &layout, &enforcer->rules.layout);
	ports_plan(enforcer, &layout, &enforcer->rules.layout);
	/* As one change, since an address can pass between a node and a sandbox. */
	append_others(before, &enforcer->rules.layout, &layout);
	append_others(&after, &layout, &enforcer->rules.layout);
	change_elements(enforcer, before, &after);
	note_departures(enforcer, before, &after);
	replace(&enforcer->rules.layout, layout);
	return commit_change(enforcer, sandboxes, count);
}

int rules_change_containment(struct enforcer *enforcer, struct sandbox *const *sandboxes, size_t count) {
	AUTO(elements_free) struct elements before = { 0 };
	AUTO(elements_free) struct elements after = { 0 };
	EACH(sandbox, sandboxes, count) /* apart, since one may be listed twice */
		plan_containment(&before, *sandbox);
	EACH(sandbox, sandboxes, count) {
		containment_note_enacted(*sandbox);
		plan_containment(&after, *sandbox);
	}
	change_elements(enforcer, &before, &after);
	return commit_change(enforcer, sandboxes, count);
}

void rules_replace_containment(struct enforcer *enforcer, const struct elements *in_kernel) {
	AUTO(elements_free) struct elements all = { 0 };
	rules_plan(enforcer);
	elements_append(&all, &enforcer->rules.cuts);
	HASH_EACH(sandbox, enforcer->state->sandboxes)
		plan_containment(&all, sandbox);
	elements_finish(&all);
	elements_change(&enforcer->nft, in_kernel, &all);
	save_all_closing(enforcer);
}

void rules_read_containment(struct enforcer *enforcer, struct elements *out) {
	static const enum set sets[] = { SET_QUARANTINED, SET_CUT_LINKS, SET_CUT, SET_ARP_CUT_LINKS,
		                         SET_ARP_CUT };
	EACH(set, sets, COUNT(sets))
		elements_read(&enforcer->nft, *set, out);
	elements_finish(out);
}

void rules_read_sources(struct enforcer *enforcer, struct elements *out) {
	AUTO(elements_free) struct elements links = { 0 };
	elements_read(&enforcer->nft, SET_SUBNET_LINKS, &links);
	elements_read(&enforcer->nft, SET_SUBNETS, out);
	EACH(subnet, out->items, out->count)
		EACH(link, links.items, links.count)
			if (strcmp(link->owner, subnet->owner) == 0)
				text_copy(subnet->interface, sizeof subnet->interface, link->interface);
	elements_read(&enforcer->nft, SET_SOURCES, out);
}

void rules_inspect(struct enforcer *enforcer) {
	enum nft_change change = nft_read_changes(&enforcer->nft);
	if (change == NFT_TOUCHED ||
	    (change == NFT_LOST_TRACK && nft_count_rules(&enforcer->nft) != enforcer->rules.count))
		enforcer->rules.needs_repair = true;
}
