/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/bindings.h"

#include "judge/neighbours.h"

#define UNSORTED "" /* the share of a sandbox that has no policy yet */

/* The bindings that have one name, one place or one share. */
struct binding_group {
	UT_hash_handle hh;
	size_t count, listed;
	size_t tally;                           /* for trim() */
	TAILQ_HEAD(binding_list, binding) list; /* most recently used first; a name has none */
	char key[];
};

struct binding_place place_of_address(const struct address *address) {
	struct binding_place place;
	text_copy(place.text, sizeof place.text, address_text(address).text);
	return place;
}

struct binding_place place_of_target(const char *name) {
	struct binding_place place;
	snprintf(place.text, sizeof place.text, "%s.", name);
	return place;
}

struct binding_place place_of_parent(const char *name) {
	struct binding_place place;
	snprintf(place.text, sizeof place.text, ".%s", name);
	return place;
}

const char *binding_name(const struct binding *binding) {
	return binding->key.name->key;
}

const char *binding_place(const struct binding *binding) {
	return binding->key.place->key;
}

static struct binding_group *group_find(struct binding_group *table, const char *key) {
	struct binding_group *group;
	HASH_FIND_STR(table, key, group);
	return group;
}

static struct binding_group *group_join(struct binding_group **table, const char *key) {
	struct binding_group *group = group_find(*table, key);
	if (!group) {
		size_t size = strlen(key) + 1;
		group = must_alloc(sizeof *group + size);
		memcpy(group->key, key, size);
		TAILQ_INIT(&group->list);
		HASH_ADD_STR(*table, key, group);
	}
	group->count++;
	return group;
}

static void group_leave(struct binding_group **table, struct binding_group *group) {
	if (--group->count)
		return;
	HASH_DEL(*table, group);
	free(group);
}

static void join_share(struct binding *binding) {
	struct sandbox *sandbox = binding->sandbox;
	char key[HOST_SIZE + 8] = UNSORTED;
	if (sandbox->config)
		snprintf(key, sizeof key, "%u %s", binding->tier,
		         policy_meter_name(sandbox->config->policy, binding_name(binding)));
	binding->share = group_join(&sandbox->bound.shares, key);
	TAILQ_INSERT_HEAD(&binding->share->list, binding, of_share);
}

static void leave_share(struct binding *binding) {
	TAILQ_REMOVE(&binding->share->list, binding, of_share);
	group_leave(&binding->sandbox->bound.shares, binding->share);
}

static void unlist(struct binding *binding) {
	if (!binding->listed)
		return;
	TAILQ_REMOVE(&binding->key.place->list, binding, of_place);
	binding->key.place->listed--;
	binding->listed = false;
}

/* Of the share that has the most names here, the least recently used is no longer tried. */
static void trim(struct binding_group *place) {
	struct binding *binding, *chosen = TAILQ_FIRST(&place->list);
	if (place->listed <= NAMES_PER_PLACE)
		return;
	TAILQ_FOREACH(binding, &place->list, of_place)
		binding->share->tally = 0;
	size_t most = 0;
	TAILQ_FOREACH(binding, &place->list, of_place) {
		if (++binding->share->tally < most)
			continue;
		most = binding->share->tally;
		chosen = binding;
	}
	unlist(chosen);
}

static void list_first(struct binding *binding) {
	struct binding_group *place = binding->key.place;
	unlist(binding);
	TAILQ_INSERT_HEAD(&place->list, binding, of_place);
	place->listed++;
	binding->listed = true;
	trim(place);
}

static void binding_free(struct state *state, struct binding *binding) {
	struct sandbox *sandbox = binding->sandbox;
	record_drop(state, &binding->record);
	HASH_DEL(sandbox->bindings, binding);
	unlist(binding);
	leave_share(binding);
	group_leave(&sandbox->bound.places, binding->key.place);
	group_leave(&sandbox->bound.names, binding->key.name);
	free(binding);
}

static void make_room(struct state *state, struct sandbox *sandbox) {
	struct binding_group *largest = sandbox->bound.shares;
	if (HASH_COUNT(sandbox->bindings) < BINDINGS_PER_SANDBOX)
		return;
	HASH_EACH(share, sandbox->bound.shares)
		if (share->count > largest->count)
			largest = share;
	binding_free(state, TAILQ_LAST(&largest->list, binding_list));
}

static struct binding *binding_new(struct state *state, struct sandbox *sandbox, const char *name,
                                   const char *place) {
	struct binding *binding = must_alloc(sizeof *binding);
	binding->record.kind = RECORD_BINDING;
	binding->sandbox = sandbox;
	binding->key.name = group_join(&sandbox->bound.names, name);
	binding->key.place = group_join(&sandbox->bound.places, place);
	/* A name's first 16 are in one tier, and each further tier is four times as large. */
	for (size_t before = binding->key.name->count - 1; before >= 16; before /= 4)
		binding->tier++;
	make_room(state, sandbox);
	HASH_ADD(hh, sandbox->bindings, key, sizeof binding->key, binding);
	join_share(binding);
	return binding;
}

