/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "enforce/links.h"

static bool is_whole(const struct element *element) {
	return element->set == SET_LINKS || element->set == SET_BRIDGES || element->set == SET_OVERLAYS;
}

/* Both take finished lists, in which whole interfaces come first. */
static const struct element *whole_named(const struct elements *layout, const char *name) {
	for (size_t i = 0; i < layout->count && is_whole(&layout->items[i]); i++)
		if (strcmp(layout->items[i].interface, name) == 0)
			return &layout->items[i];
	return NULL;
}

static bool is_followed(const struct elements *layout, const char *name) {
	EACH(element, layout->items, layout->count)
		if (element->set == SET_DEVICES && strcmp(element->owner, name) == 0)
			return true;
	return false;
}

static bool is_cut(const struct enforcer *enforcer, const char *name) {
	EACH(element, enforcer->rules.cuts.items, enforcer->rules.cuts.count)
		if (element->set == SET_CUT_LINKS && strcmp(element->interface, name) == 0)
			return true;
	return false;
}

void links_read(struct enforcer *enforcer, struct elements *out) {
	size_t first = out->count;
	elements_read(&enforcer->nft, SET_DEVICES, out);
	elements_read(&enforcer->nft, SET_GUARDED_DEVICES, out);
	for (size_t i = first; i < out->count; i++)
		out->items[i].set = SET_DEVICES;
}

static void follow(struct elements *devices, unsigned index, const char *name) {
	static const enum set sets[] = { SET_DEVICES, SET_ARP_DEVICES, SET_GUARDED_DEVICES, SET_DEVICE_NAMES,
		                         SET_ARP_DEVICE_NAMES };
	EACH(element, devices->items, devices->count)
		if (element->mark == index)
			return;
	EACH(set, sets, COUNT(sets))
		elements_add(devices, *set, name, NULL, name)->mark = index;
}

void links_plan(struct enforcer *enforcer, struct elements *layout, const struct elements *before) {
	AUTO(elements_free) struct elements devices = { 0 };
	EACH(old, before->items, before->count) {
		const struct device *device =
			old->set == SET_DEVICES ? machine_device(&enforcer->machine, old->mark) : NULL;
		if (!device || !whole_named(layout, old->owner))
			continue;
		/* One that has taken another governed name becomes that link, unless it is cut. */
		bool moved = whole_named(layout, device->name) && !is_cut(enforcer, old->owner);
		follow(&devices, device->index, moved ? device->name : old->owner);
	}
	/* Only once it is up: before that, udev may have yet to give a new device its lasting name. */
	EACH(element, layout->items, layout->count) {
		const struct device *device =
			is_whole(element) ? machine_device_named(&enforcer->machine, element->interface)
					  : NULL;
		if (device && device->up)
			follow(&devices, device->index, element->interface);
	}
	elements_append(layout, &devices);
	elements_finish(layout);
}

bool links_lead_to(struct enforcer *enforcer, const struct address *address) {
	return whole_named(&enforcer->rules.layout, machine_way_to(&enforcer->machine, address));
}

static unsigned mix(unsigned digest, const struct device *device) {
	const unsigned parts[] = { digest, device ? hash_bytes(device, sizeof *device) : 0 };
	return hash_bytes(parts, sizeof parts);
}

unsigned links_digest(struct enforcer *enforcer) {
	struct machine *machine = &enforcer->machine;
	/* A device that visited another namespace has the index that it had, but may have lost its chains. */
	unsigned digest = machine->removals;
	EACH(element, enforcer->rules.layout.items, enforcer->rules.layout.count) {
		if (is_whole(element))
			digest = mix(digest + element->set + is_cut(enforcer, element->interface) * 256U,
			             machine_device_named(machine, element->interface));
		if (element->set == SET_DEVICES)
			digest = mix(digest, machine_device(machine, element->mark));
	}
	return digest;
}

static void warn_if_closed(struct enforcer *enforcer, const struct device *device, const char *name) {
	const struct device *master = machine_master(&enforcer->machine, device);
	if (strcmp(device->name, name) != 0)
		enforcer_warn(
			enforcer,
			"%s is now called %s, and is closed\n  fix: rename it back, or put the new name in "
			"%s and reload",
			name, device->name, enforcer->state->config->path);
	else if (master)
		enforcer_warn(
			enforcer,
			"%s is a port of %s, and is closed\n  fix: take it out, or name %s in %s and reload",
			name, master->name, master->name, enforcer->state->config->path);
}

