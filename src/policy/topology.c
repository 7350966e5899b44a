/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "policy/topology.h"

#include "policy/address_class.h"
#include "policy/cluster.h"
#include "policy/deny.h"
#include "policy/number.h"
#include "policy/policy_cache.h"
#include "policy/pool.h"
#include "policy/schema.h"
#include "policy/uniqueness.h"

#include <stdlib.h>
#include <string.h>

#define CONTROL_PORTS 256
#define OVERLAYS 16
#define VXLAN_PORT 8472

bool mode_is_audit(const struct value *map, bool otherwise) {
	return read_choice(map_get(map, "mode"), "mode", WORDS("enforce", "audit"), otherwise);
}

static void read_addresses(struct config *config, const struct value *list, size_t most, const char *holder,
                           struct address **addresses, size_t *count) {
	for (size_t i = 0, n = read_list(list, "the list of addresses", most); i < n; i++) {
		const struct value *item = list_item(list, i);
		struct address address;
		if (read_address(item, &address) && claim_address(config, &item->at, &address, holder))
			*APPEND(*addresses, *count) = address;
	}
}

static void add_subnet(struct config *config, const struct place *at, struct sandbox_config *sandbox,
                       const char *text) {
	AUTO_FREE char *written = must(strndup(text, strcspn(text, "/")));
	struct address address;
	struct range subnet;
	if (!address_parse(written, &address) || !range_parse(text, &subnet)) {
		report_error(at, "write a subnet as in 192.0.2.64/28 or \"2001:db8:1::/64\"",
		             "\"%.80s\" is not a subnet", text);
		return;
	}
	/* That is how `ip address` shows one address, and its neighbours must not get its policy. */
	if (!address_equal(&address, &subnet.base)) {
		AUTO_FREE char *remedy =
			must_format("write %s for that address alone, or %s for the whole subnet", written,
		                    range_text(&subnet).text);
		report_error(at, remedy, "%.80s is not the start of its subnet", text);
		return;
	}
	subnet = range_unmapped(&subnet);
	if (range_is_single(&subnet) && claim_address(config, at, &subnet.base, sandbox->name))
		*APPEND(sandbox->addresses, sandbox->address_count) = subnet.base;
	else if (!range_is_single(&subnet) && claim_subnet(config, at, &subnet, sandbox->name))
		*APPEND(sandbox->subnets, sandbox->subnet_count) = subnet;
}

static void read_sources(struct config *config, const struct value *list, struct sandbox_config *sandbox) {
	for (size_t i = 0, n = read_list(list, "the list of addresses", CONFIG_ADDRESSES); i < n; i++) {
		const struct value *item = list_item(list, i);
		AUTO_FREE char *subnet = strchr(item->text, '/') ? read_word(item, "a subnet") : NULL;
		struct address address;
		if (subnet)
			add_subnet(config, &item->at, sandbox, subnet);
		else if (read_address(item, &address) &&
		         claim_address(config, &item->at, &address, sandbox->name))
			*APPEND(sandbox->addresses, sandbox->address_count) = address;
	}
}

static void read_interface(struct config *config, const struct value *value, enum role role,
                           const char *holder, struct interface *out) {
	const char *name = read_text(value, "an interface");
	if (name && claim_interface(config, &value->at, name, role, holder))
		text_copy(out->name, sizeof out->name, name);
}

static bool read_on_quarantine(const struct value *map, bool otherwise) {
	return read_choice(map_get(map, "on_quarantine"), "on_quarantine", WORDS("none", "cut"), otherwise);
}

static bool port_parse(char *text, struct port *out) {
	const char *number_text = strsep(&text, "/");
	int protocol = word_index(text ? text : "tcp", WORDS("tcp", "udp"));
	uint64_t number;
	if (protocol < 0 || !number_parse(number_text, &number) || !number || number > UINT16_MAX)
		return false;
	*out = (struct port){ (uint16_t)number, protocol ? IPPROTO_UDP : IPPROTO_TCP };
	return true;
}

static void read_control_ports(struct node_config *node, const struct value *list) {
	for (size_t i = 0, n = read_list(list, "control_ports", CONTROL_PORTS); i < n; i++) {
		const struct value *item = list_item(list, i);
		AUTO_FREE char *word = read_word(item, "a control port");
		struct port port;
		if (!word)
			continue;
		if (!port_parse(word, &port)) {
			report_error(&item->at, "write a number from 1 to 65535, then /tcp or /udp",
			             "\"%.80s\" is not a port", item->text);
			continue;
		}
		if (port.number == VXLAN_PORT && port.protocol == IPPROTO_UDP && !node->overlay_count)
			report_error(&item->at, "name the VXLAN interface, as in \"overlay: [flannel.1]\"",
			             "8472/udp without an overlay would be a way around every rule");
		*APPEND(node->control_ports, node->control_port_count) = port;
	}
}

