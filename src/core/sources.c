/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Each fact is an object, from an interface to an array of addresses and subnets. A departure has its own. */
#include "core/sources.h"

#include "judge/departures.h"

#define CONFIGURED "sources.configured"
#define DEPARTED "sources.departed" /* how the key begins */
#define FORGOTTEN_AT_ONCE 2

static void list(json_t *fact, const char *interface, struct range range) {
	json_t *addresses = ensure_array(fact, interface);
	json_array_append_new(
		addresses,
		json_text((range_is_single(&range) ? address_text(&range.base) : range_text(&range)).text));
}

/* Takes the fact. */
static void set_departure(struct saver *saver, const char *interface, struct range range, json_t *fact) {
	AUTO_FREE char *key = must_format(DEPARTED ".%s.%s", interface, range_text(&range).text);
	saver_set_fact(saver, key, fact);
}

void sources_add_departure(struct saver *saver, const char *interface, struct range range) {
	struct departure *spare;
	for (size_t i = 0; i < FORGOTTEN_AT_ONCE && (spare = departure_spare(saver->state)); i++) {
		set_departure(saver, spare->key.interface.name, spare->key.range, NULL);
		departure_forget(saver->state, spare);
	}
	json_t *fact = must(json_object());
	list(fact, interface, range);
	set_departure(saver, interface, range, fact);
	departure_add(saver->state, interface, range);
}

static void list_configured(json_t *fact, const struct sandbox_config *sandbox) {
	if (sandbox->attached)
		return;
	EACH(address, sandbox->addresses, sandbox->address_count)
		list(fact, sandbox->interface.name, range_single(address));
	EACH(subnet, sandbox->subnets, sandbox->subnet_count)
		list(fact, sandbox->interface.name, *subnet);
}

json_t *sources_of(const struct config *config) {
	json_t *fact = must(json_object());
	EACH(node, config->nodes, config->node_count)
		list_configured(fact, &(*node)->self);
	EACH(sandbox, config->sandboxes, config->sandbox_count)
		list_configured(fact, *sandbox);
	return fact;
}

void sources_save_configured(struct saver *saver, json_t *sources) {
	saver_set_fact(saver, CONFIGURED, json_incref(sources));
}

json_t *sources_saved(const struct saver *saver) {
	return json_object_get(saver->facts, CONFIGURED);
}

static void add_if_gone(struct saver *saver, const char *interface, const char *text) {
	struct range range;
	if (!text || !range_parse(text, &range))
		return;
	const struct sandbox *owner = sandbox_at(saver->state, &range.base);
	bool kept = owner && range_is_single(&range);
	if (owner)
		EACH(subnet, owner->config->subnets, owner->config->subnet_count)
			kept |= subnet->bits <= range.bits && range_holds(subnet, &range.base);
	if (!kept || strcmp(owner->config->interface.name, interface) != 0)
		sources_add_departure(saver, interface, range);
}

static void read_fact(struct saver *saver, json_t *fact) {
	const char *interface;
	json_t *addresses;
	json_object_foreach(fact, interface, addresses)
		JSON_EACH(address, addresses)
			add_if_gone(saver, interface, json_string_value(address));
}

void sources_load(struct saver *saver) {
	AUTO_JSON json_t *facts = must(json_copy(saver->facts));
	const char *key;
	json_t *fact;
	json_object_foreach(facts, key, fact)
		if (strncmp(key, DEPARTED, strlen(DEPARTED)) == 0) {
			saver_set_fact(saver, key, NULL); /* its address may be back */
			read_fact(saver, fact);
		}
	read_fact(saver, sources_saved(saver));
	AUTO_JSON json_t *sources = sources_of(saver->state->config);
	if (!json_equal(sources, sources_saved(saver)))
		sources_save_configured(saver, sources);
}
