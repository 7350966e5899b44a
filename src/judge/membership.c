/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/membership.h"

#include "judge/aliases.h"
#include "judge/bindings.h"
#include "judge/containment.h"
#include "judge/departures.h"
#include "judge/exchanges.h"
#include "judge/fleet.h"
#include "judge/flows.h"
#include "judge/grants.h"
#include "judge/groups.h"
#include "judge/host_stats.h"
#include "judge/ledger.h"
#include "judge/pending.h"
#include "judge/pools.h"
#include "judge/recent.h"
#include "judge/requests.h"
#include "judge/resync.h"

#define EXPIRY_EFFORT 1024
#define KEEP_ABSENT_MS (24 * HOUR_MS)

void sandbox_set_in_review(struct state *state, struct sandbox *sandbox, bool is_in_review) {
	if (sandbox->is_in_review)
		TAILQ_REMOVE(&state->in_review, sandbox, of_review);
	if (is_in_review)
		TAILQ_INSERT_TAIL(&state->in_review, sandbox, of_review);
	sandbox->is_in_review = is_in_review;
}

void sandbox_forget(struct state *state, struct sandbox *sandbox) {
	bindings_clear(state, sandbox);
	exchanges_clear(sandbox);
	meters_clear(state, sandbox);
	pool_join(state, sandbox, NULL);
	pool_free(state, sandbox->group ? sandbox->group->pool : NULL);
	free(sandbox->group);
	grants_clear(state, sandbox);
	pending_clear(sandbox);
	host_stats_clear(state, sandbox);
	recent_free(sandbox);
	free(sandbox->requests);
	sandbox->requests = NULL;
	alias_review(state, sandbox);
	containment_set(sandbox, (struct containment){ 0 });
	containment_set_unenacted(state, sandbox, false);
	containment_set_ending(state, sandbox, false);
	sandbox_set_in_review(state, sandbox, false);
	ledger_unlist(state, sandbox);
	for (enum walk walk = 0; walk < WALK_COUNT; walk++)
		if (state->walks[walk] == sandbox)
			walk_next(state, walk);
	record_drop(state, &sandbox->record);
	HASH_DEL(state->sandboxes, sandbox);
	free(sandbox);
}

static void place(struct state *state, struct sandbox *sandbox, const struct sandbox_config *config) {
	sandbox->placement = ++state->placements;
	sandbox->node = config->node ? sandbox_get(state, config->node->self.name) : NULL;
	if (sandbox->node) {
		TAILQ_INSERT_TAIL(&sandbox->node->members, sandbox, membership);
		sandbox->node->subnet_members += config->subnet_count != 0;
	}
	EACH(address, config->addresses, config->address_count)
		state_add_source(state, sandbox, address);
	EACH(subnet, config->subnets, config->subnet_count)
		state_add_subnet(state, sandbox, subnet);
}

struct sandbox *state_attach(struct state *state, const struct sandbox_config *config) {
	struct sandbox *sandbox = sandbox_get(state, config->name);
	if (!sandbox->config)
		place(state, sandbox, config);
	sandbox->config = config;
	sandbox->edition = state->edition;
	alias_review(state, sandbox);
	pool_join(state, sandbox, config->pool ? pool_get(state, config->pool->name) : NULL);
	meters_review(state, sandbox);
	bindings_attach(sandbox);
	if (sandbox->member)
		member_obey(state, sandbox->member);
	return sandbox;
}

static void unplace(struct state *state, struct sandbox *sandbox) {
	if (!sandbox->config)
		return;
	EACH(address, sandbox->config->addresses, sandbox->config->address_count)
		state_remove_source(state, address);
	EACH(subnet, sandbox->config->subnets, sandbox->config->subnet_count)
		state_remove_subnet(state, subnet);
	if (sandbox->node) {
		for (enum member_walk walk = 0; walk < MEMBER_WALK_COUNT; walk++)
			if (sandbox->node->member_walks[walk] == sandbox)
				member_walk_next(sandbox->node, walk);
		TAILQ_REMOVE(&sandbox->node->members, sandbox, membership);
		sandbox->node->subnet_members -= sandbox->config->subnet_count != 0;
	}
	sandbox->node = NULL;
	sandbox->config = NULL;
	sandbox->absent_since_ms = state->now_ms;
}

void state_detach(struct state *state, struct sandbox *sandbox) {
	unplace(state, sandbox);
	sandbox->edition = state->edition;
	alias_review(state, sandbox);
	pool_join(state, sandbox, pool_of(sandbox));
	meters_review(state, sandbox);
}

void state_switch(struct state *state, const struct config *config) {
	state->last_config = state->config;
	state->config = config;
	state->edition = !state->edition;
	pools_configure(state);
}

void state_configure(struct state *state, const struct config *config) {
	HASH_EACH(sandbox, state->sandboxes)
		unplace(state, sandbox);
	state_switch(state, config);
	EACH(node, config->nodes, config->node_count)
		state_attach(state, &(*node)->self);
	EACH(sandbox, config->sandboxes, config->sandbox_count)
		state_attach(state, *sandbox);
	HASH_EACH(sandbox, state->sandboxes)
		if (!sandbox->config)
			state_detach(state, sandbox);
	state->last_config = NULL;
}

/* Nobody announces the end of one that only the request layer knows, so its total stays. */
static bool has_expired(const struct state *state, const struct sandbox *sandbox) {
	return !sandbox->config && !sandbox->next && !sandbox->containment.active &&
	       !pool_is_in_use(sandbox) && TAILQ_EMPTY(&sandbox->grants) &&
	       !(sandbox->requests && sandbox->meter_count) &&
	       state->now_ms > sandbox->absent_since_ms + KEEP_ABSENT_MS;
}

bool state_expire(struct state *state) {
	struct sandbox *sandbox;
	for (size_t effort = 0; effort < EXPIRY_EFFORT && (sandbox = walk_next(state, WALK_EXPIRY));) {
		effort += 1 + HASH_COUNT(sandbox->bindings) + sandbox->meter_count;
		bindings_expire(state, sandbox);
		exchanges_expire(state, sandbox);
		meters_expire(state, sandbox);
		if (has_expired(state, sandbox))
			sandbox_forget(state, sandbox);
	}
	return state->walks[WALK_EXPIRY];
}

void state_free(struct state *state) {
	saved_flows_clear(state);
	HASH_EACH(flow, state->flows)
		flow_free(state, flow);
	HASH_EACH(sandbox, state->sandboxes) {
		pool_join(state, sandbox, NULL);
		state_detach(state, sandbox);
	}
	HASH_EACH(sandbox, state->sandboxes)
		sandbox_forget(state, sandbox);
	fleet_clear(state);
	departures_clear(state);
	free(state->dropped);
	free(state->draining.ids);
	free(state->short_of_disk.ids);
}
