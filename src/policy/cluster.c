/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "policy/cluster.h"

#include "policy/file.h"
#include "policy/pool.h"
#include "policy/proxies.h"
#include "policy/schema.h"
#include "policy/topology.h"
#include "policy/uniqueness.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIFELINES 8
#define PATTERNS 64
#define SUPERVISOR_ENDPOINTS 64
#define SEARCH_DOMAINS 32

static char *text_or(const struct value *map, const char *key, const char *otherwise) {
	const char *text = read_text(map_get(map, key), key);
	return must_copy(text ? text : otherwise);
}

static char *path_or(const struct value *map, const char *key, const char *folder, const char *otherwise) {
	AUTO_FREE char *text = text_or(map, key, otherwise);
	return path_from(folder, text);
}

static char **list_or(const struct value *map, const char *key, size_t most, const char *const *otherwise) {
	const struct value *list = map_get(map, key);
	char **items = NULL;
	size_t count = 0;
	for (size_t i = 0, n = read_list(list, key, most); i < n; i++)
		if (read_text(list_item(list, i), "an item"))
			*APPEND(items, count) = must_copy(list_item(list, i)->text);
	for (; !list && *otherwise; otherwise++)
		*APPEND(items, count) = must_copy(*otherwise);
	return must_grow(items, count, sizeof *items);
}

static void read_api(struct cluster_config *cluster, const char *folder, const struct value *map) {
	cluster->api = text_or(map, "api", "https://127.0.0.1:6443");
	if (strncasecmp(cluster->api, "https://", strlen("https://")) != 0)
		report_error(&map_get(map, "api")->at, "write it as in https://127.0.0.1:6443",
		             "api must be an https address");
	for (char *end = strchr(cluster->api, '\0'); end > cluster->api && end[-1] == '/';)
		*--end = '\0';
	cluster->ca_file = path_or(map, "ca_file", folder, "/etc/egwd/cluster/ca.crt");
	cluster->token_file = path_or(map, "token_file", folder, "/etc/egwd/cluster/token");
	cluster->audit_log = path_or(map, "audit_log", folder, "/var/log/egwd-audit/audit.log");
}

