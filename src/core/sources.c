/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Each of the two facts is an object, from an interface to an array of addresses and subnets. */
#include "core/sources.h"

#include "judge/departures.h"

#define CONFIGURED "sources.configured"
#define DEPARTED "sources.departed"

static void list(json_t *fact, const char *interface, struct range range) {
	json_t *addresses = ensure_array(fact, interface);
	json_array_append_new(
		addresses,
		json_text((range_is_single(&range) ? address_text(&range.base) : range_text(&range)).text));
}

void sources_save_departed(struct saver *saver) {
	json_t *fact = must(json_object());
	departures_expire(saver->state);
	HASH_EACH(departure, saver->state->departures)
		list(fact, departure->key.interface.name, departure->key.range);
	saver_set_fact(saver, DEPARTED, fact);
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
	saver_update_fact(saver, CONFIGURED, json_incref(sources));
}

static void add_if_gone(struct state *state, const char *interface, const char *text) {
	struct range range;
	if (!text || !range_parse(text, &range))
		return;
	const struct sandbox *owner = sandbox_at(state, &range.base);
	bool kept = owner && range_is_single(&range);
	if (owner)
		EACH(subnet, owner->config->subnets, owner->config->subnet_count)
			kept |= subnet->bits <= range.bits && range_holds(subnet, &range.base);
	if (!kept || strcmp(owner->config->interface.name, interface) != 0)
		departure_add(state, interface, range);
}

static void read_fact(struct state *state, json_t *fact) {
	const char *interface;
	json_t *addresses;
	json_object_foreach(fact, interface, addresses)
		JSON_EACH(address, addresses)
			add_if_gone(state, interface, json_string_value(address));
}

void sources_load(struct saver *saver) {
	read_fact(saver->state, json_object_get(saver->facts, CONFIGURED));
	read_fact(saver->state, json_object_get(saver->facts, DEPARTED));
	sources_save_departed(saver);
	AUTO_JSON json_t *sources = sources_of(saver->state->config);
	sources_save_configured(saver, sources);
}
