/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "daemon/rules.h"

#include "daemon/adoption.h"
#include "daemon/links.h"
#include "daemon/output.h"
#include "daemon/quotas.h"
#include "daemon/sources.h"
#include "daemon/state.h"
#include "judge/judge.h"
#include "policy/cluster.h"

#include <errno.h>

#define RESTORE_EVERY_MS 100
#define RETRY_EVERY_MS SECOND_MS
#define DHCP_SERVER_PORT 67

static void govern(struct elements *layout, enum set set, const struct interface *interface,
                   const char *owner) {
	elements_add(layout, set, interface->name, NULL, owner);
	elements_add(layout, SET_GUARDED_INTERFACES, interface->name, NULL, "");
}

static void plan_sources(struct elements *layout, const struct sandbox_config *sandbox) {
	EACH(address, sandbox->addresses, sandbox->address_count) {
		elements_add(layout, SET_SOURCES, sandbox->interface.name, address, sandbox->name);
		elements_add(layout, SET_ADDRESSES, NULL, address, "");
		if (sandbox->lifelines)
			elements_add(layout, SET_SUPERVISED, NULL, address, sandbox->name);
		if (sandbox->node && sandbox->node->shared)
			elements_add(layout, SET_GUARDED_SOURCES, sandbox->interface.name, address, "");
	}
}

static void plan_control_port(struct elements *layout, const struct node_config *node,
                              const struct address *address, const struct port *port) {
	struct element *element =
		elements_add(layout, SET_CONTROL_PORTS, node->self.interface.name, address, node->self.name);
	element->protocol = port->protocol;
	element->port = port->number;
}

static void plan_node(struct elements *layout, const struct node_config *node) {
	const struct sandbox_config *self = &node->self;
	if (!node->shared)
		govern(layout, SET_LINKS, &self->interface, self->name);
	EACH(overlay, node->overlays, node->overlay_count)
		govern(layout, SET_OVERLAYS, overlay, "");
	plan_sources(layout, self);
	if (node->overlay_count) {
		elements_add(layout, SET_CARRIED, NULL, NULL, self->name)->mark = carrier_of(node);
		EACH(address, self->addresses, self->address_count)
			elements_add(layout, MAP_CARRIERS, NULL, address, self->name)->mark =
				carrier_of(node);
	}
	EACH(port, node->control_ports, node->control_port_count) {
		EACH(address, self->addresses, self->address_count)
			plan_control_port(layout, node, address, port);
		if (port->protocol == IPPROTO_UDP && port->number == DHCP_SERVER_PORT)
			plan_control_port(layout, node, &(struct address){ .family = AF_INET }, port);
	}
}

static struct elements plan_layout(const struct config *config) {
	struct elements layout = { 0 };
	EACH(node, config->nodes, config->node_count)
		plan_node(&layout, *node);
	EACH(sandbox, config->sandboxes, config->sandbox_count)
		plan_sources(&layout, *sandbox);
	EACH(bridge, config->bridges, config->bridge_count) {
		govern(&layout, SET_BRIDGES, &(*bridge)->interface, "");
		EACH(address, (*bridge)->exempt, (*bridge)->exempt_count)
			elements_add(&layout, SET_EXEMPT, NULL, address, "");
	}
	if (config->cluster)
		EACH(link, config->cluster->dedicated_links, config->cluster->dedicated_link_count)
			if (link_awaits_node(config, link->name))
				govern(&layout, SET_LINKS, link, "");
	EACH(resolver, config->resolvers, config->resolver_count)
		elements_add(&layout, SET_RESOLVERS, NULL, resolver, "");
	elements_finish(&layout);
	return layout;
}

static void plan_cut(struct elements *containment, const struct sandbox *node) {
	const struct sandbox *member;
	if (!node->config->node->shared) {
		elements_add(containment, SET_CUT_LINKS, node->config->interface.name, NULL, node->name);
		elements_add(containment, SET_ARP_CUT_LINKS, node->config->interface.name, NULL, node->name);
		return;
	}
	TAILQ_FOREACH(member, &node->members, membership)
		EACH(address, member->config->addresses, member->config->address_count) {
			elements_add(containment, SET_CUT, NULL, address, node->name);
			if (address->family == AF_INET)
				elements_add(containment, SET_ARP_CUT, NULL, address, node->name);
		}
}

static struct elements plan_containment(const struct world *world) {
	struct elements containment = { 0 };
	HASH_EACH(sandbox, world->sandboxes) {
		if (!sandbox->containment.active || !sandbox->config)
			continue;
		if (sandbox_is_node(sandbox))
			plan_cut(&containment, sandbox);
		else
			EACH(address, sandbox->config->addresses, sandbox->config->address_count)
				elements_add(&containment, SET_QUARANTINED, NULL, address, sandbox->name);
	}
	elements_finish(&containment);
	return containment;
}

static void replace(struct elements *current, struct elements next) {
	elements_free(current);
	*current = next;
}

void rules_plan(struct daemon *daemon) {
	AUTO(elements_free) struct elements followed = { 0 };
	links_read(daemon, &followed);
	replace(&daemon->rules.containment, plan_containment(&daemon->world));
	replace(&daemon->rules.layout, plan_layout(daemon->config));
	links_plan(daemon, &daemon->rules.layout, &followed);
}

static char *script_for(const struct daemon *daemon, const struct elements *layout, const char *witness) {
	const struct ruleset_options options = { daemon->config->conntrack_mask, daemon->config->packet_bit,
		                                 witness };
	const struct elements *const lists[] = { layout, &daemon->rules.containment };
	return ruleset_script(&options, lists, COUNT(lists));
}

