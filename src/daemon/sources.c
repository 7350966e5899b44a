/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Each of the two facts is an object, from an interface to an array of addresses. */
#include "daemon/sources.h"

#include "judge/departures.h"

#define CONFIGURED "sources.configured"
#define DEPARTED "sources.departed"

static void list(json_t *fact, const char *interface, const struct address *address) {
	json_t *addresses = json_object_get(fact, interface) ?: put_array(fact, interface);
	json_array_append_new(addresses, json_text(address_text(address).text));
}

static void save(struct daemon *daemon, const char *name, json_t *fact) {
	store_put(daemon->state.store, TABLE_FACTS, json_pack("[so]", name, fact));
	daemon->state.unsaved = true;
}

static void save_departed(struct daemon *daemon) {
	json_t *fact = must(json_object());
	departures_expire(&daemon->world);
	HASH_EACH(departure, daemon->world.departures)
		list(fact, departure->key.interface.name, &departure->key.address);
	save(daemon, DEPARTED, fact);
}

void sources_save_configured(struct daemon *daemon) {
	json_t *fact = must(json_object());
	HASH_EACH(sandbox, daemon->world.sandboxes)
		if (sandbox->config && !sandbox->config->attached)
			EACH(address, sandbox->config->addresses, sandbox->config->address_count)
				list(fact, sandbox->config->interface.name, address);
	save(daemon, CONFIGURED, fact);
}

static void add_if_gone(struct world *world, const char *interface, const char *text) {
	struct address address;
	if (!text || !address_parse(text, &address))
		return;
	const struct sandbox *owner = sandbox_at(world, &address);
	if (!owner || strcmp(owner->config->interface.name, interface) != 0)
		departure_add(world, interface, &address);
}

static bool read_fact(json_t *row, void *world) {
	const char *name = json_string_value(json_array_get(row, 0)) ?: "", *interface;
	json_t *addresses;
	if (strcmp(name, CONFIGURED) != 0 && strcmp(name, DEPARTED) != 0)
		return true;
	json_object_foreach(json_array_get(row, 1), interface, addresses)
		JSON_EACH(address, addresses)
			add_if_gone(world, interface, json_string_value(address));
	return true;
}

void sources_load(struct daemon *daemon) {
	free(store_read(daemon->state.store, TABLE_FACTS, read_fact, &daemon->world));
	save_departed(daemon);
	sources_save_configured(daemon);
}

void sources_note_departures(struct daemon *daemon, const struct elements *next) {
	bool any = false;
	EACH(element, daemon->rules.layout.items, daemon->rules.layout.count)
		if (element->set == SET_SOURCES && !elements_hold(next, element)) {
			departure_add(&daemon->world, element->interface, &element->address);
			any = true;
		}
	if (any)
		save_departed(daemon);
}
