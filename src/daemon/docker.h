/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The daemon's side of `egwd docker`. */
#pragma once

#include "core/core.h"

/*
 * Takes {socket, fault, running: {NAME: true}, refused: {NAME: why}, stopped: [{name, reason}]}. Unless
 * `running` is absent, it detaches that engine's other containers. Returns {NAME: {key, fault}} for those
 * that stay. `engines` keeps the last such report of each, by socket.
 */
void serve_docker_state(struct core *core, json_t **engines, struct call *call);
/* Takes an attach request with `pid`. Returns {misplaced: true} if that process has no port on the bridge. */
void serve_docker_attach(struct core *core, struct call *call);
/* Detaches the containers whose ports have gone, so that the next to have the address need not wait. */
void docker_sweep(struct core *core);

void docker_put_status(const struct core *core, json_t *engines, json_t *status);
/* Why `egwd docker` stopped the container with that name, or "". */
const char *docker_why_stopped(const struct core *core, const char *name);