/* The least that keeps everything shut, for a boot at which the configuration cannot be read. */
static void save_closing(struct daemon *daemon) {
	AUTO(elements_free) struct elements closing = { 0 };
	EACH(element, daemon->rules.layout.items, daemon->rules.layout.count) {
		if (element->set == SET_LINKS || element->set == SET_BRIDGES || element->set == SET_OVERLAYS)
			*APPEND(closing.items, closing.count) = *element;
		if (element->set == SET_GUARDED_SOURCES) {
			elements_add(&closing, SET_SOURCES, element->interface, &element->address, "");
			elements_add(&closing, SET_ADDRESSES, NULL, &element->address, "");
		}
	}
	elements_finish(&closing);
	AUTO_FREE char *script = script_for(daemon, &closing, NULL);
	state_set_closing(daemon, script);
}

void rules_sever(struct daemon *daemon) {
	daemon->rules.severed = links_digest(daemon);
	links_hang_chains(daemon);
}

void rules_follow_devices(struct daemon *daemon) {
	if (links_digest(daemon) != daemon->rules.severed)
		rules_update(daemon);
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

static void check_bridging(struct daemon *daemon) {
	if (daemon->config->bridge_count &&
	    (strcmp(file_words("/proc/sys/net/bridge/bridge-nf-call-iptables").text, "1") != 0 ||
	     strcmp(file_words("/proc/sys/net/bridge/bridge-nf-call-ip6tables").text, "1") != 0))
		output_warn(daemon,
		            "what stays on a bridge is not governed, DNS to a resolver there included\n"
		            "  fix: load br_netfilter, and set net.bridge.bridge-nf-call-iptables and "
		            "-ip6tables to 1");
}

char *rules_load(struct daemon *daemon) {
	AUTO_FREE char *script = script_for(daemon, &daemon->rules.layout,
	                                    daemon->serving ? daemon->state.facts.witness.text : NULL);
	char *fault = rules_run(script);
	if (fault)
		return fault;
	/* That was nft's doing. If another change is hidden in with it, the next step fails. */
	nft_read_changes(&daemon->nft);
	int error = daemon->serving ? ruleset_connect(&daemon->nft, daemon->config->queue) : 0;
	if (error)
		return must_format("the kernel cannot queue packets: %s\n  fix: load nft_queue, or "
		                   "nft_compat and xt_NFQUEUE",
		                   strerror(-error));
	rules_sever(daemon);
	daemon->rules.count = nft_count_rules(&daemon->nft);
	daemon->rules.broken = false;
	if (daemon->serving) {
		save_closing(daemon);
		check_bridging(daemon);
	}
	return NULL;
}

bool rules_commit(struct daemon *daemon) {
	int error = nft_commit(&daemon->nft);
	daemon->rules.broken |= error != 0;
	return !error;
}

void rules_update_containment(struct daemon *daemon) {
	struct elements containment = plan_containment(&daemon->world);
	elements_change(&daemon->nft, &daemon->rules.containment, &containment);
	replace(&daemon->rules.containment, containment);
	if (!rules_commit(daemon)) {
		/* Callers go on to say that it is in force. */
		daemon->rules.retry_ms = 0;
		rules_tend(daemon);
	}
	if (links_digest(daemon) != daemon->rules.severed)
		rules_sever(daemon);
	save_closing(daemon);
}

void rules_update(struct daemon *daemon) {
	struct elements layout = plan_layout(daemon->config);
	links_plan(daemon, &layout, &daemon->rules.layout);
	sources_note_departures(daemon, &layout);
	elements_change(&daemon->nft, &daemon->rules.layout, &layout);
	replace(&daemon->rules.layout, layout);
	rules_update_containment(daemon);
}

void rules_read_containment(struct daemon *daemon, struct elements *out) {
	static const enum set sets[] = { SET_QUARANTINED, SET_CUT_LINKS, SET_CUT, SET_ARP_CUT_LINKS,
		                         SET_ARP_CUT };
	EACH(set, sets, COUNT(sets))
		elements_read(&daemon->nft, *set, out);
	elements_finish(out);
}

void rules_inspect(struct daemon *daemon) {
	enum nft_change change = nft_read_changes(&daemon->nft);
	if (change == NFT_TOUCHED ||
	    (change == NFT_LOST_TRACK && nft_count_rules(&daemon->nft) != daemon->rules.count))
		daemon->rules.broken = true;
}

static char *restore(struct daemon *daemon) {
	if (!daemon->serving)
		return rules_load(daemon);
	quotas_recover(daemon, true);
	/* The guard's elements may have been in the transaction that failed. */
	int error = guard_install(&daemon->nft, daemon->config->packet_bit, &daemon->rules.layout);
	char *fault = error ? must_format("cannot renew table " NFT_GUARD_TABLE ": %s", strerror(-error))
	                    : rules_load(daemon);
	if (!fault)
		adoption_sweep(daemon);
	return fault;
}

void rules_tend(struct daemon *daemon) {
	uint64_t noticed_ms = daemon->world.now_ms;
	if (!daemon->rules.broken || noticed_ms < daemon->rules.retry_ms)
		return;
	AUTO_FREE char *fault = restore(daemon);
	daemon_read_clock(daemon);
	daemon->rules.retry_ms = daemon->world.now_ms + (fault ? RETRY_EVERY_MS : RESTORE_EVERY_MS);
	if (fault) {
		output_warn(daemon, "cannot put the rules back: %s", fault);
	} else if (daemon->serving) {
		json_t *event = event_new("rules_restored");
		put_text(event, "reason", "another program changed or removed egwd's tables");
		put_number(event, "took_ms", daemon->world.now_ms - noticed_ms);
		output_event(daemon, event);
		daemon->rules.restored++;
	}
}
