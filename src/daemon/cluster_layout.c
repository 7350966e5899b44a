/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Nodes that join, and pods that are exempted. A node chose its own addresses, so they are checked here. */
#include "daemon/adoption.h"
#include "daemon/cluster.h"
#include "daemon/enact.h"
#include "daemon/lockout.h"
#include "daemon/output.h"
#include "daemon/rules.h"
#include "policy/claim.h"
#include "policy/cluster.h"
#include "policy/reach.h"

json_t *cluster_fact(const struct daemon *daemon, const char *key) {
	return json_object_get(daemon->cluster.facts, key);
}

void cluster_set_fact(struct daemon *daemon, const char *key, json_t *value) {
	if (value) {
		store_put(daemon->state.store, TABLE_FACTS, json_pack("[so]", key, json_deep_copy(value)));
		json_object_set_new(daemon->cluster.facts, key, value);
	} else if (json_object_del(daemon->cluster.facts, key) == 0) {
		store_delete(daemon->state.store, TABLE_FACTS, json_string(key));
	}
	daemon->state.unsaved = true;
}

static bool take_address(const json_t *text, struct address *out) {
	if (!json_is_string(text) || !address_parse(json_string_value(text), out))
		return false;
	*out = address_unmapped(out);
	return true;
}

static struct joining joining_from(const char *name, const json_t *node) {
	struct joining joining = { .name = name,
		                   .interface = get_text(node, "interface"),
		                   .shared = json_is_true(json_object_get(node, "shared")),
		                   .unlabelled = json_is_true(json_object_get(node, "unlabelled")) };
	JSON_EACH(address, json_object_get(node, "addresses"))
		if (joining.address_count < COUNT(joining.addresses))
			joining.address_count +=
				take_address(address, &joining.addresses[joining.address_count]);
	return joining;
}

/* Returns those that it could exempt. */
static json_t *exempt_only(struct config *config, json_t *addresses) {
	json_t *exempted = must(json_array());
	struct address address;
	config_clear_exemptions(config);
	JSON_EACH(text, addresses)
		if (take_address(text, &address) && config_exempt(config, &address))
			json_array_append(exempted, text);
	return exempted;
}

static void list_dedicated_links(struct cluster_config *cluster, const json_t *decided) {
	cluster->dedicated_link_count = 0;
	free(cluster->dedicated_links);
	cluster->dedicated_links = NULL;
	for (char **name = cluster->links; *name; name++)
		if (json_is_true(json_object_get(decided, *name)))
			text_copy(APPEND(cluster->dedicated_links, cluster->dedicated_link_count)->name,
			          IFNAMSIZ, *name);
}

/* Each is decided once. Early in a boot no interface has the default route yet, and all would seem safe. */
void cluster_close_links(struct daemon *daemon) {
	struct cluster_config *cluster = daemon->config->cluster;
	const json_t *before = cluster_fact(daemon, "cluster.links");
	AUTO_JSON json_t *decided = must(json_object());
	for (char **name = cluster->links; *name; name++)
		if (json_object_get(before, *name))
			json_object_set(decided, *name, json_object_get(before, *name));
		else if (!strpbrk(*name, "*?[") && if_nametoindex(*name))
			json_object_set_new(decided, *name, json_boolean(!lockout_threatens(daemon, *name)));
	if (before ? json_equal(before, decided) : !json_object_size(decided))
		return;
	cluster_set_fact(daemon, "cluster.links", json_incref(decided));
	list_dedicated_links(cluster, decided);
	rules_update(daemon);
}

bool cluster_lacks_label(const struct daemon *daemon, const char *node) {
	const struct node_config *config = claimed_node(daemon->config, node);
	const json_t *known = json_object_get(cluster_fact(daemon, "cluster.nodes"), node);
	return config && config->joined && json_is_true(json_object_get(known, "unlabelled"));
}