void links_hang_chains(struct enforcer *enforcer) {
	const struct elements *layout = &enforcer->rules.layout;
	AUTO(elements_free) struct elements cut = { 0 };
	AUTO(elements_free) struct elements stamped = { 0 };
	EACH(element, enforcer->rules.cuts.items, enforcer->rules.cuts.count) {
		const struct device *device =
			element->set == SET_CUT_LINKS
				? machine_device_named(&enforcer->machine, element->interface)
				: NULL;
		if (device)
			elements_add(&cut, SET_CUT_LINKS, device->name, NULL, "");
	}
	EACH(element, layout->items, layout->count) {
		if (enforcer->listening && element->set == SET_LINKS && !if_nametoindex(element->interface) &&
		    !is_followed(layout, element->interface))
			enforcer_warn(
				enforcer,
				"there is no %s, so %s and its sandboxes are closed until it appears\n  fix: "
				"bring it up, or correct its name in %s",
				element->interface, element->owner, enforcer->state->config->path);
		const struct device *device = element->set == SET_DEVICES
		                                      ? machine_device(&enforcer->machine, element->mark)
		                                      : NULL;
		const struct element *whole = device ? whole_named(layout, element->owner) : NULL;
		if (!whole)
			continue;
		warn_if_closed(enforcer, device, element->owner);
		if (is_cut(enforcer, element->owner))
			elements_add(&cut, SET_CUT_LINKS, device->name, NULL, "");
		/* On a bridge the stamp would come after the rules that clear it. */
		if (whole->set != SET_BRIDGES)
			elements_add(&stamped, SET_LINKS, device->name, NULL, "");
	}
	elements_finish(&cut);

	uint32_t bit = enforcer->state->config->packet_bit;
	int error = ruleset_cut_devices(&enforcer->nft, &cut, enforcer->listening ? bit : 0);
	if (error && cut.count)
		enforcer_warn(enforcer,
		              "the cut stops IP and ARP, but not other frames: %s\n"
		              "  fix: use a kernel with CONFIG_NF_TABLES_NETDEV and CONFIG_NETFILTER_EGRESS",
		              strerror(-error));
	error = ruleset_stamp(&enforcer->nft, &stamped, bit, enforcer->listening);
	if (error && stamped.count)
		enforcer_warn(
			enforcer,
			"a bridge, bond or VLAN on a link could carry unknown sources past the rules: %s\n"
			"  fix: use a kernel with CONFIG_NF_TABLES_NETDEV and CONFIG_NF_TABLES_BRIDGE",
			strerror(-error));
}

struct check {
	struct machine *machine;
	const struct config *config;
	struct report *report;
	struct elements loaded; /* the kernel's whole interfaces and devices */
	const char *refused;
	int status;
};

static void refuse(struct check *check, int status, const char *name, const char *right, char *cause) {
	fprintf(check->report->to, "%s: error: %s\n  fix: write %s in place of %s\n", check->config->path,
	        cause, right, name);
	free(cause);
	check->report->errors++;
	check->refused = name;
	check->status = MAX(check->status, status);
}

static void check_name(struct check *check, const char *name) {
	const struct device *device = machine_device_named(check->machine, name);
	const struct device *master = device ? machine_master(check->machine, device) : NULL;
	if (device && strcmp(device->name, name) != 0)
		refuse(check, EXIT_USAGE, name, device->name,
		       must_format("%s is only an alternative name of %s", name, device->name));
	/* A device that the rules follow is closed, and no reason to keep the other links down. */
	else if (master && !is_followed(&check->loaded, name))
		refuse(check, EXIT_USAGE, name, master->name,
		       must_format("%s is a port of %s, where its packets arrive", name, master->name));
}

static bool is_configured(const struct config *config, const char *name) {
	EACH(node, config->nodes, config->node_count) {
		if (strcmp((*node)->self.interface.name, name) == 0)
			return true;
		EACH(overlay, (*node)->overlays, (*node)->overlay_count)
			if (strcmp(overlay->name, name) == 0)
				return true;
	}
	return config_bridge(config, name);
}

/* A missing interface may be late. It is misspelt if what lies behind it is reached through another. */
static void check_route(struct check *check, const struct sandbox_config *sandbox) {
	const char *name = sandbox->interface.name;
	if (machine_device_named(check->machine, name) || is_followed(&check->loaded, name) ||
	    (check->refused && strcmp(check->refused, name) == 0))
		return;
	for (size_t i = 0; i < sandbox->address_count + sandbox->subnet_count; i++) {
		const struct address *address = i < sandbox->address_count
		                                        ? &sandbox->addresses[i]
		                                        : &sandbox->subnets[i - sandbox->address_count].base;
		const char *way = machine_way_to(check->machine, address);
		if (!*way || is_configured(check->config, way) ||
		    machine_default_route_uses(check->machine, way))
			continue;
		refuse(check, whole_named(&check->loaded, name) ? EXIT_FAILURE : EXIT_USAGE, name, way,
		       must_format("there is no interface %s, and %s (%s) is behind %s", name, sandbox->name,
		                   address_text(address).text, way));
		return;
	}
}

int links_check(struct enforcer *enforcer, const struct config *config, struct report *report) {
	static const enum set whole[] = { SET_LINKS, SET_BRIDGES, SET_OVERLAYS };
	struct check check = { .machine = &enforcer->machine, .config = config, .report = report };
	EACH(set, whole, COUNT(whole))
		elements_read(&enforcer->nft, *set, &check.loaded);
	links_read(enforcer, &check.loaded);
	EACH(node, config->nodes, config->node_count) {
		if ((*node)->joined)
			continue;
		check_name(&check, (*node)->self.interface.name);
		check_route(&check, &(*node)->self);
		EACH(overlay, (*node)->overlays, (*node)->overlay_count)
			check_name(&check, overlay->name);
	}
	EACH(bridge, config->bridges, config->bridge_count)
		check_name(&check, (*bridge)->interface.name);
	EACH(sandbox, config->sandboxes, config->sandbox_count)
		if (!(*sandbox)->attached)
			check_route(&check, *sandbox);
	elements_free(&check.loaded);
	return check.status;
}
