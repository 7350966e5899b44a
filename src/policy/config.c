/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The top level of egwd.yaml. */
#include "policy/address_class.h"
#include "policy/cluster.h"
#include "policy/deny.h"
#include "policy/docker.h"
#include "policy/file.h"
#include "policy/pattern.h"
#include "policy/pool.h"
#include "policy/proxies.h"
#include "policy/schema.h"
#include "policy/topology.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define RESOLVERS 16
#define HOST_ADDRESSES 64
#define HOOK_ARGUMENTS 256

/* Room for CONFIG_SANDBOXES. */
static const struct document_limits limits = { .bytes = 64 * MIB, .values = 2000000, .aliases = 1000000 };

static char *absolute(const char *path) {
	AUTO_FREE char *here = getcwd(NULL, 0);
	return path_from(here ? here : "/", path);
}

/* Where relative paths start. A pipe has no folder, so there it is the working directory. */
static char *folder_of(const char *path) {
	struct stat status;
	bool piped = stat(path, &status) == 0 && S_ISFIFO(status.st_mode);
	AUTO_FREE char *copy = must_copy(piped ? "." : path);
	const char *folder = dirname(copy);
	char *real = realpath(folder, NULL);
	return real ? real : absolute(folder);
}

static struct budget default_budget(const char *name, uint64_t per_minute, uint64_t per_day) {
	return (struct budget){
		.name = must_copy(name),
		.limits = { [LIMIT_BYTES_PER_MINUTE] = per_minute, [LIMIT_BYTES_PER_DAY] = per_day },
		.scope = SCOPE_SANDBOX,
		.on_exceed = ON_EXCEED_THROTTLE,
		.is_default = true
	};
}

struct config *config_new(const char *path) {
	struct config *config = must_alloc(sizeof *config);
	*config = (struct config){ .path = absolute(path),
		                   .state_dir = must_copy(STATE_DIR),
		                   .socket = must_copy("/run/egwd/control.sock"),
		                   .queue = 7,
		                   .wire_factor = 2,
		                   .conntrack_mask = 0xff00,
		                   .packet_bit = 0x1000,
		                   .flows_per_sandbox = 16384,
		                   .hook_timeout_ms = 10 * SECOND_MS,
		                   .hook_retries = 2 };
	AUTO_FREE char *folder = folder_of(path);
	config->policy_dir = path_from(folder, "policies");
	config->default_budget = default_budget("default_budget", 64 * MIB, 8192 * MIB);
	config->read_only_budget = default_budget("default_budget.read_only", 4 * MIB, 256 * MIB);
	return config;
}

static void read_path(const struct value *value, const char *what, const char *folder, size_t size,
                      char **path) {
	if (!read_text(value, what))
		return;
	free(*path);
	*path = path_from(folder, value->text);
	if (strlen(*path) >= size)
		report_error(&value->at, "choose a shorter one",
		             "the full path of %s is longer than %zu bytes", what, size - 1);
}

static void read_paths(struct config *config, const char *folder, const struct value *root) {
	read_path(map_get(root, "state_dir"), "state_dir", folder, PATH_MAX, &config->state_dir);
	read_path(map_get(root, "socket"), "socket", folder, sizeof((struct sockaddr_un){ 0 }).sun_path,
	          &config->socket);
	read_path(map_get(root, "policy_dir"), "policy_dir", folder, PATH_MAX, &config->policy_dir);
	config->policy_dir_given = map_get(root, "policy_dir");
}

/* Whether `mask` is the bits of `shape`, moved to the left. */
static bool has_shape(uint32_t mask, uint32_t shape) {
	return mask && mask >> __builtin_ctz(mask) == shape;
}

static void read_mark(const struct value *marks, const char *key, uint32_t shape, const char *remedy,
                      uint32_t *mask) {
	const struct value *value = map_get(marks, key);
	*mask = (uint32_t)read_number(value, key, 1, UINT32_MAX, *mask);
	if (value && !has_shape(*mask, shape))
		report_error(&value->at, remedy, "the %s mark cannot be %#x", key, *mask);
}

