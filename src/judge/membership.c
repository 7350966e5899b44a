/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "judge/membership.h"

#include "judge/bindings.h"
#include "judge/containment.h"
#include "judge/departures.h"
#include "judge/exchanges.h"
#include "judge/fleet.h"
#include "judge/flows.h"
#include "judge/ledger.h"
#include "judge/recent.h"
#include "judge/requests.h"
#include "judge/resync.h"
#include "judge/tally.h"

#define KEEP_ABSENT_MS (24 * HOUR_MS)

void sandbox_forget(struct world *world, struct sandbox *sandbox) {
	bindings_clear(world, sandbox);
	exchanges_clear(sandbox);
	meters_clear(world, sandbox);
	tallies_clear(world, sandbox);
	recent_free(sandbox);
	free(sandbox->requests);
	containment_clear(&sandbox->containment);
	record_drop(world, &sandbox->record);
	HASH_DEL(world->sandboxes, sandbox);
	free(sandbox);
}

struct sandbox *world_attach(struct world *world, const struct sandbox_config *config) {
	struct sandbox *sandbox = sandbox_get(world, config->name);
	sandbox->config = config;
	sandbox->node = config->node ? sandbox_get(world, config->node->self.name) : NULL;
	if (sandbox->node)
		TAILQ_INSERT_TAIL(&sandbox->node->members, sandbox, membership);
	EACH(address, config->addresses, config->address_count)
		world_add_source(world, sandbox, address);
	meters_review(world, sandbox);
	return sandbox;
}

static void unplace(struct world *world, struct sandbox *sandbox) {
	if (!sandbox->config)
		return;
	EACH(address, sandbox->config->addresses, sandbox->config->address_count)
		world_remove_source(world, address);
	if (sandbox->node)
		TAILQ_REMOVE(&sandbox->node->members, sandbox, membership);
	sandbox->node = NULL;
	sandbox->config = NULL;
	sandbox->absent_since_ms = world->now_ms;
}

void world_detach(struct world *world, struct sandbox *sandbox) {
	unplace(world, sandbox);
	meters_review(world, sandbox);
}

void world_configure(struct world *world, const struct config *config) {
	HASH_EACH(sandbox, world->sandboxes)
		unplace(world, sandbox);
	world->config = config;
	EACH(node, config->nodes, config->node_count)
		world_attach(world, &(*node)->self);
	EACH(sandbox, config->sandboxes, config->sandbox_count)
		world_attach(world, *sandbox);
	HASH_EACH(sandbox, world->sandboxes)
		if (!sandbox->config)
			meters_review(world, sandbox);
}

/* Nobody announces the end of one that only the request layer knows, so its total stays. */
static bool has_expired(const struct world *world, const struct sandbox *sandbox) {
	return !sandbox->config && !sandbox->containment.active &&
	       !(sandbox->requests && sandbox->meter_count) &&
	       world->now_ms > sandbox->absent_since_ms + KEEP_ABSENT_MS;
}

void world_expire(struct world *world) {
	HASH_EACH(sandbox, world->sandboxes) {
		bindings_expire(world, sandbox);
		exchanges_expire(world, sandbox);
		meters_expire(world, sandbox);
		if (has_expired(world, sandbox))
			sandbox_forget(world, sandbox);
	}
}

void world_free(struct world *world) {
	saved_flows_clear(world);
	HASH_EACH(flow, world->flows)
		flow_free(world, flow);
	HASH_EACH(sandbox, world->sandboxes)
		world_detach(world, sandbox);
	HASH_EACH(sandbox, world->sandboxes)
		sandbox_forget(world, sandbox);
	fleet_clear(world);
	departures_clear(world);
	free(world->dropped);
	free(world->draining.ids);
	free(world->short_of_disk.ids);
}
