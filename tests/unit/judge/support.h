/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A state with one node and two sandboxes. Tests fill in the budgets before they make a meter. */
#pragma once

#include "../policy/support.h"
#include "judge/leases.h"
#include "judge/membership.h"

#define AUTO_SCENE AUTO(scene_free)
#define START_MS (100 * HOUR_MS)

struct scene {
	struct state state;
	struct sandbox *sandboxes[2], *node;
	struct budget budgets[4], node_budget;
	struct config config;
	struct node_config node_config;
	struct sandbox_config sandbox_configs[2];
	struct policy *policy;
};

static inline struct scene *scene_new(void) {
	struct scene *scene = must_alloc(sizeof *scene);
	scene->policy = must(parse("network_policies: {r: {endpoints: [{host: a.example, port: 443},"
	                           " {host: b.example, port: 443}, {host: '*.w.example', port: 443}]}}"));
	scene->config = (struct config){ .budgets = scene->budgets };
	scene->node_config.self = (struct sandbox_config){ .name = "box",
		                                           .node = &scene->node_config,
		                                           .policy = scene->policy };
	state_init(&scene->state, NULL, NULL);
	scene->state.now_ms = START_MS;
	scene->state.config = &scene->config;
	scene->node = state_attach(&scene->state, &scene->node_config.self);
	for (size_t i = 0; i < COUNT(scene->sandboxes); i++) {
		scene->sandbox_configs[i] = scene->node_config.self;
		snprintf(scene->sandbox_configs[i].name, NAME_SIZE, "agent-%zu", i + 1);
		scene->sandboxes[i] = state_attach(&scene->state, &scene->sandbox_configs[i]);
	}
	return scene;
}

static inline void scene_free(struct scene **scene) {
	state_free(&(*scene)->state);
	policy_free((*scene)->policy);
	free(*scene);
}

static inline struct budget *add_budget(struct scene *scene, enum scope scope, enum limit limit,
                                        uint64_t value) {
	struct budget *budget = &scene->node_budget;
	if (scope == SCOPE_NODE)
		scene->node_config.budget = budget;
	else
		budget = &scene->budgets[scene->config.budget_count++];
	budget->scope = scope;
	budget->limits[limit] = value;
	return budget;
}

static inline struct meter *meter_of(struct scene *scene, size_t sandbox, const char *host) {
	struct meter *meter;
	assert_true(meter_for(&scene->state, scene->sandboxes[sandbox], host, &meter));
	return must(meter);
}
