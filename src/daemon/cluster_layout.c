/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Nodes that join, and pods that are exempted. A node chose its own addresses, so they are checked here. */
#include "core/additions.h"
#include "daemon/cluster.h"
#include "enforce/apply.h"
#include "enforce/lockout.h"
#include "policy/uniqueness.h"

/* Each is decided once. Early in a boot no interface has the default route yet, and all would seem safe. */
void cluster_close_links(struct core *core) {
	struct cluster_config *cluster = core->config->cluster;
	const json_t *before = json_object_get(core->saver.facts, "cluster.links");
	if (core->config_is_held)
		return;
	AUTO_JSON json_t *decided = must(json_object());
	for (char **name = cluster->links; *name; name++)
		if (json_object_get(before, *name))
			json_object_set(decided, *name, json_object_get(before, *name));
		else if (!strpbrk(*name, "*?[") && if_nametoindex(*name))
			json_object_set_new(decided, *name,
			                    json_boolean(!lockout_threatens(&core->enforcer, *name)));
	if (before ? json_equal(before, decided) : !json_object_size(decided))
		return;
	saver_set_fact(&core->saver, "cluster.links", json_incref(decided));
	list_dedicated_links(cluster, decided);
	apply_change(&core->enforcer, &(struct change){ 0 });
}

static bool has_cluster(struct core *core, struct call *call) {
	if (!core->config->cluster)
		call_finish(call, EXIT_FAILURE, "the daemon's configuration has no `cluster`; reload it");
	return core->config->cluster;
}

/* Why governing this address would cut off someone who is not the node, or NULL. */
static const char *objection_to(struct core *core, const struct address *address) {
	const struct config *config = core->config;
	bool inside = !config->cluster->network_count;
	EACH(network, config->cluster->networks, config->cluster->network_count)
		inside |= range_holds(network, address);
	if (!inside)
		return "is outside the cluster's `networks`";
	if (machine_has_address(&core->enforcer.machine, address))
		return "is the control node's";
	if (address_among(address, config->resolvers, config->resolver_count))
		return "is a resolver's";
	if (machine_default_router_is(&core->enforcer.machine, address))
		return "is the default router's";
	return lockout_is_logged_in(address) ? "has an SSH connection to the control node" : NULL;
}

static void tell_of(struct core *core, struct call *call, const char *what, const struct sandbox *node) {
	struct event_line event = event_begin(what, node, unix_time());
	line_text(&event.line, "interface", node->config->interface.name);
	line_text(&event.line, "by", call->by);
	log_event(&core->log, &event, WEIGHT_NOTICE);
}

/* Chooses the interface. Returns a fault for the caller to free, or NULL. */
static char *place(struct core *core, struct joining *joining, struct interface *interface) {
	if (json_object_size(json_object_get(core->saver.facts, "cluster.nodes")) >= CLUSTER_NODES)
		return must_format("%d nodes have joined already", CLUSTER_NODES);
	if (!joining->address_count)
		return must_copy("it has no InternalIP");
	EACH(address, &joining->addresses[0], joining->address_count) {
		const char *objection = objection_to(core, address);
		const char *way = objection ? "" : machine_way_to(&core->enforcer.machine, address);
		if (!objection && !*way)
			objection = "has no route";
		if (!objection && *interface->name && strcmp(way, interface->name) != 0)
			objection = "is not behind the same interface as its other address";
		if (objection)
			return must_format("%s %s", address_text(address).text, objection);
		text_copy(interface->name, sizeof interface->name, way);
	}
	joining->interface = interface->name;
	joining->shared = !matches_any(core->config->cluster->links, interface->name) ||
	                  (!link_awaits_node(core->config, interface->name) &&
	                   lockout_threatens(&core->enforcer, interface->name));
	return NULL;
}

static void remember(struct core *core, const char *name, json_t *node) {
	json_t *known = json_object_get(core->saver.facts, "cluster.nodes");
	json_t *nodes = known ? json_incref(known) : must(json_object());
	if (node)
		json_object_set_new(nodes, name, node);
	else
		json_object_del(nodes, name);
	saver_set_fact(&core->saver, "cluster.nodes", nodes);
}