static struct binding *find(const struct sandbox *sandbox, const char *name, const char *place) {
	const struct binding_key key = { group_find(sandbox->bound.names, name),
		                         group_find(sandbox->bound.places, place) };
	struct binding *binding;
	HASH_FIND(hh, sandbox->bindings, &key, sizeof key, binding);
	return binding;
}

struct binding *binding_add(struct state *state, struct sandbox *sandbox, const char *name, const char *place,
                            uint64_t expires_ms) {
	struct binding *binding = find(sandbox, name, place);
	if (!binding)
		binding = binding_new(state, sandbox, name, place);
	TAILQ_REMOVE(&binding->share->list, binding, of_share);
	TAILQ_INSERT_HEAD(&binding->share->list, binding, of_share);
	list_first(binding);
	if (expires_ms > binding->expires_ms) {
		/* A minute extra, so that a busy name is not written to disk at every use. */
		binding->expires_ms = expires_ms + (binding->expires_ms ? MINUTE_MS : 0);
		record_change(state, &binding->record);
	}
	return binding;
}

struct found_names {
	size_t count;
	struct found_name {
		const char *name;
		const struct binding_group *as_target;
	} items[NAMES_PER_VISIT];
};

static void find_names_at(const struct state *state, const struct binding_group *place,
                          struct found_names *found) {
	const struct binding *binding;
	if (!place)
		return;
	TAILQ_FOREACH(binding, &place->list, of_place) {
		const char *name = binding_name(binding);
		bool is_new = binding->expires_ms > state->now_ms;
		for (size_t i = 0; is_new && i < found->count; i++)
			is_new = found->items[i].name != name;
		if (is_new && found->count < NAMES_PER_VISIT)
			found->items[found->count++] =
				(struct found_name){ name, group_find(binding->sandbox->bound.places,
				                                      place_of_target(name).text) };
	}
}

/* Breadth first. The work is bounded, since a zone that the sandbox controls may be a tangle of aliases. */
static void find_names(const struct state *state, const struct sandbox *sandbox, const char *place,
                       struct found_names *found) {
	size_t followed = 0;
	found->count = 0;
	find_names_at(state, group_find(sandbox->bound.places, place), found);
	for (size_t i = 0; i < found->count && followed < NAMES_PER_VISIT; i++) {
		const struct binding_group *target = found->items[i].as_target;
		followed += target ? target->listed : 0;
		find_names_at(state, target, found);
	}
}

static bool holds(const struct state *state, const struct sandbox *sandbox, const char *name,
                  const char *place) {
	const struct binding *binding = find(sandbox, name, place);
	return binding && binding->expires_ms > state->now_ms;
}

static bool leads_to(const struct state *state, const struct sandbox *sandbox, const char *name,
                     const char *place) {
	struct found_names found;
	if (holds(state, sandbox, name, place))
		return true;
	find_names(state, sandbox, place, &found);
	EACH(item, &found.items[0], found.count)
		if (item->as_target && holds(state, sandbox, name, item->as_target->key))
			return true;
	return false;
}

bool binding_use(struct state *state, struct sandbox *sandbox, const char *name,
                 const struct address *address) {
	bool named;
	if (neighbour_match(state, sandbox, address, name, &named))
		return named;
	const struct binding_place place = place_of_address(address);
	if (leads_to(state, sandbox, name, place.text)) {
		binding_add(state, sandbox, name, place.text, state->now_ms + BINDING_GRACE_MS);
		return true;
	}
	size_t count;
	const struct static_host *fixed = config_hosts_at(config_of(state, sandbox), address, &count);
	EACH(host, fixed, count)
		if (strcmp(host->name, name) == 0)
			return true;
	return false;
}

void bindings_visit_place(const struct state *state, const struct sandbox *sandbox, const char *place,
                          name_visitor *visit, void *context) {
	struct found_names found;
	find_names(state, sandbox, place, &found);
	EACH(item, &found.items[0], found.count)
		if (!item->as_target)
			visit(item->name, context);
	EACH(item, &found.items[0], found.count)
		if (item->as_target)
			visit(item->name, context);
}

void bindings_visit(const struct state *state, const struct sandbox *sandbox, const struct address *address,
                    name_visitor *visit, void *context) {
	if (neighbour_visit(state, sandbox, address, visit, context))
		return;
	bindings_visit_place(state, sandbox, place_of_address(address).text, visit, context);
	size_t count;
	const struct static_host *fixed = config_hosts_at(config_of(state, sandbox), address, &count);
	EACH(host, fixed, count)
		visit(host->name, context);
}

void bindings_attach(struct sandbox *sandbox) {
	if (!group_find(sandbox->bound.shares, UNSORTED))
		return;
	HASH_EACH(binding, sandbox->bindings) {
		unlist(binding);
		leave_share(binding);
		join_share(binding);
	}
	HASH_EACH(binding, sandbox->bindings)
		list_first(binding);
}

void bindings_expire(struct state *state, struct sandbox *sandbox) {
	HASH_EACH(binding, sandbox->bindings)
		if (binding->expires_ms <= state->now_ms)
			binding_free(state, binding);
}

void bindings_clear(struct state *state, struct sandbox *sandbox) {
	HASH_EACH(binding, sandbox->bindings)
		binding_free(state, binding);
}
