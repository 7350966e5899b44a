/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/bindings.h"

static struct bound_address *find_place(const struct sandbox *sandbox, const struct address *address) {
	struct bound_address *place;
	HASH_FIND(hh, sandbox->bound, address, sizeof *address, place);
	return place;
}

static struct binding *find(const struct bound_address *place, const char *name) {
	struct binding *binding;
	if (place)
		TAILQ_FOREACH(binding, &place->names, of_address)
			if (strcmp(binding->name, name) == 0)
				return binding;
	return NULL;
}

static void binding_free(struct state *state, struct binding *binding) {
	struct bound_address *place = binding->place;
	struct sandbox *sandbox = place->sandbox;
	record_drop(state, &binding->record);
	TAILQ_REMOVE(&sandbox->bindings, binding, of_sandbox);
	TAILQ_REMOVE(&place->names, binding, of_address);
	free(binding);
	sandbox->binding_count--;
	if (--place->count == 0) {
		HASH_DEL(sandbox->bound, place);
		free(place);
	}
}

static void renew(struct state *state, struct binding *binding, uint64_t expires_ms) {
	struct bound_address *place = binding->place;
	TAILQ_REMOVE(&place->sandbox->bindings, binding, of_sandbox);
	TAILQ_INSERT_TAIL(&place->sandbox->bindings, binding, of_sandbox);
	TAILQ_REMOVE(&place->names, binding, of_address);
	TAILQ_INSERT_HEAD(&place->names, binding, of_address);
	if (expires_ms <= binding->expires_ms)
		return;
	/* A minute extra, so that a busy name is not written to disk at every use. */
	binding->expires_ms = expires_ms + (binding->expires_ms ? MINUTE_MS : 0);
	record_change(state, &binding->record);
}

static struct binding *binding_new(struct sandbox *sandbox, const char *name, const struct address *address) {
	struct bound_address *place = find_place(sandbox, address);
	if (!place) {
		place = must_alloc(sizeof *place);
		*place = (struct bound_address){ .address = *address, .sandbox = sandbox };
		TAILQ_INIT(&place->names);
		HASH_ADD(hh, sandbox->bound, address, sizeof *address, place);
	}
	size_t size = strlen(name) + 1;
	struct binding *binding = must_alloc(sizeof *binding + size);
	binding->record.kind = RECORD_BINDING;
	binding->place = place;
	memcpy(binding->name, name, size);
	TAILQ_INSERT_TAIL(&sandbox->bindings, binding, of_sandbox);
	TAILQ_INSERT_HEAD(&place->names, binding, of_address);
	sandbox->binding_count++;
	place->count++;
	return binding;
}

struct binding *binding_add(struct state *state, struct sandbox *sandbox, const char *name,
                            const struct address *address, uint64_t expires_ms) {
	struct binding *binding = find(find_place(sandbox, address), name);
	if (!binding)
		binding = binding_new(sandbox, name, address);
	renew(state, binding, expires_ms);
	if (binding->place->count > BINDINGS_PER_ADDRESS)
		binding_free(state, TAILQ_LAST(&binding->place->names, binding_names));
	else if (sandbox->binding_count > BINDINGS_PER_SANDBOX)
		binding_free(state, TAILQ_FIRST(&sandbox->bindings));
	return binding;
}

bool binding_use(struct state *state, struct sandbox *sandbox, const char *name,
                 const struct address *address) {
	struct binding *binding = find(find_place(sandbox, address), name);
	if (binding && binding->expires_ms > state->now_ms) {
		renew(state, binding, state->now_ms + BINDING_GRACE_MS);
		return true;
	}
	EACH(host, state->config->hosts, state->config->host_count)
		if (address_equal(&host->address, address) && strcmp(host->name, name) == 0)
			return true;
	return false;
}

void bindings_visit(const struct state *state, const struct sandbox *sandbox, const struct address *address,
                    name_visitor *visit, void *context) {
	const struct bound_address *place = find_place(sandbox, address);
	const struct binding *binding;
	if (place)
		TAILQ_FOREACH(binding, &place->names, of_address)
			if (binding->expires_ms > state->now_ms)
				visit(binding->name, context);
	EACH(host, state->config->hosts, state->config->host_count)
		if (address_equal(&host->address, address))
			visit(host->name, context);
}

void bindings_expire(struct state *state, struct sandbox *sandbox) {
	TAILQ_EACH_SAFE(binding, &sandbox->bindings, of_sandbox)
		if (binding->expires_ms <= state->now_ms)
			binding_free(state, binding);
}

void bindings_clear(struct state *state, struct sandbox *sandbox) {
	TAILQ_EACH_SAFE(binding, &sandbox->bindings, of_sandbox)
		binding_free(state, binding);
}