/* Its addresses stay as they were at first sight. */
static void take_label(struct core *core, struct call *call, const char *name) {
	json_t *node =
		must(json_copy(json_object_get(json_object_get(core->saver.facts, "cluster.nodes"), name)));
	json_object_del(node, "unlabelled");
	config_label(core->config, claimed_node(core->config, name));
	remember(core, name, node);
	core_after_saving(core, call, cluster_confirm);
}

void serve_cluster_join(struct core *core, struct call *call) {
	struct joining joining = joining_from(get_text(call->request, "name"), call->request);
	struct interface interface = { "" };
	if (!has_cluster(core, call))
		return;
	if (!joining.unlabelled && cluster_lacks_label(&core->saver, joining.name)) {
		take_label(core, call, joining.name);
		return;
	}
	AUTO_FREE char *fault = place(core, &joining, &interface);
	const struct node_config *node = NULL;
	if (!fault) {
		size_t size;
		struct report report = { .to = must(open_memstream(&fault, &size)) };
		node = config_join(core->config, &joining, &report);
		fclose(report.to);
	}
	if (!node) {
		call_finish(call, EXIT_USAGE, "%s", fault);
		return;
	}
	struct change change = { 0 };
	tell_of(core, call, "attach", change_add(&core->enforcer, &change, &node->self));
	apply_change(&core->enforcer, &change);
	remember(core, joining.name,
	         json_pack("{sssbsbsO}", "interface", interface.name, "shared", joining.shared, "unlabelled",
	                   joining.unlabelled, "addresses", json_object_get(call->request, "addresses")));
	core_after_saving(core, call, cluster_confirm);
}

static void confirm_leave(struct core *core, struct call *call, const char *fault) {
	(void)core;
	call_finish(call, fault ? EXIT_FAILURE : EXIT_SUCCESS, "%s is detached%s%s",
	            get_text(call->request, "name"), fault ? ", but that is not saved yet: " : "",
	            fault ? fault : "");
}

static bool has_sandboxes(const struct sandbox *node) {
	return TAILQ_FIRST(&node->members) != node || TAILQ_NEXT(node, membership);
}

bool cluster_serve_leave(struct core *core, struct call *call) {
	const char *name = get_text(call->request, "name");
	if (call->role != ROLE_OPERATOR ||
	    !json_object_get(json_object_get(core->saver.facts, "cluster.nodes"), name))
		return false;
	struct sandbox *node = sandbox_named(&core->state, name);
	const struct node_config *config = claimed_node(core->config, name);
	if (node && config && config->joined) {
		if (node->containment.active || has_sandboxes(node)) {
			call_finish(call, EXIT_FAILURE, "%s %s first", name,
			            node->containment.active ? "is cut off\n  fix: restore it"
			                                     : "has sandboxes\n  fix: detach them");
			return true;
		}
		tell_of(core, call, "detach", node);
		struct change change = { 0 };
		change_remove(&core->enforcer, &change, node);
		config_leave(core->config, config);
		apply_change(&core->enforcer, &change);
	}
	remember(core, name, NULL);
	cluster_set_record(core, name, NULL);
	core_after_saving(core, call, confirm_leave);
	return true;
}

void serve_cluster_exempt(struct core *core, struct call *call) {
	if (!has_cluster(core, call))
		return;
	AUTO_JSON json_t *exempted = exempt_only(core->config, json_object_get(call->request, "addresses"));
	apply_change(&core->enforcer, &(struct change){ 0 });
	if (!json_equal(exempted, json_object_get(core->saver.facts, "cluster.exempt")))
		saver_set_fact(&core->saver, "cluster.exempt", json_incref(exempted));
	json_t *lifelines = json_object_get(call->request, "lifelines");
	if (json_is_array(lifelines) &&
	    !json_equal(lifelines, json_object_get(core->saver.facts, "cluster.lifelines")))
		saver_set_fact(&core->saver, "cluster.lifelines", json_incref(lifelines));
	list_services(core->config->cluster, json_object_get(core->saver.facts, "cluster.lifelines"));
	cluster_confirm(core, call, NULL);
}
