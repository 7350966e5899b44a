/* SPDX-License-Identifier: GPL-2.0-or-later */
#pragma once

#include "policy/docker.h"

/* Keeps the daemon in step with the engine that has this network, for ever. */
_Noreturn void follow(const struct config *config, const struct docker_network *network);