static void read_node(struct config *config, const char *folder, const struct value *key,
                      const struct value *map) {
	struct node_config *node = must_alloc(sizeof *node);
	struct sandbox_config *self = &node->self;
	*APPEND(config->nodes, config->node_count) = node;
	self->node = node;
	self->audit = config->audit;
	text_copy(self->name, sizeof self->name, key->text);
	claim_name(config, &key->at, key->text, node);
	if (!read_keys(map, "a node",
	               WORDS("interface", "addresses", "shared", "control_ports", "overlay", "policy", "udp",
	                     "budget", "on_trip", "on_quarantine"),
	               NULL))
		return;

	node->shared = read_flag(map_get(map, "shared"), "shared");
	read_interface(config,
	               map_need(map, "interface", "the node", "name its link, as in \"interface: sb0\""),
	               node->shared ? ROLE_SHARED_LINK : ROLE_LINK, self->name, &self->interface);
	const struct value *addresses = map_get(map, "addresses");
	if (node->shared)
		addresses = map_need(map, "addresses", "the shared node",
		                     "list them: only they tell it from the interface's other users");
	read_addresses(config, addresses, CONFIG_ADDRESSES, self->name, &self->addresses,
	               &self->address_count);
	node_settings_read(config, folder, map, node);
}

void node_settings_read(struct config *config, const char *folder, const struct value *map,
                        struct node_config *node) {
	struct sandbox_config *self = &node->self;
	const struct value *overlays = map_get(map, "overlay");
	for (size_t i = 0, n = read_list(overlays, "overlay", OVERLAYS); i < n; i++)
		read_interface(config, list_item(overlays, i), ROLE_OVERLAY, self->name,
		               APPEND(node->overlays, node->overlay_count));
	read_control_ports(node, map_get(map, "control_ports"));
	self->policy = policy_cache_load(config, folder, map_get(map, "policy"), map_get(map, "udp"));
	self->audit &= !sandbox_is_closed(self);

	const struct value *budget = map_get(map, "budget");
	if (budget) {
		node->budget = must_alloc(sizeof *node->budget);
		node->budget->name = must_format("nodes.%s.budget", self->name);
		budget_read(budget, BUDGET_ON_NODE, node->budget);
	}
	node->cut_on_trip = read_choice(map_get(map, "on_trip"), "on_trip", WORDS("finding", "cut"), true);
	self->cut_on_quarantine = read_on_quarantine(map, false);
}

bool govern_bridge(struct config *config, const struct place *at, const char *name) {
	bool known = interface_is_claimed(config, name);
	if (!claim_interface(config, at, name, ROLE_BRIDGE, name))
		return false;
	if (!known) {
		struct bridge_config *bridge = must_alloc(sizeof *bridge);
		text_copy(bridge->interface.name, sizeof bridge->interface.name, name);
		*APPEND(config->bridges, config->bridge_count) = bridge;
	}
	return true;
}

static void read_bridge(struct config *config, const struct value *key, const struct value *map) {
	bool governed = govern_bridge(config, &key->at, key->text);
	if (!read_keys(map, "a bridge", WORDS("exempt"), NULL) || !governed)
		return;
	struct bridge_config *bridge = config->bridges[config->bridge_count - 1];
	AUTO_FREE char *holder = must_format("the exempt list of %s", key->text);
	read_addresses(config, map_get(map, "exempt"), LIST_ITEMS, holder, &bridge->exempt,
	               &bridge->exempt_count);
}

static bool place_sandbox(struct config *config, const struct place *at, struct sandbox_config *sandbox,
                          const char *node, const char *bridge) {
	if (!node == !bridge) {
		report_error(at, "give the node that it runs on, or else the local bridge as its interface",
		             "the sandbox has %s",
		             node ? "both a node and an interface" : "no node or interface");
		return false;
	}
	if (bridge) {
		text_copy(sandbox->interface.name, sizeof sandbox->interface.name, bridge);
		return govern_bridge(config, at, bridge);
	}
	sandbox->node = claimed_node(config, node);
	if (!sandbox->node) {
		report_error(at, "use a name that the configuration has under \"nodes\"",
		             "there is no node named \"%.80s\"", node);
		return false;
	}
	sandbox->interface = sandbox->node->self.interface;
	sandbox->cut_on_quarantine = sandbox->node->self.cut_on_quarantine;
	return true;
}