static void read_hook(struct config *config, const char *folder, const struct value *hook) {
	static const char remedy[] = "write \"command: [PROGRAM, ARGUMENT, ...]\"; no shell is used";
	if (!is_given(hook) || !read_keys(hook, "hook", WORDS("command", "timeout", "retries", "also"), NULL))
		return;
	config->hook_timeout_ms = SECOND_MS * read_number(map_get(hook, "timeout"), "timeout", 1, 3600,
	                                                  config->hook_timeout_ms / SECOND_MS);
	config->hook_retries = read_number(map_get(hook, "retries"), "retries", 0, 10, config->hook_retries);
	const struct value *also = map_get(hook, "also");
	for (size_t i = 0, n = read_list(also, "also", 2); i < n; i++) {
		int event = read_choice(list_item(also, i), "an item of also",
		                        WORDS("budget_warning", "throttle"), -1);
		config->hook_warnings |= event == 0;
		config->hook_throttles |= event == 1;
	}
	const struct value *command = map_need(hook, "command", "hook", remedy);
	if (command && strchr(command->text, ' '))
		report_error(&command->at, remedy, "command must be a list, but is text");
	size_t count = read_list(command, "command", HOOK_ARGUMENTS);
	config->hook = must_alloc((count + 1) * sizeof *config->hook);
	for (size_t i = 0; i < count; i++) {
		const struct value *item = list_item(command, i);
		if (i == 0 || item->kind >= VALUE_LIST)
			read_text(item, "an item of command");
		bool is_path = i == 0 && strchr(item->text, '/');
		config->hook[i] = is_path ? path_from(folder, item->text) : must_copy(item->text);
	}
}

static void read_resolvers(struct config *config, const struct value *root) {
	const struct value *list = map_get(root, "resolvers");
	size_t count = read_list(list, "resolvers", RESOLVERS);
	if (!count && !map_get(root, "docker"))
		report_warning(list ? &list->at : &root->at, "list the DNS servers that sandboxes use",
		               "there are no resolvers, so no sandbox can look up a name");
	for (size_t i = 0; i < count; i++) {
		const struct value *item = list_item(list, i);
		struct address address;
		if (!read_address(item, &address))
			continue;
		/* Clouds and node-local caches do serve DNS on link-local addresses. */
		if (address_class_of(&address) == ADDRESS_CLASS_NEVER && !address_is_link_local(&address))
			report_error(&item->at, "give the address that the sandboxes' resolv.conf has",
			             "no sandbox can reach a resolver at %s", address_text(&address).text);
		*APPEND(config->resolvers, config->resolver_count) = address;
	}
}

static void read_static_host(struct config *config, const struct entry *entry) {
	char name[HOST_SIZE] = "";
	struct address address;
	if (read_host(entry->key, PATTERN_NAME, name) && address_parse(name, &address))
		report_error(&entry->key->at, "write \"NAME: [ADDRESS]\"", "%s is an address, not a name",
		             name);
	if (entry->value->kind != VALUE_TEXT && !entry->value->count)
		report_error(&entry->key->at, "write \"NAME: [ADDRESS]\"", "the host has no address");
	for (size_t i = 0, n = read_list(entry->value, "the list of addresses", HOST_ADDRESSES); i < n; i++) {
		const struct value *item = list_item(entry->value, i);
		if (!read_address(item, &address))
			continue;
		if (address_class_of(&address) == ADDRESS_CLASS_NEVER)
			report_error(&item->at, "give an address that can be routed", "%s is never reachable",
			             address_text(&address).text);
		size_t place = config->host_count;
		*APPEND(config->hosts, config->host_count) =
			(struct static_host){ must_copy(name), address, place };
	}
}

static int by_address(const void *a, const void *b) {
	const struct static_host *left = a, *right = b;
	return memcmp(&left->address, &right->address, sizeof left->address)
	               ?: (left->place > right->place) - (left->place < right->place);
}