void cluster_extend(const struct daemon *daemon, struct config *config, struct report *report) {
	const char *name;
	json_t *node;
	if (!config->cluster)
		return;
	json_object_foreach(cluster_fact(daemon, "cluster.nodes"), name, node) {
		const struct joining joining = joining_from(name, node);
		if (!claimed_node(config, name) && !config_join(config, &joining, report))
			fprintf(report->to,
			        "%s: error: the cluster's node %s no longer fits\n  fix: undo that change, "
			        "or "
			        "`egwd detach %s`\n",
			        config->path, name, name);
	}
	list_dedicated_links(config->cluster, cluster_fact(daemon, "cluster.links"));
	json_decref(exempt_only(config, cluster_fact(daemon, "cluster.exempt")));
}

void cluster_load(struct daemon *daemon, json_t *facts) {
	const char *key;
	json_t *value;
	json_object_foreach(facts, key, value)
		if (strncmp(key, "cluster", strlen("cluster")) == 0)
			json_object_set(daemon->cluster.facts, key, value);
	cluster_extend(daemon, daemon->config, &(struct report){ .to = stderr });
}

static bool has_cluster(struct call *call) {
	if (!call->daemon->config->cluster)
		call_finish(call, EXIT_FAILURE, "the daemon's configuration has no `cluster`; reload it");
	return call->daemon->config->cluster;
}

/* Why governing this address would cut off someone who is not the node, or NULL. */
static const char *objection_to(struct daemon *daemon, const struct address *address) {
	const struct config *config = daemon->config;
	bool inside = !config->cluster->network_count;
	EACH(network, config->cluster->networks, config->cluster->network_count)
		inside |= range_holds(network, address);
	if (!inside)
		return "is outside the cluster's `networks`";
	if (machine_has_address(&daemon->machine, address))
		return "is the control node's";
	if (address_among(address, config->resolvers, config->resolver_count))
		return "is a resolver's";
	if (machine_default_router_is(&daemon->machine, address))
		return "is the default router's";
	return lockout_is_logged_in(address) ? "has an SSH connection to the control node" : NULL;
}

static void tell_of(struct call *call, const char *what, const struct sandbox *node) {
	json_t *event = event_about(what, node);
	put_text(event, "interface", node->config->interface.name);
	put_text(event, "by", call->by);
	output_event(call->daemon, event);
}

/* Chooses the interface. Returns a fault for the caller to free, or NULL. */
static char *place(struct daemon *daemon, struct joining *joining, struct interface *interface) {
	if (json_object_size(cluster_fact(daemon, "cluster.nodes")) >= CLUSTER_NODES)
		return must_format("%d nodes have joined already", CLUSTER_NODES);
	if (!joining->address_count)
		return must_copy("it has no InternalIP");
	EACH(address, &joining->addresses[0], joining->address_count) {
		const char *objection = objection_to(daemon, address);
		const char *way = objection ? "" : machine_way_to(&daemon->machine, address);
		if (!objection && !*way)
			objection = "has no route";
		if (!objection && *interface->name && strcmp(way, interface->name) != 0)
			objection = "is not behind the same interface as its other address";
		if (objection)
			return must_format("%s %s", address_text(address).text, objection);
		text_copy(interface->name, sizeof interface->name, way);
	}
	joining->interface = interface->name;
	joining->shared = !matches_any(daemon->config->cluster->links, interface->name) ||
	                  (!link_awaits_node(daemon->config, interface->name) &&
	                   lockout_threatens(daemon, interface->name));
	return NULL;
}

static void remember(struct daemon *daemon, const char *name, json_t *node) {
	json_t *known = cluster_fact(daemon, "cluster.nodes");
	json_t *nodes = known ? json_incref(known) : must(json_object());
	if (node)
		json_object_set_new(nodes, name, node);
	else
		json_object_del(nodes, name);
	cluster_set_fact(daemon, "cluster.nodes", nodes);
}