static bool has_room(const struct config *config, const struct place *at) {
	if (config->sandbox_count < CONFIG_SANDBOXES)
		return true;
	report_error(at, "remove some that are no longer in use", "more than %d sandboxes", CONFIG_SANDBOXES);
	return false;
}

static void name_policies(struct sandbox_config *sandbox, const struct value *policies) {
	size_t count = !policies                      ? 0
	               : policies->kind == VALUE_LIST ? policies->count
	                                              : policies->kind == VALUE_TEXT;
	for (size_t i = 0; i < count; i++)
		*APPEND(sandbox->policy_names, sandbox->policy_name_count) =
			must_copy(list_item(policies, i)->text);
}

static void read_sandbox(struct config *config, const char *folder, const struct value *key,
                         const struct value *map) {
	struct sandbox_config *sandbox = must_alloc(sizeof *sandbox);
	*APPEND(config->sandboxes, config->sandbox_count) = sandbox;
	text_copy(sandbox->name, sizeof sandbox->name, key->text);
	claim_name(config, &key->at, key->text, NULL);
	if (!read_keys(map, "a sandbox",
	               WORDS("node", "interface", "addresses", "policy", "deny", "pool", "mode",
	                     "on_quarantine"),
	               NULL))
		return;

	const struct value *node = map_get(map, "node"), *bridge = map_get(map, "interface");
	const struct value *blamed = bridge ? bridge : node;
	if (!blamed || read_text(blamed, bridge ? "interface" : "node"))
		place_sandbox(config, blamed ? &blamed->at : &key->at, sandbox, node ? node->text : NULL,
		              bridge ? bridge->text : NULL);
	read_sources(config,
	             map_need(map, "addresses", "the sandbox", "list the addresses that it sends from"),
	             sandbox);
	bool audit = mode_is_audit(map, config->audit);
	const struct value *policies =
		audit ? map_get(map, "policy")
		      : map_need(map, "policy", "the sandbox", "name its policy, or set \"mode: audit\"");
	sandbox->policy = policy_cache_load(config, folder, policies, NULL);
	name_policies(sandbox, policies);
	deny_read(&sandbox->deny, map_get(map, "deny"));
	sandbox->pool = pool_read_member(config, map);
	sandbox->audit = audit && !sandbox_is_closed(sandbox);

	sandbox->cut_on_quarantine = read_on_quarantine(map, sandbox->cut_on_quarantine);
	if (sandbox->cut_on_quarantine && bridge)
		report_error(&map_get(map, "on_quarantine")->at, "remove on_quarantine",
		             "a sandbox on a local bridge has no node to cut");
}

void topology_read(struct config *config, const char *folder, const struct value *root) {
	const struct value *nodes = map_get(root, "nodes"), *bridges = map_get(root, "bridges"),
			   *sandboxes = map_get(root, "sandboxes");
	if (read_map(nodes, "nodes"))
		EACH(entry, nodes->entries, nodes->count)
			read_node(config, folder, entry->key, entry->value);
	if (read_map(bridges, "bridges"))
		EACH(entry, bridges->entries, bridges->count)
			read_bridge(config, entry->key, entry->value);
	if (!read_map(sandboxes, "sandboxes"))
		return;
	EACH(entry, sandboxes->entries, sandboxes->count) {
		if (!has_room(config, &entry->key->at))
			break;
		read_sandbox(config, folder, entry->key, entry->value);
	}
}

static void sandbox_free(struct sandbox_config *sandbox) {
	policy_free(sandbox->lifelines);
	free(sandbox->container);
	deny_free(sandbox->deny);
	EACH(name, sandbox->policy_names, sandbox->policy_name_count)
		free(*name);
	free(sandbox->policy_names);
	free(sandbox->subnets);
	free(sandbox->addresses);
	free(sandbox);
}

/* Gives back whatever an attached sandbox has got so far. */
static void withdraw(struct config *config, struct sandbox_config *sandbox) {
	unclaim_name(config, sandbox->name);
	EACH(address, sandbox->addresses, sandbox->address_count)
		unclaim_address(config, address);
	EACH(subnet, sandbox->subnets, sandbox->subnet_count)
		unclaim_range(config, subnet);
	if (sandbox->policy)
		policy_cache_return(config, sandbox->policy);
	sandbox_free(sandbox);
}