const struct static_host *config_hosts_at(const struct config *config, const struct address *address,
                                          size_t *count) {
	size_t low = 0, high = config->host_count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (memcmp(&config->hosts[middle].address, address, sizeof *address) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	while (high < config->host_count && address_equal(&config->hosts[high].address, address))
		high++;
	*count = high - low;
	return *count ? &config->hosts[low] : NULL;
}

static void read_budgets(struct config *config, const struct value *list) {
	for (size_t i = 0, n = read_list(list, "budgets", CONFIG_BUDGETS); i < n; i++) {
		struct budget *budget = APPEND(config->budgets, config->budget_count);
		budget->name = must_format("budgets[%zu]", i);
		budget_read(list_item(list, i), BUDGET_IN_CONFIG, budget);
	}
}

static void read_default_budget(struct config *config, const struct value *value) {
	if (!value)
		return;
	memset(config->default_budget.limits, 0, sizeof config->default_budget.limits);
	if (value->kind == VALUE_MAP) {
		budget_read(value, BUDGET_BY_DEFAULT, &config->default_budget);
		return;
	}
	AUTO_FREE char *word =
		value->kind == VALUE_TEXT && *value->text ? read_word(value, "default_budget") : NULL;
	if (!word || strcmp(word, "none") != 0)
		report_error(&value->at,
		             "write \"default_budget: {bytes_per_day: 8GiB}\", or \"none\" for no limit",
		             "default_budget is neither a budget nor none");
	memset(config->read_only_budget.limits, 0, sizeof config->read_only_budget.limits);
}

static void read_fleet(struct config *config, const struct value *map) {
	if (!map)
		return;
	config->fleet = must_alloc(sizeof *config->fleet);
	config->fleet->name = must_copy("fleet");
	if (budget_read(map, BUDGET_OF_FLEET, config->fleet))
		config->fleet_sandboxes = (uint32_t)read_number(map_get(map, "sandboxes"), "sandboxes", 2,
		                                                CONFIG_SANDBOXES, FLEET_SANDBOXES);
}

static void read_metrics(struct config *config, const struct value *value) {
	char host[HOST_SIZE];
	if (!is_given(value))
		return;
	AUTO_FREE char *word = read_word(value, "metrics");
	if (word && (pattern_parse_with_port(word, PATTERN_NAME, host, &config->metrics_port) ||
	             !address_parse(host, &config->metrics_address)))
		report_error(&value->at, "write ADDRESS:PORT, as in 127.0.0.1:9471 or \"[::1]:9471\"",
		             "metrics cannot be \"%.80s\"", value->text);
}

static void read_root(struct config *config, const char *folder, const struct value *root) {
	if (!read_keys(root, "the configuration",
	               WORDS("state_dir", "socket", "policy_dir", "mode", "metrics", "wire_factor", "queue",
	                     "marks", "flows_per_sandbox", "hook", "resolvers", "proxies", "hosts", "budgets",
	                     "default_budget", "deny", "fleet", "pools", "etcd", "nodes", "bridges",
	                     "sandboxes", "cluster", "docker"),
	               NULL))
		return;
	read_paths(config, folder, root);
	read_metrics(config, map_get(root, "metrics"));
	config->audit = mode_is_audit(root, false);
	config->wire_factor = (uint32_t)read_number(map_get(root, "wire_factor"), "wire_factor", 1, 1000,
	                                            config->wire_factor);
	read_fleet(config, map_get(root, "fleet"));
	config->queue =
		(uint16_t)read_number(map_get(root, "queue"), "queue", 0, UINT16_MAX - 1, config->queue);
	config->flows_per_sandbox =
		(uint32_t)read_number(map_get(root, "flows_per_sandbox"), "flows_per_sandbox", 1, 1 << 20,
	                              config->flows_per_sandbox);
	const struct value *marks = map_get(root, "marks"), *hosts = map_get(root, "hosts");
	if (read_keys(marks, "marks", WORDS("conntrack", "packet"), NULL)) {
		read_mark(marks, "conntrack", 0xff, "set eight bits in a row, as in 0xff00",
		          &config->conntrack_mask);
		read_mark(marks, "packet", 1, "set one bit, as in 0x1000", &config->packet_bit);
	}
	read_hook(config, folder, map_get(root, "hook"));
	read_resolvers(config, root);
	proxies_read(config, map_get(root, "proxies"));
	if (read_map(hosts, "hosts"))
		EACH(entry, hosts->entries, hosts->count)
			read_static_host(config, entry);
	if (config->host_count)
		qsort(config->hosts, config->host_count, sizeof *config->hosts, by_address);
	read_budgets(config, map_get(root, "budgets"));
	read_default_budget(config, map_get(root, "default_budget"));
	deny_read(&config->deny, map_get(root, "deny"));
	pools_read(config, folder, root);
	topology_read(config, folder, root);
	docker_config_read(config, folder, map_get(root, "docker"));
	cluster_config_read(config, folder, map_get(root, "cluster"));
}

static struct config *unless_faulty(struct config *config, bool faulty) {
	if (!faulty)
		return config;
	config_free(config);
	return NULL;
}

static struct config *load(const char *path, enum policy_reading policy_reading, struct report *report) {
	AUTO(file_release) struct policy_file file = { 0 };
	AUTO(document_release) struct document document = { 0 };
	AUTO(report_forget) struct said *said = NULL;
	if (!file_read(path ? path : CONFIG_PATH, limits.bytes, &(struct place){ .report = report }, &file))
		return NULL;

	/* One file may be part of many policies, and its faults are worth telling only once. */
	struct report once = { .to = report->to, .said = &said, .notes = report->notes };
	struct config *config = config_new(file.path);
	AUTO_FREE char *folder = folder_of(file.path);
	config->policy_reading = policy_reading;
	if (document_parse(&document, &file, &limits, &once)) {
		if (is_given(document.root))
			read_root(config, folder, document.root);
		else
			report_error(&(struct place){ &once, file.path, 1, 1 },
			             "see egwd.yaml(5) for an example", "the configuration is empty");
	}
	report_finish(&once, file.path);
	report->errors += once.errors;
	report->warnings += once.warnings;
	report->notes_given += once.notes_given;
	return unless_faulty(config, once.errors);
}

struct config *config_load(const char *path, struct report *report) {
	return load(path, POLICIES_STRICT, report);
}

struct config *config_load_closing(const char *path, struct report *report) {
	return load(path, POLICIES_CLOSE_FAULTY, report);
}

struct config *config_load_without_policies(const char *path, struct report *report) {
	return load(path, POLICIES_UNREAD, report);
}

/* Whether a key may lie in the part of the file that a syntax error kept from being read. */
static bool may_be_unread(const struct policy_file *file, const struct value *root, const char *key) {
	return !map_find(root, key) && (strlen(file->text) != file->size || strcasestr(file->text, key));
}

struct config *config_load_paths(const char *path, struct report *report) {
	if (!path && access(CONFIG_PATH, F_OK) < 0 && errno == ENOENT)
		return config_new(CONFIG_PATH);
	AUTO(file_release) struct policy_file file = { 0 };
	AUTO(document_release) struct document document = { 0 };
	if (!file_read(path ? path : CONFIG_PATH, limits.bytes, &(struct place){ .report = report }, &file))
		return NULL;

	struct report own = { 0 };
	if (!document_parse(&document, &file, &limits, &own) &&
	    (may_be_unread(&file, document.root, "state_dir") ||
	     may_be_unread(&file, document.root, "socket") ||
	     may_be_unread(&file, document.root, "policy_dir"))) {
		/* A default could be another daemon's. Parse again, this time aloud. */
		document_release(&document);
		document_parse(&document, &file, &limits, report);
		report_finish(report, file.path);
		return NULL;
	}
	own = (struct report){ .to = report->to };
	struct config *config = config_new(file.path);
	AUTO_FREE char *folder = folder_of(file.path);
	if (read_map(document.root, "the configuration"))
		read_paths(config, folder, document.root);
	report->errors += own.errors;
	return unless_faulty(config, own.errors);
}

void config_free(struct config *config) {
	if (!config)
		return;
	cluster_config_free(config->cluster);
	docker_config_release(config);
	topology_release(config);
	pools_release(config);
	deny_free(config->deny);
	EACH(budget, config->budgets, config->budget_count)
		budget_release(budget);
	EACH(host, config->hosts, config->host_count)
		free(host->name);
	for (char **argument = config->hook; argument && *argument; argument++)
		free(*argument);
	budget_release(&config->default_budget);
	budget_release(&config->read_only_budget);
	if (config->fleet)
		budget_release(config->fleet);
	free(config->fleet);
	free(config->hook);
	free(config->budgets);
	free(config->hosts);
	free(config->resolvers);
	free(config->proxies);
	free(config->path);
	free(config->state_dir);
	free(config->socket);
	free(config->policy_dir);
	free(config);
}

struct config *config_load_quietly(struct config *(*loader)(const char *, struct report *), const char *path,
                                   bool with_warnings) {
	AUTO_FREE char *said = NULL;
	size_t size;
	struct report report = { .to = must(open_memstream(&said, &size)) };
	struct config *config = loader(path, &report);
	fclose(report.to);
	if (!config || with_warnings || config->faulty_policies)
		fputs(said, stderr);
	return config;
}
