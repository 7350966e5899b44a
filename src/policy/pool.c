/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "policy/pool.h"

#include "policy/file.h"
#include "policy/schema.h"
#include "policy/uniqueness.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ETCD_ENDPOINTS 16

static void read_pool(struct config *config, const struct entry *entry) {
	struct pool_config *pool = APPEND(config->pools, config->pool_count);
	check_spelling(&entry->key->at, entry->key->text, sizeof pool->name, "name for a pool");
	text_copy(pool->name, sizeof pool->name, entry->key->text);
	pool->budget.name = must_format("pools.%s", pool->name);
	budget_read(entry->value, BUDGET_OF_POOL, &pool->budget);
}

static char *read_file_name(const struct value *map, const char *key, const char *folder) {
	const char *path = read_text(
		map_need(map, key, "etcd", "egwd talks to etcd only over TLS, with a client certificate"),
		key);
	return path ? path_from(folder, path) : NULL;
}

static void read_endpoints(struct etcd_config *etcd, const struct value *map) {
	static const char remedy[] = "list etcd's members, as in [\"https://198.51.100.9:2379\"]";
	const struct value *list = map_need(map, "endpoints", "etcd", remedy);
	size_t count = read_list(list, "endpoints", ETCD_ENDPOINTS);
	if (list && !count)
		report_error(&list->at, remedy, "endpoints is empty");
	for (size_t i = 0; i < count; i++) {
		const struct value *item = list_item(list, i);
		char *url = read_word(item, "an endpoint");
		if (!url)
			continue;
		*APPEND(etcd->endpoints, etcd->endpoint_count) = url;
		if (*url && url[strlen(url) - 1] == '/')
			url[strlen(url) - 1] = '\0';
		if (strncmp(url, "https://", 8) != 0 || !url[8] || strpbrk(url + 8, "/?#@, "))
			report_error(&item->at, remedy, "\"%.80s\" is not https://HOST:PORT", item->text);
	}
}

static void read_etcd(struct config *config, const char *folder, const struct value *map) {
	if (!map ||
	    !read_keys(map, "etcd", WORDS("endpoints", "ca_file", "cert_file", "key_file", "prefix", "name"),
	               NULL))
		return;
	struct etcd_config *etcd = config->etcd = must_alloc(sizeof *etcd);
	read_endpoints(etcd, map);
	etcd->ca_file = read_file_name(map, "ca_file", folder);
	etcd->cert_file = read_file_name(map, "cert_file", folder);
	etcd->key_file = read_file_name(map, "key_file", folder);
	const char *prefix = read_text(map_get(map, "prefix"), "prefix") ?: "/egwd/";
	etcd->prefix = must_format(prefix[strlen(prefix) - 1] == '/' ? "%s" : "%s/", prefix);
	const char *name = read_text(map_get(map, "name"), "name");
	etcd->name = name ? must_copy(name) : must_alloc(NAME_SIZE);
	if (!name)
		gethostname(etcd->name, NAME_SIZE - 1);
	if (name)
		check_spelling(&map_get(map, "name")->at, name, NAME_SIZE, "name for a control node");
}

void pools_read(struct config *config, const char *folder, const struct value *root) {
	const struct value *pools = map_get(root, "pools");
	if (read_map(pools, "pools")) {
		if (pools->count > CONFIG_POOLS)
			report_error(&pools->at, "join some of them", "more than %d pools", CONFIG_POOLS);
		EACH(entry, pools->entries, MIN(pools->count, CONFIG_POOLS))
			read_pool(config, entry);
	}
	read_etcd(config, folder, map_get(root, "etcd"));
}

void pools_release(struct config *config) {
	struct etcd_config *etcd = config->etcd;
	EACH(pool, config->pools, config->pool_count)
		budget_release(&pool->budget);
	free(config->pools);
	if (!etcd)
		return;
	EACH(endpoint, etcd->endpoints, etcd->endpoint_count)
		free(*endpoint);
	free(etcd->endpoints);
	free(etcd->ca_file);
	free(etcd->cert_file);
	free(etcd->key_file);
	free(etcd->prefix);
	free(etcd->name);
	free(etcd);
}

const struct pool_config *config_pool(const struct config *config, const char *name) {
	EACH(pool, config->pools, config->pool_count)
		if (strcmp(pool->name, name) == 0)
			return pool;
	return NULL;
}

const struct pool_config *pool_to_join(const struct config *config, const struct place *at,
                                       const char *name) {
	const struct pool_config *pool = name ? config_pool(config, name) : NULL;
	if (name && !pool)
		report_error(at, "use a name that the configuration has under \"pools\"",
		             "there is no pool named \"%.80s\"", name);
	return pool;
}

const struct pool_config *pool_read_member(const struct config *config, const struct value *map) {
	const struct value *value = map_get(map, "pool");
	return value ? pool_to_join(config, &value->at, read_text(value, "pool")) : NULL;
}