const struct sandbox_config *config_attach(struct config *config, const struct attachment *attachment,
                                           struct report *report) {
	AUTO_FREE char *subject = must_format("sandbox %.80s", attachment->name);
	const struct place at = { .report = report, .path = subject };
	unsigned errors = report->errors;
	struct sandbox_config *sandbox = must_alloc(sizeof *sandbox);
	sandbox->attached = true;
	sandbox->container = attachment->container;
	if (has_room(config, &at) && claim_name(config, &at, attachment->name, NULL))
		text_copy(sandbox->name, sizeof sandbox->name, attachment->name);
	size_t sources = attachment->address_count + attachment->subnet_count;
	if (!sources || sources > CONFIG_ADDRESSES)
		report_error(&at, "list the addresses that it sends from",
		             "a sandbox needs 1 to %d addresses", CONFIG_ADDRESSES);
	EACH(given, attachment->addresses, MIN(attachment->address_count, CONFIG_ADDRESSES)) {
		struct address address = address_unmapped(given);
		if (claim_address(config, &at, &address, attachment->name))
			*APPEND(sandbox->addresses, sandbox->address_count) = address;
	}
	EACH(subnet, attachment->subnets, MIN(attachment->subnet_count, CONFIG_ADDRESSES))
		add_subnet(config, &at, sandbox, *subnet);
	if (attachment->deny_count > DENY_ITEMS)
		report_error(&at, "use wildcards", "deny has more than %d items", DENY_ITEMS);
	EACH(item, attachment->deny, MIN(attachment->deny_count, DENY_ITEMS))
		deny_add(&sandbox->deny, &at, *item);
	sandbox->pool = attachment->supervised && config->cluster
	                        ? config->cluster->pool
	                        : pool_to_join(config, &at, attachment->pool);
	sandbox->policy = policy_cache_take(config, attachment, report);
	EACH(name, attachment->policy_names, attachment->file_count)
		*APPEND(sandbox->policy_names, sandbox->policy_name_count) = must_copy(*name);
	report_finish(report, subject);
	sandbox->audit = config->audit && !sandbox_is_closed(sandbox);
	text_copy(sandbox->alias, sizeof sandbox->alias, attachment->alias ? attachment->alias : "");
	if (attachment->supervised) {
		sandbox->lifelines = must(policy_parse(NULL, 0, report));
		EACH(lifeline, attachment->lifelines, attachment->lifeline_count)
			endpoint_add(sandbox->lifelines, &at, *lifeline, false);
		policy_index(sandbox->lifelines);
	}
	/* Last, since a bridge once governed stays so. */
	if (report->errors != errors ||
	    !place_sandbox(config, &at, sandbox, attachment->node, attachment->interface)) {
		withdraw(config, sandbox);
		return NULL;
	}
	*APPEND(config->sandboxes, config->sandbox_count) = sandbox;
	return sandbox;
}

void config_detach(struct config *config, const struct sandbox_config *sandbox) {
	for (size_t i = config->sandbox_count; i-- > 0;) {
		if (config->sandboxes[i] != sandbox || !sandbox->attached)
			continue;
		withdraw(config, config->sandboxes[i]);
		config->sandbox_count--;
		memmove(&config->sandboxes[i], &config->sandboxes[i + 1],
		        (config->sandbox_count - i) * sizeof(struct sandbox_config *));
		return;
	}
}

void node_release(struct node_config *node) {
	if (node->budget)
		budget_release(node->budget);
	free(node->budget);
	free(node->self.addresses);
	free(node->control_ports);
	free(node->overlays);
}

void topology_release(struct config *config) {
	EACH(sandbox, config->sandboxes, config->sandbox_count)
		sandbox_free(*sandbox);
	EACH(bridge, config->bridges, config->bridge_count) {
		free((*bridge)->exempt);
		free(*bridge);
	}
	EACH(node, config->nodes, config->node_count) {
		node_release(*node);
		free(*node);
	}
	free(config->sandboxes);
	free(config->bridges);
	free(config->nodes);
	unclaim_all(config);
	policy_cache_clear(config);
}

const struct bridge_config *config_bridge(const struct config *config, const char *interface) {
	EACH(bridge, config->bridges, config->bridge_count)
		if (strcmp((*bridge)->interface.name, interface) == 0)
			return *bridge;
	return NULL;
}
