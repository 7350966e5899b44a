/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/world.h"

#include "judge/requests.h"

struct source {
	UT_hash_handle hh;
	struct address address;
	struct sandbox *sandbox;
};

void world_init(struct world *world, void (*tell)(void *, const struct event *), void *listener) {
	*world = (struct world){ .tell = tell, .listener = listener };
	TAILQ_INIT(&world->changed);
	TAILQ_INIT(&world->backlog);
	EACH(slot, world->wheel, WHEEL_SLOTS)
		TAILQ_INIT(slot);
}

void record_change(struct world *world, struct record *record) {
	if (!record->changed)
		TAILQ_INSERT_TAIL(&world->changed, record, link);
	record->changed = true;
}

void record_saved(struct world *world, struct record *record) {
	if (record->changed)
		TAILQ_REMOVE(&world->changed, record, link);
	record->changed = false;
}

void record_drop(struct world *world, struct record *record) {
	record_saved(world, record);
	if (record->row)
		*APPEND(world->dropped, world->dropped_count) =
			(struct dropped_row){ record->kind, record->row };
	*record = (struct record){ .kind = record->kind };
}

struct sandbox *sandbox_named(const struct world *world, const char *name) {
	struct sandbox *sandbox;
	HASH_FIND_STR(world->sandboxes, name, sandbox);
	return sandbox;
}

const char *sandbox_alias(const struct sandbox *sandbox) {
	if (sandbox->config && sandbox->config->alias[0])
		return sandbox->config->alias;
	return sandbox->requests ? sandbox->requests->alias : "";
}

struct sandbox *sandbox_called(const struct world *world, const char *name) {
	struct sandbox *found = sandbox_named(world, name);
	if (found || !*name)
		return found;
	HASH_EACH(sandbox, world->sandboxes) {
		if (strcmp(sandbox_alias(sandbox), name) != 0)
			continue;
		if (found)
			return NULL;
		found = sandbox;
	}
	return found;
}

struct sandbox *sandbox_get(struct world *world, const char *name) {
	struct sandbox *sandbox = sandbox_named(world, name);
	if (sandbox)
		return sandbox;
	sandbox = must_alloc(sizeof *sandbox);
	sandbox->record.kind = RECORD_SANDBOX;
	text_copy(sandbox->name, sizeof sandbox->name, name);
	TAILQ_INIT(&sandbox->members);
	TAILQ_INIT(&sandbox->bindings);
	TAILQ_INIT(&sandbox->open);
	TAILQ_INIT(&sandbox->closed);
	TAILQ_INIT(&sandbox->meters);
	TAILQ_INIT(&sandbox->queues);
	HASH_ADD_STR(world->sandboxes, name, sandbox);
	record_change(world, &sandbox->record);
	return sandbox;
}

static struct source *find_source(const struct world *world, const struct address *address) {
	struct source *source;
	HASH_FIND(hh, world->sources, address, sizeof *address, source);
	return source;
}

struct sandbox *sandbox_at(const struct world *world, const struct address *address) {
	const struct source *source = find_source(world, address);
	return source ? source->sandbox : NULL;
}

void world_add_source(struct world *world, struct sandbox *sandbox, const struct address *address) {
	struct source *source = must_alloc(sizeof *source);
	*source = (struct source){ .address = *address, .sandbox = sandbox };
	HASH_ADD(hh, world->sources, address, sizeof *address, source);
}

void world_remove_source(struct world *world, const struct address *address) {
	struct source *source = find_source(world, address);
	HASH_DEL(world->sources, source);
	free(source);
}