static void read_identities(struct cluster_config *cluster, const struct value *map) {
	char host[HOST_SIZE] = "";
	gethostname(host, sizeof host - 1);
	cluster->control_node = text_or(map, "control_node", host);
	for (char *at = cluster->control_node; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	cluster->node_label = text_or(map, "node_label", "openshell.io/role=sandboxes");
	if (!strchr(cluster->node_label, '='))
		report_error(&map_get(map, "node_label")->at, "write KEY=VALUE", "the label has no value");
}

bool is_service_name(const char *name) {
	const char *space = strchr(name, '.'), *rest = space ? strchr(space + 1, '.') : NULL;
	return rest && strncmp(rest, ".svc", 4) == 0 && strchr(".:", rest[4]);
}

static void read_lifelines(struct cluster_config *cluster, const struct value *map) {
	const struct value *list = map_get(map, "lifelines");
	cluster->lifelines = list_or(map, "lifelines", LIFELINES,
	                             WORDS("openshell.openshell.svc.cluster.local:8080",
	                                   "egress-watchdog.openshell.svc.cluster.local:50051"));
	if (!list)
		return;
	struct policy *trial = must(policy_parse(NULL, 0, list->at.report));
	for (char **lifeline = cluster->lifelines; *lifeline; lifeline++) {
		endpoint_add(trial, &list->at, *lifeline, false);
		if (!is_service_name(*lifeline))
			report_warning(&list->at,
			               "unless it is the gateway or egwd's middleware, move it to "
			               "supervisor_endpoints or upstream_proxy",
			               "no budget and no quarantine covers the lifeline %.80s", *lifeline);
	}
	policy_free(trial);
}

static bool read_host_and_port(const struct value *value, char host[HOST_SIZE], uint16_t *port) {
	const char *text = read_text(value, "a host and port");
	const char *remedy = text ? pattern_parse_with_port(text, PATTERN_ENDPOINT, host, port) : NULL;
	if (text && !remedy && strchr(host, '*'))
		remedy = "name each host in full";
	if (remedy)
		report_error(&value->at, remedy, "\"%.80s\" is not a valid host and port", text);
	return text && !remedy;
}

static void read_supervisor_endpoints(struct cluster_config *cluster, const struct value *map) {
	const struct value *list = map_get(map, "supervisor_endpoints");
	char **items = NULL, host[HOST_SIZE];
	size_t count = 0;
	uint16_t port;
	for (size_t i = 0, n = read_list(list, "supervisor_endpoints", SUPERVISOR_ENDPOINTS); i < n; i++)
		if (read_host_and_port(list_item(list, i), host, &port))
			*APPEND(items, count) = must_copy(list_item(list, i)->text);
	cluster->supervisor_endpoints = must_grow(items, count, sizeof *items);
}

/* The kubelet gives a pod the cluster's search domains, and then this machine's. */
static char **find_search_domains(void) {
	char **domains = NULL, domain[HOST_SIZE], *rest;
	AUTO_FREE char *line = NULL;
	size_t count = 0, size = 0;
	*APPEND(domains, count) = must_copy("cluster.local");
	FILE *file = fopen("/etc/resolv.conf", "re");
	while (file && getline(&line, &size, file) > 0) {
		const char *word = strtok_r(line, " \t\r\n", &rest);
		if (!word || strcmp(word, "search") != 0)
			continue;
		while ((word = strtok_r(NULL, " \t\r\n", &rest)) && count < SEARCH_DOMAINS)
			if (!pattern_parse(word, PATTERN_ENDPOINT, domain))
				*APPEND(domains, count) = must_copy(domain);
	}
	if (file)
		fclose(file);
	return must_grow(domains, count, sizeof *domains);
}

static void read_network(const struct value *item, struct range *out) {
	if (read_text(item, "a network") && !range_parse(item->text, out))
		report_error(&item->at, "write it as in 192.0.2.0/24", "\"%.80s\" is not a network",
		             item->text);
}

static void read_networks(struct cluster_config *cluster, const struct value *map) {
	const struct value *list = map_get(map, "networks");
	for (size_t i = 0, n = read_list(list, "networks", PATTERNS); i < n; i++)
		read_network(list_item(list, i), APPEND(cluster->networks, cluster->network_count));
	range_parse("10.43.0.0/16", &cluster->service_network);
	read_network(map_get(map, "service_network"), &cluster->service_network);
}

static void read_template(struct config *config, const char *folder, const struct value *cluster) {
	struct node_config *node = &config->cluster->node;
	const struct value *map = map_get(cluster, "node");
	text_copy(node->self.name, sizeof node->self.name, "cluster.node");
	read_keys(map, "the cluster's node",
	          WORDS("control_ports", "overlay", "policy", "udp", "budget", "on_trip", "on_quarantine"),
	          NULL);
	if (!map_get(map, "overlay") &&
	    claim_interface(config, &cluster->at, "flannel.1", ROLE_OVERLAY, node->self.name))
		*APPEND(node->overlays, node->overlay_count) = (struct interface){ "flannel.1" };
	node_settings_read(config, folder, map, node);
	if (map_get(map, "control_ports"))
		return;
	*APPEND(node->control_ports, node->control_port_count) = (struct port){ 6443, IPPROTO_TCP };
	if (node->overlay_count)
		*APPEND(node->control_ports, node->control_port_count) = (struct port){ 8472, IPPROTO_UDP };
}

void cluster_config_read(struct config *config, const char *folder, const struct value *map) {
	if (!map || !read_keys(map, "cluster",
	                       WORDS("api", "ca_file", "token_file", "audit_log", "control_node",
	                             "node_label", "bridge", "networks", "service_network", "links", "node",
	                             "lifelines", "supervisor_endpoints", "upstream_proxy", "benign_secrets",
	                             "openshell", "poll", "pool"),
	                       NULL))
		return;
	struct cluster_config *cluster = config->cluster = must_alloc(sizeof *cluster);
	read_api(cluster, folder, map);
	read_identities(cluster, map);
	read_lifelines(cluster, map);
	read_supervisor_endpoints(cluster, map);
	proxy_read(config, map_get(map, "upstream_proxy"), true);
	cluster->search_domains = find_search_domains();
	cluster->empty_policy = must(policy_parse(NULL, 0, &(struct report){ 0 }));
	read_networks(cluster, map);
	cluster->pool = pool_read_member(config, map);
	read_template(config, folder, map);
	cluster->links = list_or(map, "links", PATTERNS, WORDS(NULL));
	cluster->benign_secrets = list_or(map, "benign_secrets", PATTERNS, WORDS("os-sandbox-*"));
	cluster->poll_ms = SECOND_MS * read_number(map_get(map, "poll"), "poll", 1, 3600, 2);

	AUTO_FREE char *program = text_or(map, "openshell", "openshell");
	cluster->openshell = strchr(program, '/') ? path_from(folder, program) : must_copy(program);
	AUTO_FREE char *bridge = text_or(map, "bridge", "cni0");
	if (govern_bridge(config, &map->at, bridge))
		cluster->bridge = (struct bridge_config *)config_bridge(config, bridge);
	cluster->listed_exemptions = cluster->bridge ? cluster->bridge->exempt_count : 0;
}

static void list_free(char **list) {
	for (char **item = list; *item; item++)
		free(*item);
	free(list);
}

void cluster_clear_services(struct cluster_config *cluster) {
	EACH(service, cluster->services, cluster->service_count)
		free(*service);
	free(cluster->services);
	cluster->services = NULL;
	cluster->service_count = 0;
}

void cluster_config_free(struct cluster_config *cluster) {
	if (!cluster)
		return;
	node_release(&cluster->node);
	list_free(cluster->lifelines);
	cluster_clear_services(cluster);
	list_free(cluster->benign_secrets);
	list_free(cluster->links);
	list_free(cluster->supervisor_endpoints);
	list_free(cluster->search_domains);
	policy_free(cluster->empty_policy);
	free(cluster->dedicated_links);
	free(cluster->networks);
	free(cluster->api);
	free(cluster->ca_file);
	free(cluster->token_file);
	free(cluster->audit_log);
	free(cluster->openshell);
	free(cluster->control_node);
	free(cluster->node_label);
	free(cluster);
}

bool matches_any(char *const *patterns, const char *text) {
	for (; *patterns; patterns++)
		if (fnmatch(*patterns, text, 0) == 0)
			return true;
	return false;
}

bool link_awaits_node(const struct config *config, const char *interface) {
	if (config->cluster)
		EACH(link, config->cluster->dedicated_links, config->cluster->dedicated_link_count)
			if (strcmp(link->name, interface) == 0)
				return !interface_is_claimed(config, interface);
	return false;
}

bool is_registration_port(const struct config *config, const char *interface, uint16_t tcp_port) {
	if (link_awaits_node(config, interface))
		EACH(port, config->cluster->node.control_ports, config->cluster->node.control_port_count)
			if (port->protocol == IPPROTO_TCP && port->number == tcp_port)
				return true;
	return false;
}

static struct node_config *from_template(const struct config *config) {
	const struct node_config *template = &config->cluster->node;
	struct node_config *node = must_alloc(sizeof *node);
	*node = (struct node_config){ .self = { .node = node,
		                                .policy = template->self.policy,
		                                .cut_on_quarantine = template->self.cut_on_quarantine,
		                                .audit = config->audit },
		                      .joined = true,
		                      .cut_on_trip = template->cut_on_trip };
	EACH(port, template->control_ports, template->control_port_count)
		*APPEND(node->control_ports, node->control_port_count) = *port;
	EACH(overlay, template->overlays, template->overlay_count)
		*APPEND(node->overlays, node->overlay_count) = *overlay;
	if (template->budget) { /* a node's has no patterns */
		node->budget = must_alloc(sizeof *node->budget);
		*node->budget = *template->budget;
		node->budget->name = must_copy("cluster.node.budget");
	}
	return node;
}

static void withdraw(struct config *config, struct node_config *node) {
	unclaim_name(config, node->self.name);
	EACH(address, node->self.addresses, node->self.address_count)
		unclaim_address(config, address);
	node_release(node);
	free(node);
}

const struct node_config *config_join(struct config *config, const struct joining *joining,
                                      struct report *report) {
	AUTO_FREE char *subject = must_format("node %.80s", joining->name);
	const struct place at = { .report = report, .path = subject };
	unsigned errors = report->errors;
	struct node_config *node = from_template(config);
	struct sandbox_config *self = &node->self;
	node->shared = joining->shared;
	/* It may be a machine that the operator has yet to label, so nothing that it tries gets it cut. */
	if (joining->unlabelled) {
		self->policy = config->cluster->empty_policy;
		node->cut_on_trip = false;
	}
	if (claim_name(config, &at, joining->name, node))
		text_copy(self->name, sizeof self->name, joining->name);
	EACH(address, &joining->addresses[0], joining->address_count)
		if (claim_address(config, &at, address, joining->name))
			*APPEND(self->addresses, self->address_count) = *address;
	if (report->errors != errors ||
	    !claim_interface(config, &at, joining->interface, node->shared ? ROLE_SHARED_LINK : ROLE_LINK,
	                     self->name)) {
		withdraw(config, node);
		return NULL;
	}
	text_copy(self->interface.name, sizeof self->interface.name, joining->interface);
	*APPEND(config->nodes, config->node_count) = node;
	return node;
}

void config_label(struct config *config, const struct node_config *node) {
	EACH(each, config->nodes, config->node_count)
		if (*each == node && node->joined) {
			(*each)->self.policy = config->cluster->node.self.policy;
			(*each)->cut_on_trip = config->cluster->node.cut_on_trip;
		}
}

void config_leave(struct config *config, const struct node_config *node) {
	const struct interface interface = node->self.interface;
	bool still_used = false;
	size_t kept = 0;
	EACH(other, config->nodes, config->node_count) {
		if (*other == node) {
			withdraw(config, *other);
			continue;
		}
		still_used |= strcmp((*other)->self.interface.name, interface.name) == 0;
		config->nodes[kept++] = *other;
	}
	config->node_count = kept;
	if (!still_used)
		unclaim_interface(config, interface.name);
}

void config_clear_exemptions(struct config *config) {
	struct bridge_config *bridge = config->cluster->bridge;
	while (bridge->exempt_count > config->cluster->listed_exemptions)
		unclaim_address(config, &bridge->exempt[--bridge->exempt_count]);
}

bool config_exempt(struct config *config, const struct address *address) {
	struct bridge_config *bridge = config->cluster->bridge;
	const struct place quietly = { .report = &(struct report){ 0 } };
	if (bridge->exempt_count >= config->cluster->listed_exemptions + CLUSTER_EXEMPTIONS ||
	    !claim_address(config, &quietly, address, "an exempted pod"))
		return false;
	*APPEND(bridge->exempt, bridge->exempt_count) = *address;
	return true;
}