/* Its addresses stay as they were at first sight. */
static void take_label(struct call *call, const char *name) {
	struct daemon *daemon = call->daemon;
	json_t *node = must(json_copy(json_object_get(cluster_fact(daemon, "cluster.nodes"), name)));
	json_object_del(node, "unlabelled");
	config_label(daemon->config, claimed_node(daemon->config, name));
	remember(daemon, name, node);
	call_after_saving(call, cluster_confirm);
}

void serve_cluster_join(struct call *call) {
	struct daemon *daemon = call->daemon;
	struct joining joining = joining_from(get_text(call->request, "name"), call->request);
	struct interface interface = { "" };
	if (!has_cluster(call))
		return;
	if (!joining.unlabelled && cluster_lacks_label(daemon, joining.name)) {
		take_label(call, joining.name);
		return;
	}
	AUTO_FREE char *fault = place(daemon, &joining, &interface);
	const struct node_config *node = NULL;
	if (!fault) {
		size_t size;
		struct report report = { .to = must(open_memstream(&fault, &size)) };
		node = config_join(daemon->config, &joining, &report);
		fclose(report.to);
	}
	if (!node) {
		call_finish(call, EXIT_USAGE, "%s", fault);
		return;
	}
	tell_of(call, "attach", world_attach(&daemon->world, &node->self));
	rules_update(daemon);
	adoption_sweep(daemon);
	remember(daemon, joining.name,
	         json_pack("{sssbsbsO}", "interface", interface.name, "shared", joining.shared, "unlabelled",
	                   joining.unlabelled, "addresses", json_object_get(call->request, "addresses")));
	call_after_saving(call, cluster_confirm);
}

static void confirm_leave(struct call *call, const char *fault) {
	call_finish(call, fault ? EXIT_FAILURE : EXIT_SUCCESS, "%s is detached%s%s",
	            get_text(call->request, "name"), fault ? ", but that is not saved yet: " : "",
	            fault ? fault : "");
}

static bool has_sandboxes(const struct sandbox *node) {
	return TAILQ_FIRST(&node->members) != node || TAILQ_NEXT(node, membership);
}

bool cluster_serve_leave(struct call *call) {
	struct daemon *daemon = call->daemon;
	const char *name = get_text(call->request, "name");
	if (call->role != ROLE_OPERATOR || !json_object_get(cluster_fact(daemon, "cluster.nodes"), name))
		return false;
	struct sandbox *node = sandbox_named(&daemon->world, name);
	const struct node_config *config = claimed_node(daemon->config, name);
	if (node && config && config->joined) {
		if (node->containment.active || has_sandboxes(node)) {
			call_finish(call, EXIT_FAILURE, "%s %s first", name,
			            node->containment.active ? "is cut off\n  fix: restore it"
			                                     : "has sandboxes\n  fix: detach them");
			return true;
		}
		tell_of(call, "detach", node);
		leases_withdraw(&daemon->world, &node, 1);
		world_detach(&daemon->world, node);
		config_leave(daemon->config, config);
		enact_departure(daemon, node);
	}
	remember(daemon, name, NULL);
	cluster_set_record(daemon, name, NULL);
	call_after_saving(call, confirm_leave);
	return true;
}

void serve_cluster_exempt(struct call *call) {
	struct daemon *daemon = call->daemon;
	if (!has_cluster(call))
		return;
	AUTO_JSON json_t *exempted = exempt_only(daemon->config, json_object_get(call->request, "addresses"));
	rules_update(daemon);
	if (!json_equal(exempted, cluster_fact(daemon, "cluster.exempt")))
		cluster_set_fact(daemon, "cluster.exempt", json_incref(exempted));
	json_t *lifelines = json_object_get(call->request, "lifelines");
	if (json_is_array(lifelines) && !json_equal(lifelines, cluster_fact(daemon, "cluster.lifelines")))
		cluster_set_fact(daemon, "cluster.lifelines", json_incref(lifelines));
	cluster_confirm(call, NULL);
}
