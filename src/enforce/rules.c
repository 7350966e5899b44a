/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/rules.h"

#include "enforce/links.h"
#include "enforce/plan.h"
#include "enforce/ports.h"
#include "judge/departures.h"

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
	replace(&enforcer->rules.containment, plan_containment(enforcer->state));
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
	const struct elements *const lists[] = { layout, &enforcer->rules.containment };
	return ruleset_script(&options, lists, COUNT(lists));
}

static void save_closing(struct enforcer *enforcer) {
	const struct config *config = enforcer->state->config;
	const struct sandbox *member;
	AUTO(elements_free) struct elements planned = { 0 };
	AUTO(elements_free) struct elements closing = { 0 };
	elements_append(&planned, &enforcer->rules.layout);
	/* Any other link is closed as a whole. */
	EACH(node, config->nodes, config->node_count)
		if ((*node)->shared)
			TAILQ_FOREACH(member, &sandbox_named(enforcer->state, (*node)->self.name)->members,
			              membership)
				plan_sandbox(&planned, member);
	EACH(element, planned.items, planned.count) {
		if (element->set == SET_LINKS || element->set == SET_BRIDGES || element->set == SET_OVERLAYS)
			*APPEND(closing.items, closing.count) = *element;
		if (element->set == SET_GUARDED_SUBNETS)
			elements_add_range(&closing, SET_SUBNETS,
			                   &(struct range){ element->address, element->bits }, "");
		if (element->set == SET_GUARDED_SOURCES) {
			elements_add(&closing, SET_SOURCES, element->interface, &element->address, "");
			elements_add(&closing, SET_ADDRESSES, NULL, &element->address, "");
		}
	}
	elements_finish(&closing);
	AUTO_FREE char *script = script_for(enforcer, &closing, NULL);
	enforcer->listener->closing_changed(enforcer->context, script);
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
		save_closing(enforcer);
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
	bool any = false;
	EACH(element, from->items, from->count)
		if ((element->set == SET_SOURCES || element->set == SET_SUBNETS) &&
		    !elements_hold(to, element)) {
			departure_add(enforcer->state, element->interface, element_range(element));
			any = true;
		}
	if (any)
		enforcer->listener->departures_changed(enforcer->context);
}

void rules_change_layout(struct enforcer *enforcer, struct elements *from, struct elements *to) {
	struct elements layout = plan_layout(enforcer->state);
	links_plan(enforcer, &layout, &enforcer->rules.layout);
	ports_plan(enforcer, &layout, &enforcer->rules.layout);
	/* As one change, since an address can pass between a node and a sandbox. */
	elements_append(from, &enforcer->rules.layout);
	elements_append(to, &layout);
	elements_finish(from);
	elements_finish(to);
	note_departures(enforcer, from, to);
	elements_change(&enforcer->nft, from, to);
	replace(&enforcer->rules.layout, layout);
}

int rules_update_containment(struct enforcer *enforcer) {
	struct elements containment = plan_containment(enforcer->state);
	elements_change(&enforcer->nft, &enforcer->rules.containment, &containment);
	replace(&enforcer->rules.containment, containment);
	int error = rules_commit(enforcer);
	if (!error && links_digest(enforcer) != enforcer->rules.cut_digest)
		rules_cut_devices(enforcer);
	save_closing(enforcer);
	return error;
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
