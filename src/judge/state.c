/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/state.h"

#include <search.h>

/* An id travels in a packet's priority. It is odd, unlike a tag, and above those of kernel/queue.h. */
#define FIRST_SUBNET_ID 0xe6400001U

struct subnet {
	struct range range;
	struct sandbox *sandbox;
};

struct source {
	UT_hash_handle hh;
	struct address address;
	struct sandbox *sandbox;
};

void state_init(struct state *state, void (*tell)(void *, const struct event *), void *listener) {
	*state = (struct state){ .tell = tell, .listener = listener };
	TAILQ_INIT(&state->changed);
	TAILQ_INIT(&state->backlog);
	TAILQ_INIT(&state->pools);
	TAILQ_INIT(&state->live_meters);
	TAILQ_INIT(&state->busy);
	TAILQ_INIT(&state->unenacted);
	TAILQ_INIT(&state->in_review);
	TAILQ_INIT(&state->ending);
	TAILQ_INIT(&state->grants);
	EACH(slot, state->wheel, WHEEL_SLOTS)
		TAILQ_INIT(slot);
}

void record_change(struct state *state, struct record *record) {
	state->changed_count += !record->changed;
	if (!record->changed)
		TAILQ_INSERT_TAIL(&state->changed, record, link);
	record->changed = true;
}

void record_saved(struct state *state, struct record *record) {
	state->changed_count -= record->changed;
	if (record->changed)
		TAILQ_REMOVE(&state->changed, record, link);
	record->changed = false;
}

void record_drop(struct state *state, struct record *record) {
	record_saved(state, record);
	if (record->row)
		*APPEND(state->dropped, state->dropped_count) =
			(struct dropped_row){ record->kind, record->row };
	*record = (struct record){ .kind = record->kind };
}

struct sandbox *sandbox_named(const struct state *state, const char *name) {
	struct sandbox *sandbox;
	HASH_FIND_STR(state->sandboxes, name, sandbox);
	return sandbox;
}

void walk_begin(struct state *state, enum walk walk) {
	state->walks[walk] = state->walks[walk] ?: state->sandboxes;
}

struct sandbox *walk_next(struct state *state, enum walk walk) {
	struct sandbox *sandbox = state->walks[walk];
	if (sandbox)
		state->walks[walk] = sandbox->hh.next;
	return sandbox;
}

void member_walk_begin(struct sandbox *node, enum member_walk walk) {
	node->member_walks[walk] = TAILQ_FIRST(&node->members);
}

struct sandbox *member_walk_next(struct sandbox *node, enum member_walk walk) {
	struct sandbox *member = node->member_walks[walk];
	if (member)
		node->member_walks[walk] = TAILQ_NEXT(member, membership);
	return member;
}

struct sandbox *sandbox_get(struct state *state, const char *name) {
	struct sandbox *sandbox = sandbox_named(state, name);
	if (sandbox)
		return sandbox;
	sandbox = must_alloc(sizeof *sandbox);
	sandbox->record.kind = RECORD_SANDBOX;
	sandbox->edition = state->edition;
	text_copy(sandbox->name, sizeof sandbox->name, name);
	TAILQ_INIT(&sandbox->members);
	TAILQ_INIT(&sandbox->grants);
	TAILQ_INIT(&sandbox->pending);
	TAILQ_INIT(&sandbox->open);
	TAILQ_INIT(&sandbox->closed);
	TAILQ_INIT(&sandbox->half_closed);
	TAILQ_INIT(&sandbox->meters);
	TAILQ_INIT(&sandbox->queues);
	HASH_ADD_STR(state->sandboxes, name, sandbox);
	record_change(state, &sandbox->record);
	return sandbox;
}

static struct source *find_source(const struct state *state, const struct address *address) {
	struct source *source;
	HASH_FIND(hh, state->sources, address, sizeof *address, source);
	return source;
}

struct sandbox *sandbox_at(const struct state *state, const struct address *address) {
	const struct source *source = find_source(state, address);
	if (source)
		return source->sandbox;
	const struct range range = range_single(address);
	struct subnet *const *subnet = tfind(&range, &state->subnets, range_compare);
	return subnet ? (*subnet)->sandbox : NULL;
}

void state_add_subnet(struct state *state, struct sandbox *sandbox, const struct range *range) {
	struct subnet *subnet = must_alloc(sizeof *subnet);
	*subnet = (struct subnet){ *range, sandbox };
	must(tsearch(subnet, &state->subnets, range_compare));
	if (!sandbox->subnet_id)
		sandbox->subnet_id = FIRST_SUBNET_ID + 2 * state->subnet_ids++;
}

void state_remove_subnet(struct state *state, const struct range *range) {
	struct subnet *subnet = *(struct subnet **)tfind(range, &state->subnets, range_compare);
	tdelete(range, &state->subnets, range_compare);
	free(subnet);
}

void state_add_source(struct state *state, struct sandbox *sandbox, const struct address *address) {
	struct source *source = must_alloc(sizeof *source);
	*source = (struct source){ .address = *address, .sandbox = sandbox };
	HASH_ADD(hh, state->sources, address, sizeof *address, source);
}

void state_remove_source(struct state *state, const struct address *address) {
	struct source *source = find_source(state, address);
	HASH_DEL(state->sources, source);
	free(source);
}
